"""Whether a metric is better when higher or when lower."""

import re

from harness.errors import InputError
from harness.suite.schema import Suite

# Keras's own metrics, in lower case and without underscores. Any other needs `better`.
_HIGHER = re.compile(
    r"acc|((sparse)?(topk)?categorical|binary)?accuracy|(pr|binned)?auc|precision|recall"
    r"|f(1|beta)score|r2score|cosinesimilarity|(binary|mean|onehot(mean)?)?iou"
    r"|(pearson|concordance)correlation|true(posi|nega)tives"
    r"|(precision|recall|sensitivity|specificity)at(precision|recall|sensitivity|specificity)"
)
_LOWER = re.compile(
    r"loss|m(ae|se|ape|sle)|rmse|(root)?mean(squared|absolute)(percentage|logarithmic)?error"
    r"|((sparse)?categorical|binary)?crossentropy|(squared|categorical)?hinge"
    r"|kldivergence|poisson|logcosh(error)?|huber|false(posi|nega)tives"
)


def _bare(metric: str) -> str:
    name = metric.removeprefix("val_").removeprefix("train_").removeprefix("test_")
    return "loss" if name == "task_loss" else name


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _by_name(name: str) -> str | None:
    name = _plain(name)
    return "higher" if _HIGHER.fullmatch(name) else "lower" if _LOWER.fullmatch(name) else None


def _as_keras_defines(suite: Suite, metric: str) -> str | None:
    """Returns None unless the metric is the loss, or one of Keras's that the task lists."""
    name = _bare(metric)
    if name == "loss":
        # Training lowers any loss, the user's own and a negative one too.
        return "lower"
    for spec in [*suite.task.metrics_for("multiclass"), *suite.task.metrics_for("regression")]:
        logged_as = str(spec.arguments.get("name", spec.name))
        if not spec.is_custom and _plain(logged_as) == _plain(name.removeprefix("binned_")):
            return _by_name(spec.name)
    return None


def better_of(suite: Suite, metric: str) -> str | None:
    """Which way the metric is better: as the suite says, or as Keras defines it."""
    stated = {_bare(each): way for each, way, _, _ in _stated(suite)}
    name = _bare(metric)
    return stated.get(name) or _as_keras_defines(suite, metric) or _by_name(name)


def refuse_wrong_directions(suite: Suite) -> None:
    for metric, way, place, remedy in _stated(suite):
        if (known := _as_keras_defines(suite, metric)) not in (None, way):
            raise InputError(
                f"{place}: asks for a {way} {metric}, which is better when {known}. {remedy}"
            )


def _stated(suite: Suite) -> list[tuple[str, str, str, str]]:
    """Lists each metric that the suite gives a direction: which, where, and how to turn it."""
    stated = []
    if criterion := suite.criterion:
        if criterion.at_least is None:
            stated.append((criterion.metric, "lower", "criterion.at_most", "Use at_least."))
        else:
            stated.append((criterion.metric, "higher", "criterion.at_least", "Use at_most."))
    if (rank := suite.rank) and not rank.is_cost:
        remedy = f'Set better = "{"lower" if rank.better == "higher" else "higher"}".'
        stated.append((rank.by, str(rank.better), "rank.better", remedy))
    for metric, way in (suite.compare.better if suite.compare else {}).items():
        stated.append((metric, way, f"compare.better.{metric}", "Remove it."))
    return stated
