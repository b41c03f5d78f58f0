"""A cell's figures and step times, for tests' failures and for pytest-benchmark."""

import json
import math
from collections.abc import Sequence
from typing import Any

from pytest_benchmark.stats import Stats

from harness.analysis.ranking import Standing
from harness.reporting.plain import counted, number, one_line
from harness.reporting.sentences import target
from harness.results.records import Results, Status, Timing
from harness.suite.cells import Cell
from harness.suite.fields import code_name

BENCHMARK_FILE = "benchmark.json"
BENCHMARK_MARK = '{"written_by":"training-harness",\n'
_MOST_CELLS = 10


def facts_of(results: Results, cell: Cell) -> dict[str, float | None]:
    """Returns counts of seeds and medians. A cost is None where the median seed missed."""
    if cell.id not in results.by_cell:
        return {}
    standing = Standing(results, cell)
    facts: dict[str, float | None] = {"seeds": standing.seeds, "diverged": standing.diverged}
    if results.outline.criterion:
        facts |= {"converged": standing.converged, "held": standing.held}
        costs = {"epochs": standing.epochs_to_target, "steps": standing.steps_to_target}
        if standing.seconds_to_target is not None:
            costs["seconds"] = standing.seconds_to_target
        for unit, cost in costs.items():
            facts[f"{unit}_to_target"] = cost if math.isfinite(cost) else None
    return facts | standing.final


def figure_lines(results: Results, cells: Sequence[Cell]) -> list[str]:
    restored = any(trial.restored for trial in results.trials)
    when = "for the restored or averaged weights" if restored else "at the last epoch"
    lines = [*target(results), f"Counts of seeds, and medians {when}:"]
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
    """Returns one line for each cell in which a trial ended in an error."""
    lines = []
    for cell in cells:
        trials = results.by_cell[cell.id]
        if failed := [trial for trial in trials if trial.status is Status.ERROR]:
            count = f"{len(failed)} of {counted(len(trials), 'trial')}"
            lines.append(one_line(f"{cell.id}: {count} ended in an error: {failed[0].error}"))
    return lines


def rounds_of(timing: Timing) -> list[float]:
    """Returns each process's step time in seconds."""
    return [median / 1000 for median in timing.process_medians_ms]


def render_benchmarks(results: Results) -> str | None:
    """Returns None if no step was timed. Cells that differ in rate or epochs share a timing."""
    entries = [
        _entry(results, cell, timing)
        for cell in results.cells or results.suite_cells
        if (timing := results.timing_of(cell))
    ]
    if not entries:
        return None
    encode = json.JSONEncoder(separators=(",", ":"), default=code_name).encode
    head = f'"machine_info":{encode(results.environment)},\n"commit_info":{{}},\n"benchmarks":[\n'
    return BENCHMARK_MARK + head + ",\n".join(map(encode, entries)) + "\n]}\n"


def _entry(results: Results, cell: Cell, timing: Timing) -> dict[str, Any]:
    stats = Stats()
    for seconds in rounds_of(timing):
        stats.update(seconds)
    return {
        "group": results.name,
        "name": cell.id,
        # As pytest names the benchmark of a suite in its root folder.
        "fullname": f"{results.name}.toml::{cell.id}",
        "params": cell.axes,
        "param": cell.id,
        "extra_info": facts_of(results, cell),
        "options": {},
        "stats": stats.as_dict() | {"data": stats.data, "iterations": 1},
    }
