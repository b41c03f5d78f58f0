"""Where the sides differ in what they ask or record: a looser suite, or another loss."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness.analysis.ranking import comparable_loss, losses_differ
from harness.gate.measures import LARGE
from harness.results.outline import Outline
from harness.results.records import TASK_LOSS, Results, TrialResult
from harness.suite.cells import Cell, select
from harness.suite.checks import Check, Criterion
from harness.suite.fields import spell

_SHARES = ("min_converged", "min_held", "min_diverged", "share_of_cells", "share_of_seeds")
_FLOORS = (*_SHARES, "at_least", "sustained_epochs", "required")
_CEILINGS = ("at_most", "max_converged", "max_diverged", "within_epochs")


def loosened(base: Outline, head: Outline, cells: Sequence[Cell]) -> Iterator[str]:
    """Describes each change that cannot be shown to be stricter. `cells` are the head's."""
    if base.criterion and head.criterion is None:
        yield "The criterion was removed. Both sides are judged by the base's."
    elif base.criterion and head.criterion and (changes := _looser(base.criterion, head.criterion)):
        yield f"The criterion was loosened: {changes}. Both sides are judged by the base's."
    for check in base.checks:
        yield from _of_check(check, head, cells)
    before, after = base.thresholds, head.thresholds
    raised: list[str] = [key for key in LARGE if getattr(after, key) > getattr(before, key)]
    raised += [
        name for name, value in after.metrics.items() if value > before.metrics.get(name, -1)
    ]
    if raised:
        yield f"[compare] was loosened for {', '.join(raised)}. The base's thresholds apply."


def _of_check(check: Check, head: Outline, cells: Sequence[Cell]) -> Iterator[str]:
    def changes(other: Check) -> str:
        covered = {cell.id for cell in select(cells, other.where)}
        subjects = {cell.id for cell in select(cells, check.where)}
        narrower = [] if subjects and subjects <= covered else ["it is about other cells"]
        return ", ".join(filter(None, [_looser(check, other), *narrower]))

    # A check that was only renamed is still there.
    if any(not changes(other) for other in head.checks):
        return
    namesake = next((other for other in head.checks if other.name == check.name), None)
    fate = f"loosened: {changes(namesake)}" if namesake else "removed"
    yield f'The check "{check.name}" was {fate}.'


def _looser(base: Check | Criterion, head: Check | Criterion) -> str:
    before, after = _settings(base), _settings(head)

    def is_looser(key: str) -> bool:
        old, new = before[key], after[key]
        if key in _FLOORS + _CEILINGS:
            sign = 1 if key in _FLOORS else -1
            return old is not None and (-math.inf if new is None else sign * new) < sign * old
        return bool(old != new)

    def spelt(value: Any) -> str:
        return "none" if value is None else spell(value)

    return ", ".join(
        f"{key} from {spelt(before[key])} to {spelt(after[key])}"
        for key in filter(is_looser, before)
    )


def _settings(table: Check | Criterion) -> dict[str, Any]:
    settings = table.model_dump(exclude={"name", "where", "stop"})
    if isinstance(table, Check):
        settings["share_of_seeds"] = table.share_of_seeds or (1 if table.trend else 0.5)
    return settings


def with_the_same_loss(base: Results, head: Results) -> tuple[Results, Results, str | None]:
    """Gives both sides a task loss, or neither. A note says how, where only one side had it."""
    if comparable_loss(base) == comparable_loss(head):
        return base, head, None
    sides = {"base": base, "head": head}
    having, lacking = ("base", "head") if comparable_loss(base) == TASK_LOSS else ("head", "base")
    note = f"Only the {having} records {TASK_LOSS}, the loss without penalties or loss weights, so "
    curves = {(t.cell, t.seed): t.history.get("val_loss") for t in sides[lacking].trials}
    # Results may be older than the task loss. Their val_loss then has the same penalties.
    if any(
        losses_differ(trial) and trial.history["val_loss"] == curves.get((trial.cell, trial.seed))
        for trial in sides[having].trials
    ):
        sides[having] = _with_task_loss(sides[having], lambda trial: None)
        note += "both sides are compared by val_loss."
    else:
        # A difference in rounding alone would make unchanged cells look changed.
        sides = {
            name: _with_task_loss(side, _val_loss_unless_it_differs) for name, side in sides.items()
        }
        note += (
            f"the {lacking}'s val_loss stands for it. If the {lacking} has penalties too, an "
            "earlier release saved its results: run it again."
        )
    return sides["base"], sides["head"], note


def _val_loss_unless_it_differs(trial: TrialResult) -> float:
    return trial.final_value(TASK_LOSS if losses_differ(trial) else "val_loss")


def _with_task_loss(results: Results, loss: Callable[[TrialResult], float | None]) -> Results:
    trials = [
        trial if trial.is_broken else trial.model_copy(update={"task_loss": loss(trial)})
        for trial in results.trials
    ]
    return results.replace(trials=trials)
