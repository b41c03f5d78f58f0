"""Where the head's suite asks less than the base's did."""

import math
from collections.abc import Iterator
from typing import Any

from harness.analysis.measures import LARGE, thresholds_of
from harness.suite.cells import cells_of, select
from harness.suite.checks import Check, Criterion
from harness.suite.schema import Suite

_SHARES = ("min_converged", "min_held", "min_diverged", "share_of_cells", "share_of_seeds")
_FLOORS = (*_SHARES, "at_least", "sustained_epochs", "required")
_CEILINGS = ("at_most", "max_converged", "max_diverged", "within_epochs")


def loosened(base: Suite, head: Suite) -> Iterator[str]:
    """A change that cannot be shown to be stricter counts, such as one to another metric."""
    if base.criterion and head.criterion is None:
        yield "The criterion was removed. Both sides are judged by the base's."
    elif base.criterion and head.criterion and (changes := _looser(base.criterion, head.criterion)):
        yield f"The criterion was loosened: {changes}. Both sides are judged by the base's."
    for check in base.check:
        yield from _of_check(check, head)
    before, after = thresholds_of(base), thresholds_of(head)
    raised: list[str] = [key for key in LARGE if getattr(after, key) > getattr(before, key)]
    raised += [
        name for name, value in after.metrics.items() if value > before.metrics.get(name, -1)
    ]
    if raised:
        yield f"[compare] was loosened for {', '.join(raised)}. The base's thresholds apply."


def _of_check(check: Check, head: Suite) -> Iterator[str]:
    cells = cells_of(head)

    def changes(other: Check) -> str:
        covered = {cell.id for cell in select(cells, other.where)}
        subjects = {cell.id for cell in select(cells, check.where)}
        narrower = [] if subjects and subjects <= covered else ["it is about other cells"]
        return ", ".join(filter(None, [_looser(check, other), *narrower]))

    # A check that was only renamed is still there.
    if any(not changes(other) for other in head.check):
        return
    namesake = next((other for other in head.check if other.name == check.name), None)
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
        return (
            "none" if value is None else str(value).lower() if type(value) is bool else str(value)
        )

    return ", ".join(
        f"{key} from {spelt(before[key])} to {spelt(after[key])}"
        for key in filter(is_looser, before)
    )


def _settings(table: Check | Criterion) -> dict[str, Any]:
    settings = table.model_dump(exclude={"name", "where", "stop"})
    if isinstance(table, Check):
        settings["share_of_seeds"] = table.share_of_seeds or (1 if table.trend else 0.5)
    return settings
