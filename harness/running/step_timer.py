"""Timing steps in fresh processes, one process at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from harness.data.dataset import Split
from harness.errors import cause
from harness.options import Options
from harness.plan import Step
from harness.results import Results, Timing
from harness.running.fresh import Fresh
from harness.running.handover import with_own_code
from harness.running.process import Crash
from harness.running.progress import progress_bar
from harness.running.worker import workplace
from harness.running.workers import LEAST_TIME_LIMIT
from harness.suite.cells import Cell
from harness.suite.code import Scope, scope_of
from harness.turns import Meeting

if TYPE_CHECKING:
    # Every fresh process imports this module, and that one brings scikit-learn and pandas.
    from harness.running.preparation import Prepared


class StepTimer:
    """Gathers one measurement of each cell's step for every call of `measure_once`."""

    def __init__(self, prepared: "Prepared", cells: Sequence[Cell | Step], fresh: Fresh) -> None:
        steps = (each if isinstance(each, Step) else Step(each) for each in cells)
        self._steps = list({step.id: step for step in steps}.values())
        self._prepared = prepared
        self._fresh = fresh
        self._measured = 0
        self.found: dict[str, Timing] = {}
        self.errors: dict[str, str] = {}
        """By step's id, why it could not be timed. Such a step is in no timing."""

    def measure_once(self, meeting: Meeting | None = None) -> None:
        """A fresh process for each scope times its steps. Each time, another step goes first."""
        steps = {step.id: step for step in self._steps if step.id not in self.errors}
        if not steps:
            return
        order = meeting.order if meeting else rotated(list(steps), self._measured)
        self._measured += 1
        ordered = [steps[name] for name in order if name in steps]
        scopes: dict[Scope | None, list[Step]] = {}
        for step in ordered:
            scopes.setdefault(self._scope(step), []).append(step)
        measured = [self._measure(group, meeting) for group in scopes.values()]
        for name, outcome in (pair for outcomes in measured for pair in outcomes.items()):
            earlier = self.found.pop(name, None)
            if isinstance(outcome, str):
                self.errors[name] = outcome
            else:
                processes = [*(earlier.processes if earlier else []), *outcome.processes]
                self.found[name] = outcome.model_copy(update={"processes": processes})

    def timings(self, interleaving: str | None = None) -> list[Timing]:
        found = (self.found[step.id] for step in self._steps if step.id in self.found)
        return [timing.model_copy(update={"interleaving": interleaving}) for timing in found]

    def _scope(self, step: Step) -> Scope | None:
        return scope_of(self._prepared.loaded.suite, step.cell)

    def _measure(self, steps: list[Step], meeting: Meeting | None) -> dict[str, Timing | str]:
        prepared = self._prepared
        work: Callable[[], dict[str, Timing | str]]
        work = partial(_time_steps, prepared.plan, steps, prepared.draws[0].split, meeting)
        if self._scope(steps[0]) is not None:
            work = with_own_code(prepared.plan, work)
        try:
            outcomes = self._fresh.call(work, LEAST_TIME_LIMIT)
        except Crash as crash:
            outcomes = {step.id: f"its process {crash}" for step in steps}
        if len(steps) > 1:
            # A step is blamed only for what it does alone: another may crash, or hold memory.
            for step in steps:
                if isinstance(outcomes[step.id], str):
                    outcomes |= self._measure([step], meeting)
        return outcomes


def rotated(steps: list[str], count: int) -> list[str]:
    first = count % len(steps) if steps else 0
    return steps[first:] + steps[:first]


def _time_steps(
    plan: Path, steps: list[Step], split: Split, meeting: Meeting | None
) -> dict[str, Timing | str]:
    """This runs in the fresh process."""
    from harness.training import timing

    try:
        return timing.time_steps(workplace(plan, steps[0].cell).plan, steps, split, meeting)
    except (Exception, SystemExit) as error:
        return {step.id: cause(error) for step in steps}


def with_timings(
    results: Results,
    prepared: "Prepared",
    cells: Sequence[Cell],
    fresh: Fresh,
    options: Options,
) -> Results:
    timer = StepTimer(prepared, cells, fresh)
    with progress_bar(results.name, "timing processes", options.quiet) as bar:
        bar.begin(options.processes, options.processes)
        for _ in range(options.processes):
            timer.measure_once()
            bar.advance(1, 1)
    return results.replace(timings=timer.timings(), timing_errors=timer.errors)
