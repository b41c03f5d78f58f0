"""Timing steps in new processes, one process at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.data.dataset import Split
from harness.errors import cause
from harness.results.records import Timing
from harness.suite.cells import Cell
from harness.suite.code import Scope, scope_of
from harness.suite.loading import LoadedSuite
from harness.timing.interleaving import Interleaving
from harness.training.calls import workplace
from harness.training.plan import Draw, Step
from harness.training.plan_files import with_own_code
from harness.workers.dispatch import LEAST_TIME_LIMIT, NewProcesses
from harness.workers.process import Crash


@dataclass(frozen=True)
class TimedSuite:
    """What timing needs of a suite that is ready to train."""

    loaded: LoadedSuite
    plan: Path
    draw: Draw


class StepTimer:
    """Gathers one measurement of each cell's step for every call of `measure_once`."""

    def __init__(
        self, timed: TimedSuite, cells: Sequence[Cell | Step], spawner: NewProcesses
    ) -> None:
        steps = (each if isinstance(each, Step) else Step(each) for each in cells)
        self._steps = list({step.id: step for step in steps}.values())
        self._timed = timed
        self._spawner = spawner
        self._measured = 0
        self.found: dict[str, Timing] = {}
        self.errors: dict[str, str] = {}
        """By step's id, why it could not be timed. Such a step is in no timing."""

    def measure_once(self, interleaving: Interleaving | None = None) -> None:
        """A new process for each scope times its steps. Each time, another step goes first."""
        steps = {step.id: step for step in self._steps if step.id not in self.errors}
        if not steps:
            return
        order = interleaving.order if interleaving else rotated(list(steps), self._measured)
        self._measured += 1
        ordered = [steps[name] for name in order if name in steps]
        scopes: dict[Scope | None, list[Step]] = {}
        for step in ordered:
            scopes.setdefault(self._scope(step), []).append(step)
        measured = [self._measure(group, interleaving) for group in scopes.values()]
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
        return scope_of(self._timed.loaded.suite, step.cell)

    def _measure(
        self, steps: list[Step], interleaving: Interleaving | None
    ) -> dict[str, Timing | str]:
        timed = self._timed
        work: Callable[[], dict[str, Timing | str]]
        work = partial(_time_steps, timed.plan, steps, timed.draw.split, interleaving)
        if self._scope(steps[0]) is not None:
            work = with_own_code(timed.plan, work)
        try:
            outcomes = self._spawner.call(work, LEAST_TIME_LIMIT)
        except Crash as crash:
            outcomes = {step.id: f"its process {crash}" for step in steps}
        if len(steps) > 1:
            # A step is blamed only for what it does alone: another may crash, or hold memory.
            for step in steps:
                if isinstance(outcomes[step.id], str):
                    outcomes |= self._measure([step], interleaving)
        return outcomes


def rotated(steps: list[str], count: int) -> list[str]:
    first = count % len(steps) if steps else 0
    return steps[first:] + steps[:first]


def _time_steps(
    plan: Path, steps: list[Step], split: Split, interleaving: Interleaving | None
) -> dict[str, Timing | str]:
    """This runs in the new process."""
    from harness.timing import fit_steps

    try:
        return fit_steps.time_steps(workplace(plan, steps[0].cell).plan, steps, split, interleaving)
    except (Exception, SystemExit) as error:
        return {step.id: cause(error) for step in steps}
