"""Training two versions one after the other, and timing their steps in turns."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.analysis.ranking import cells_to_time, rank
from harness.common.folders import scratch_folder
from harness.errors import InputError
from harness.gate.side import Side
from harness.gate.verdict import compare
from harness.gate.versions import Versions, find_versions
from harness.options import Options
from harness.reporting.writing import require_writable, write_run
from harness.results.folders import origin_of
from harness.results.public_paths import PublicPaths
from harness.results.records import Results, parse_results
from harness.suite.loading import load_suite
from harness.timing.interleaving import take_turns
from harness.timing.step_timer import rotated

STAGES = (6, 10, 20, 30)
"""After each of these numbers of processes a side, timing ends if its verdict is clear."""
_STEPS_FILLED_TO = 12

Suites = dict[str, Results]


@dataclass(frozen=True)
class Request:
    suites: Sequence[str]
    reference: str | None
    base_python: str | None
    options: Options
    seeds: int | None
    where: Mapping[str, Any]
    processes: int | None
    """With None, they are added in `STAGES`."""


def measure_suites(
    request: Request, out: Path | None, say: Callable[[str], None]
) -> tuple[Suites, Suites, list[str], list[str]]:
    """Returns each side's results, the sides' names, and what makes the comparison inconclusive."""
    loaded = [load_suite(suite, request.seeds).only(request.where) for suite in request.suites]
    names = [each.name for each in loaded]
    if len(set(map(str.casefold, names))) < len(names):
        raise InputError("two suites have the same name. Rename one file.")
    folders = [out / side for side in ("base", "head")] if out else []
    for folder in folders:
        require_writable(folder, names)
    with scratch_folder() as scratch:
        place = scratch.resolve()
        versions = find_versions(request.suites, request.reference, request.base_python, place)
        sides = _measure(versions, request, say)
    for folder, suites in zip(folders, sides, strict=False):
        for name, results in suites.items():
            if suites is sides[1]:
                results = results.replace(**origin_of(loaded[names.index(name)], folder / name))
            write_run(results, folder / name)
    base = f"{request.reference} ({versions.commit[:10]})" if versions.commit else "working tree"
    if request.base_python:
        base += f" under {request.base_python}"
    paths = PublicPaths(None, Path.cwd())
    return *sides, [paths.text(base), "working tree"], paths.within(versions.doubts)


def _measure(
    versions: Versions, request: Request, say: Callable[[str], None]
) -> tuple[Suites, Suites]:
    keys = ("jobs", "offline", "engine", "quiet", "backend", "device")
    with Side(versions.base) as base, Side(versions.head) as head:
        sides = base, head
        for side in sides:
            foreign = side.version.foreign
            side.send(
                "prepare",
                suites=list(side.version.suites),
                seeds=request.seeds,
                where=request.where,
                options={key: getattr(request.options, key) for key in keys},
                foreign=foreign and str(foreign),
            )
        # Each side's mistakes show before either trains.
        for side in (head, base):
            side.receive()
        for side in sides:
            say(f"training the {side.version.name}")
            side.ask("train")
        found = _results(base), _results(head)
        if not request.options.timing:
            return found
        chosen = {name: steps_to_time(found[0][name], found[1][name]) for name in found[0]}
        for index, side in enumerate(sides):
            side.ask("choose_steps", steps={name: both[index] for name, both in chosen.items()})
        interleaving, done = uuid.uuid4().hex, 0
        for stage in [request.processes] if request.processes else STAGES:
            for turn in range(done, stage):
                say(f"timing steps: process {turn + 1} of {stage} a side")
                for name, both in chosen.items():
                    order = rotated(list(dict.fromkeys(both[0] + both[1])), turn)
                    take_turns([partial(_time_once, side, name, order) for side in sides])
            found, done = (_results(base, interleaving), _results(head, interleaving)), stage
            if compare(*found).is_decided:
                break
        return found


def _time_once(side: Side, suite: str, order: list[str], address: str) -> None:
    side.ask("measure_once", suite=suite, address=address, order=order)


def steps_to_time(base: Results, head: Results) -> tuple[list[str], list[str]]:
    """Returns each side's steps: those that a run of either would time, and a few more."""
    wanted = dict.fromkeys(cell.step_id for side in (base, head) for cell in cells_to_time(side))
    for standing in rank(base):
        if len(wanted) < _STEPS_FILLED_TO and standing.cell.id in head.by_cell:
            wanted[standing.cell.step_id] = None

    def possible(side: Results) -> list[str]:
        working = {trial.cell for trial in side.trials if trial.error is None}
        steps = {cell.step_id for cell in side.cells if cell.id in working}
        return [step for step in wanted if step in steps]

    return possible(base), possible(head)


def _results(side: Side, interleaving: str | None = None) -> Suites:
    saved = side.ask("results", interleaving=interleaving)
    return {name: parse_results(text) for name, text in saved.items()}
