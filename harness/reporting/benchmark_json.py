"""Step timings in pytest-benchmark's terms. A round is one fresh process's median step."""

import json
from typing import Any

from pytest_benchmark.stats import Stats

from harness.reporting.cell_facts import facts_of
from harness.results import Results, Timing
from harness.suite.cells import Cell, cells_of
from harness.suite.fields import code_name

BENCHMARK_FILE = "benchmark.json"
BENCHMARK_MARK = '{"written_by":"training-harness",\n'


def timing_of(results: Results, cell: Cell) -> Timing | None:
    return next((each for each in results.timings if each.step_id == cell.step_id), None)


def rounds_of(timing: Timing) -> list[float]:
    """In seconds."""
    return [median / 1000 for median in timing.process_medians_ms]


def render_benchmarks(results: Results) -> str | None:
    """None where no step was timed. Cells that differ only in rate or epochs share a timing."""
    entries = [
        _entry(results, cell, timing)
        for cell in results.cells or cells_of(results.suite)
        if (timing := timing_of(results, cell))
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
