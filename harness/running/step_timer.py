"""Timing steps in fresh processes, one process at a time."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.data.dataset import Split
from harness.errors import cause
from harness.options import Options
from harness.plan import Step
from harness.results import Results, Timing
from harness.running.devices import Runtime
from harness.running.fresh import FreshProcesses
from harness.running.handover import read_plan
from harness.running.progress import progress_bar
from harness.suite.cells import Cell
from harness.turns import Meeting

if TYPE_CHECKING:
    # Every fresh process imports this module, and that one brings scikit-learn and pandas.
    from harness.running.preparation import Prepared

_CRASHED = "its process crashed, or ran out of memory"


class StepTimer:
    """Gathers one measurement of each cell's step for every call of `measure_once`.

    Timers may share `fresh`, which spares each the import of Keras. Its owner closes it.
    """

    def __init__(
        self,
        prepared: "Prepared",
        cells: Sequence[Cell | Step],
        runtime: Runtime,
        user_code: bool,
        fresh: FreshProcesses | None = None,
    ) -> None:
        steps = (each if isinstance(each, Step) else Step(each) for each in cells)
        self._steps = list({step.id: step for step in steps}.values())
        self._prepared = prepared
        self._owns_processes = fresh is None
        self._fresh = fresh or FreshProcesses(runtime, user_code)
        self._measured = 0
        self.found: dict[str, Timing] = {}
        self.errors: dict[str, str] = {}
        """By step's id, why it could not be timed. Such a step is in no timing."""

    def __enter__(self) -> Self:
        self._fresh.wait_until_idle()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._owns_processes:
            self._fresh.close()

    def measure_once(self, meeting: Meeting | None = None) -> None:
        """One fresh process times every step. Each time, another step goes first."""
        steps = {step.id: step for step in self._steps if step.id not in self.errors}
        if not steps:
            return
        order = meeting.order if meeting else rotated(list(steps), self._measured)
        self._measured += 1
        ordered = [steps[name] for name in order if name in steps]
        for name, outcome in self._measure(ordered, meeting).items():
            earlier = self.found.pop(name, None)
            if isinstance(outcome, str):
                self.errors[name] = outcome
            else:
                processes = [*(earlier.processes if earlier else []), *outcome.processes]
                self.found[name] = outcome.model_copy(update={"processes": processes})

    def timings(self, interleaving: str | None = None) -> list[Timing]:
        found = (self.found[step.id] for step in self._steps if step.id in self.found)
        return [timing.model_copy(update={"interleaving": interleaving}) for timing in found]

    def _measure(self, steps: list[Step], meeting: Meeting | None) -> dict[str, Timing | str]:
        prepared = self._prepared
        work = partial(_time_steps, prepared.plan, steps, prepared.draws[0].split, meeting)
        outcomes = self._fresh.call(work) or {step.id: _CRASHED for step in steps}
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
        return timing.time_steps(read_plan(plan), steps, split, meeting)
    except (Exception, SystemExit) as error:
        return {step.id: cause(error) for step in steps}


def with_timings(
    results: Results,
    prepared: "Prepared",
    cells: Sequence[Cell],
    fresh: FreshProcesses,
    options: Options,
) -> Results:
    with (
        progress_bar(results.name, "timing processes", options.quiet) as bar,
        StepTimer(prepared, cells, fresh.runtime, fresh.user_code, fresh) as timer,
    ):
        bar.begin(options.processes, options.processes)
        for _ in range(options.processes):
            timer.measure_once()
            bar.advance(1, 1)
    return results.replace(timings=timer.timings(), timing_errors=timer.errors)
