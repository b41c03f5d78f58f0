"""Which cells a check is about, and refusing a check or a ranking that no run could judge."""

from collections.abc import Collection, Sequence

from harness.errors import InputError, located
from harness.suite.cells import Cell, require_match, select
from harness.suite.checks import Check
from harness.suite.schema import Suite

_STOPPED = "with stop = true, trials end at different epochs, so final metrics cannot be compared."


def setting_of(cell: Cell, but: Collection[str]) -> str:
    """A key that cells share if they differ only in the axes `but`."""
    return repr({axis: value for axis, value in cell.axes.items() if axis not in but})


def subjects_of(check: Check, cells: Sequence[Cell]) -> list[tuple[Cell, list[Cell]]]:
    """Each cell that the check is about, with the cells that it is compared with.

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
