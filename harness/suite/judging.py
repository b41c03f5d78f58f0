"""Which cells a check is about, which way a metric is better, and what no run could judge."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from harness.errors import InputError, located
from harness.suite.cells import Cell, require_match, select
from harness.suite.checks import Check, Criterion, Rank, Thresholds
from harness.suite.fields import Spec
from harness.suite.schema import Suite
from harness.suite.target_names import figure_prefixes
from harness.suite.task import Kind, Task

Way = Literal["lower", "higher"]
Stated = list[tuple[str, Way, str, str]]
"""Each entry is a metric, the way that the suite says is better, where, and how to turn it."""

_STOPPED = "with stop = true, trials end at different epochs, so final metrics cannot be compared."


def setting_of(cell: Cell, but: Collection[str]) -> str:
    """Returns a key that cells share if they differ only in the axes `but`."""
    return repr({axis: value for axis, value in cell.axes.items() if axis not in but})


def subjects_of(check: Check, cells: Sequence[Cell]) -> list[tuple[Cell, list[Cell]]]:
    """Returns each cell that the check is about, with the cells that it is compared with.

    A rival agrees with the cell on every axis that the comparison does not name, epochs aside.
    """
    selected = select(cells, check.where)
    if check.rivals is None:
        return [(cell, []) for cell in selected]
    free = {*check.rivals, "epochs"}
    if "model" in free:
        # Another model has other arguments.
        free |= {argument for cell in cells for argument in cell.model.arguments}
    candidates: dict[str, list[Cell]] = {}
    for cell in select(cells, check.rivals):
        candidates.setdefault(setting_of(cell, free), []).append(cell)
    return [
        (cell, [rival for rival in candidates.get(setting_of(cell, free), []) if rival != cell])
        for cell in selected
    ]


def require_judgeable(suite: Suite, cells: Sequence[Cell]) -> None:
    criterion, rank = suite.criterion, suite.rank
    if rank and rank.is_cost and criterion is None:
        raise InputError(f"rank.by: counts {rank.by} to a target. Add a [criterion].")
    if rank and not rank.is_cost and criterion and criterion.stop:
        raise InputError(f"rank.by: {_STOPPED} Rank by a cost, or remove stop.")
    for index, check in enumerate(suite.check):
        place = f"check[{index}]"
        with located(f"{place}.where"):
            require_match(cells, check.where)
        if check.needs_criterion and criterion is None:
            raise InputError(f"{place}: is about convergence. Add a [criterion].")
        subjects = subjects_of(check, cells)
        if check.rivals is not None:
            with located(f"{place}.{'lower' if check.lower_than else 'higher'}_than"):
                require_match(cells, check.rivals)
                if criterion and criterion.stop and check.metrics and check.epoch is None:
                    raise InputError(f"{_STOPPED} Compare a cost, or name an epoch.")
                if alone := [cell.id for cell, rivals in subjects if not rivals]:
                    raise InputError(
                        f"no other cell differs from {alone[0]} in just these axes. "
                        "Name every axis that differs, or narrow where."
                    )
        shortest = min(each.epochs for cell, rivals in subjects for each in (cell, *rivals))
        if check.epoch and check.epoch > shortest:
            raise InputError(f"{place}.epoch: its cells train for {shortest}. Lower it.")
        if check.trend and shortest < 2:
            raise InputError(f"{place}.trend: needs at least 2 epochs. Train for longer.")


# Keras's own metrics, in lower case and without underscores. Any other needs `better`. Suites are
# refused, and saved results compared, in a process that has no Keras to ask.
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


def _by_name(name: str) -> Way | None:
    name = _plain(name)
    return "higher" if _HIGHER.fullmatch(name) else "lower" if _LOWER.fullmatch(name) else None


def keras_directions(metrics: Sequence[Spec]) -> dict[str, Way]:
    """Maps the name under which each of Keras's own metrics is logged to its better way."""
    return {
        _plain(str(spec.arguments.get("name", spec.name))): way
        for spec in reversed(metrics)
        if not spec.is_custom and (way := _by_name(spec.name))
    }


def by_plain_name(ways: Mapping[str, Way]) -> dict[str, Way]:
    return {_plain(name): way for name, way in ways.items()}


def directions_of(task: Task, kinds: Mapping[str, Kind]) -> dict[str, Way]:
    """Returns `keras_directions` for the figures of targets of these kinds."""
    tasks, found = task.for_targets(list(kinds)), dict[str, Way]()
    for name, prefix in figure_prefixes(kinds).items():
        # A list that several targets share leaves its default to one that it does not suit.
        default = Task(data="").metrics_for(kinds[name]) if prefix else []
        ways = keras_directions([*tasks[name].metrics_for(kinds[name]), *default])
        ways |= {"loss": "lower"} if prefix else {}
        found |= {_plain(prefix) + metric: way for metric, way in ways.items()}
    return found


def _defined(metric: str, directions: Mapping[str, Way]) -> Way | None:
    name = _bare(metric)
    # Training lowers any loss, the user's own and a negative one too.
    return "lower" if name == "loss" else directions.get(_plain(name.removeprefix("binned_")))


def stated_directions(
    criterion: Criterion | None, rank: Rank | None, thresholds: Thresholds | None
) -> Stated:
    stated: Stated = []
    if criterion and criterion.at_least is None:
        stated.append((criterion.metric, "lower", "criterion.at_most", "Use at_least."))
    elif criterion:
        stated.append((criterion.metric, "higher", "criterion.at_least", "Use at_most."))
    if rank and rank.better and not rank.is_cost:
        remedy = f'Set better = "{"lower" if rank.better == "higher" else "higher"}".'
        stated.append((rank.by, rank.better, "rank.better", remedy))
    for metric, way in (thresholds.better if thresholds else {}).items():
        stated.append((metric, way, f"compare.better.{metric}", "Remove it."))
    return stated


def direction_of(metric: str, stated: Stated, directions: Mapping[str, Way]) -> Way | None:
    """Asks the suite, then the metric's Keras class, and only then goes by a name of Keras's."""
    said = {_bare(each): way for each, way, _, _ in stated}
    name = _bare(metric)
    by_name = "lower" if name.endswith("_loss") else _by_name(name)
    return said.get(name) or _defined(metric, directions) or by_name


def _directions(suite: Suite, targets: Collection[str]) -> tuple[Stated, dict[str, Way]]:
    # The data may not have been read, so the default metrics of any kind may apply.
    names, directions = targets or suite.task.named_targets or ["y"], dict[str, Way]()
    for kind in ("multiclass", "multilabel", "regression"):
        directions |= directions_of(suite.task, dict.fromkeys(names, kind))
    return stated_directions(suite.criterion, suite.rank, suite.compare), directions


def better_of(suite: Suite, metric: str, targets: Collection[str] = ()) -> Way | None:
    return direction_of(metric, *_directions(suite, targets))


def refuse_wrong_directions(suite: Suite, targets: Collection[str] = ()) -> None:
    stated, directions = _directions(suite, targets)
    for metric, way, place, remedy in stated:
        if (known := _defined(metric, directions)) not in (None, way):
            raise InputError(
                f"{place}: asks for a {way} {metric}, which is better when {known}. {remedy}"
            )
