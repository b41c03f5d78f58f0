"""A cell's figures, for tests' failures and for benchmarks."""

import math
from collections.abc import Sequence

from harness.analysis.ranking import standing_of
from harness.reporting.plain import counted, number, one_line
from harness.reporting.sentences import target
from harness.results import Results, Status
from harness.suite.cells import Cell

_MOST_CELLS = 10


def facts_of(results: Results, cell: Cell) -> dict[str, float | None]:
    """Counts of seeds, and medians over them. A cost is None where the median seed missed."""
    if cell.id not in results.by_cell:
        return {}
    standing = standing_of(results, cell, results.by_cell[cell.id])
    facts: dict[str, float | None] = {"seeds": standing.seeds, "diverged": standing.diverged}
    if results.suite.criterion:
        facts |= {"converged": standing.converged, "held": standing.held}
        costs = {"epochs": standing.epochs_to_target, "steps": standing.steps_to_target}
        if standing.seconds_to_target is not None:
            costs["seconds"] = standing.seconds_to_target
        for unit, cost in costs.items():
            facts[f"{unit}_to_target"] = cost if math.isfinite(cost) else None
    return facts | standing.final


def figure_lines(results: Results, cells: Sequence[Cell]) -> list[str]:
    goal = target(results)
    lines = [f"Target: {goal}."] if goal else []
    restored = any(trial.restored for trial in results.trials)
    when = "for the restored or averaged weights" if restored else "at the last epoch"
    lines.append(f"Counts of seeds, and medians {when}:")
    for cell in cells[:_MOST_CELLS]:
        facts = (f"{name} {_shown(value)}" for name, value in facts_of(results, cell).items())
        lines.append("  " + one_line(f"{cell.id}: {', '.join(facts)}"))
    if len(cells) > _MOST_CELLS:
        lines.append(f"  and {counted(len(cells) - _MOST_CELLS, 'more cell')}")
    return lines


def _shown(value: float | None) -> str:
    if value is None:
        return "never"
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e9 else number(value, 4)


def errors_of(results: Results, cells: Sequence[Cell]) -> list[str]:
    """One line for each cell in which a trial ended in an error."""
    lines = []
    for cell in cells:
        trials = results.by_cell[cell.id]
        if failed := [trial for trial in trials if trial.status is Status.ERROR]:
            count = f"{len(failed)} of {counted(len(trials), 'trial')}"
            lines.append(one_line(f"{cell.id}: {count} ended in an error: {failed[0].error}"))
    return lines
