"""Whether a metric is better when higher or when lower."""

import re

from harness.suite.schema import Suite

# Keras's own metrics, under the names that they have in its logs. Any other needs `better`.
_HIGHER = re.compile(
    r"acc|((sparse_)?(top_k_)?categorical_|binary_)?accuracy|(pr_)?auc|precision|recall"
    r"|f(1|beta)_score|r2_score|cosine_similarity|(binary_|mean_|one_hot_(mean_)?)?io_u"
    r"|(pearson|concordance)_correlation|true_(posi|nega)tives"
    r"|(precision|recall|sensitivity|specificity)_at_(precision|recall|sensitivity|specificity)"
)
_LOWER = re.compile(
    r"loss|m(ae|se|ape|sle)|rmse|(root_)?mean_(squared|absolute)(_percentage|_logarithmic)?_error"
    r"|((sparse_)?categorical_|binary_)?crossentropy|(squared_|categorical_)?hinge"
    r"|kl_divergence|poisson|log_?cosh|huber|false_(posi|nega)tives"
)


def _bare(metric: str) -> str:
    return metric.removeprefix("val_").removeprefix("train_").removeprefix("test_")


def better_of(suite: Suite, metric: str) -> str | None:
    """Which way the metric is better: as the suite says, or as Keras defines it."""
    stated: dict[str, str | None] = {}
    if criterion := suite.criterion:
        stated[criterion.metric] = "lower" if criterion.at_least is None else "higher"
    if suite.rank and not suite.rank.is_cost:
        stated[suite.rank.by] = suite.rank.better
    stated |= suite.compare.better if suite.compare else {}
    name = _bare(metric)
    known = "higher" if _HIGHER.fullmatch(name) else "lower" if _LOWER.fullmatch(name) else None
    return {_bare(each): way for each, way in stated.items()}.get(name, known)
