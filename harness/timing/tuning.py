"""Looking for the settings under which `model.fit` takes its quickest step on this machine."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from harness.analysis.intervals import time_ratio
from harness.results.records import Timing, Tuning
from harness.suite.cells import Cell
from harness.timing.step_timer import StepTimer, TimedSuite
from harness.training.plan import Step
from harness.workers.devices import BACKENDS, Runtime
from harness.workers.local import TimingProcesses

_SCREENING_PROCESSES = 2
_WORTHWHILE = 1.05
"""What each changed setting must gain."""
_MOST_STEPS_A_CALL = 32
_LONGEST_CALL_MS = 100

Pairs = tuple[tuple[str, object], ...]


@dataclass(frozen=True)
class Settings:
    variables: Pairs = ()
    """Of the environment, which the backend reads when it is imported."""
    changes: Pairs = ()
    """Keys of the model's table."""

    @property
    def lines(self) -> list[str]:
        """Python that puts them in force."""
        lines = [f'os.environ["{key}"] = "{value}"' for key, value in self.variables]
        if lines:
            lines.insert(0, "import os  # This goes before any import of Keras or its backend.")
        changes = dict(self.changes)
        if policy := changes.pop("dtype_policy", None):
            lines.append(f'keras.config.set_dtype_policy("{policy}")  # Before building the model.')
        if changes:
            arguments = ", ".join(f"{key}={value}" for key, value in changes.items())
            lines.append(f"model.compile(optimizer, loss, metrics=metrics, {arguments})")
        return lines


Measure = Callable[[Mapping[str, Sequence[Settings]], int], dict[str, dict[Settings, Timing]]]
"""For each step's id, time it under those settings in so many processes. Failures are left out."""


def candidates(
    timing: Timing, runtime: Runtime, steps_per_epoch: float, takes_policy: bool
) -> list[Settings]:
    """Every combination of the changes that could help this step. The first changes nothing."""
    in_force, backend = timing.settings, BACKENDS[runtime.backend]
    knobs = []
    if "oneDNN" in in_force:
        knobs.append(Settings((("TF_ENABLE_ONEDNN_OPTS", int(in_force["oneDNN"] == "off")),)))
    if not runtime.gpus:
        knobs.append(Settings(backend.one_thread))
    if "run_eagerly" not in in_force:
        if in_force["XLA"] == "off" or not backend.eager_without_xla:
            knobs.append(Settings(changes=(("jit_compile", in_force["XLA"] == "off"),)))
        # A call ends with its epoch, and a long one has nothing more to save.
        steps = int(min(_MOST_STEPS_A_CALL, steps_per_epoch, _LONGEST_CALL_MS / timing.median_ms))
        if steps > int(in_force["steps_per_execution"]):
            knobs.append(Settings(changes=(("steps_per_execution", steps),)))
    if runtime.gpus and takes_policy and in_force.get("dtype policy") == "float32":
        knobs.append(Settings(changes=(("dtype_policy", "mixed_float16"),)))
    return [
        Settings(sum((k.variables for k in chosen), ()), sum((k.changes for k in chosen), ()))
        for count in range(len(knobs) + 1)
        for chosen in itertools.combinations(knobs, count)
    ]


def search(
    choices: Mapping[str, Sequence[Settings]], measure: Measure, processes: int
) -> Iterator[Tuning]:
    """Screen all, then measure each winner anew: the screening flatters whichever it picks."""
    plain = Settings()
    winners = {
        step: min(timings, key=lambda each: _score(each, timings[each]), default=plain)
        for step, timings in measure(choices, _SCREENING_PROCESSES).items()
    }
    finals = {step: [plain, winner] for step, winner in winners.items() if winner != plain}
    confirmed = measure(finals, processes)
    for step, winner in winners.items():
        before, after = (confirmed.get(step, {}).get(each) for each in (plain, winner))
        tried = len(choices[step]) - 1
        interval = before and after and time_ratio(before, after).interval
        if interval and interval[0] > 1:
            yield Tuning(step_id=step, tried=tried, lines=winner.lines, before=before, after=after)
        else:
            yield Tuning(step_id=step, tried=tried)


def _score(settings: Settings, timing: Timing) -> float:
    # Noise only ever slows a process.
    quickest = min(timing.process_medians_ms)
    return quickest * _WORTHWHILE ** (len(settings.variables) + len(settings.changes))


def tune(
    timed: TimedSuite, timings: Sequence[Timing], spawner: TimingProcesses, processes: int
) -> list[Tuning]:
    """Tune each model's first step of those timed."""
    suite, by_step = timed.loaded.suite, {timing.step_id: timing for timing in timings}
    first_of_model: dict[str, Cell] = {}
    for cell in timed.loaded.cells:
        if cell.step_id in by_step:
            first_of_model.setdefault(cell.model.label, cell)
    cells = {cell.step_id: cell for cell in first_of_model.values()}
    steps_per_epoch = timed.draw.steps_per_epoch
    choices = {
        step: candidates(
            by_step[step],
            spawner.runtime,
            math.inf if suite.task.is_made_up else steps_per_epoch(cell.batch_size),
            takes_policy=suite.models[cell.model.name].file is None,
        )
        for step, cell in cells.items()
    }
    with ExitStack() as stack:
        sources: dict[Pairs, TimingProcesses] = {(): spawner}
        for variables in {each.variables for group in choices.values() for each in group} - {()}:
            environment = {key: str(value) for key, value in variables}
            source = TimingProcesses(spawner.runtime, spawner.library, environment)
            sources[variables] = stack.enter_context(source)

        def measure(
            wanted: Mapping[str, Sequence[Settings]], count: int
        ) -> dict[str, dict[Settings, Timing]]:
            steps = {
                (step, each): Step(cells[step], each.changes)
                for step, group in wanted.items()
                for each in group
            }
            timers = {}
            for variables, source in sources.items():
                own = [step for (_, each), step in steps.items() if each.variables == variables]
                source.wait_until_idle()
                timers[variables] = StepTimer(timed, own, source)
            for _, timer in itertools.product(range(count), timers.values()):
                timer.measure_once()
            found: dict[str, dict[Settings, Timing]] = {step: {} for step in wanted}
            for (step_id, each), step in steps.items():
                if timing := timers[each.variables].found.get(step.id):
                    found[step_id][each] = timing
            return found

        return list(search(choices, measure, processes))
