"""A run from end to end: prepare every suite, train each, time each, and write the reports."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.analysis.intervals import MIN_SEEDS
from harness.analysis.overview import Overview
from harness.analysis.ranking import best_cell, cells_to_time
from harness.errors import DataUnavailableError, InputError
from harness.options import Options
from harness.reporting.plain import counted
from harness.reporting.report import Figures, draw_figures, prepare_to_draw
from harness.results.records import Results, TrialResult
from harness.running.execution import Training, cost_of, progress_bar
from harness.running.preparation import Draws, Prepared, prepare
from harness.running.publishing import publish_run, require_room, results_of, with_predictions_of
from harness.running.store import Store, open_store
from harness.suite.cells import Cell
from harness.suite.code import all_code
from harness.suite.loading import LoadedSuite
from harness.timing.step_timer import StepTimer
from harness.workers.dispatch import NewProcesses, Workers

# Confirmation is cheap if its estimated cost is under either limit.
_CHEAP_SECONDS = 10
_CHEAP_SHARE_OF_MATRIX = 0.1
_UNLIKE_MACHINES = (
    "Some trials ran on other hardware or libraries than the environment below, and round "
    "differently. results.json says where each ran. All step times are of that environment."
)


@dataclass(frozen=True)
class Run:
    results: list[Results]
    not_run: dict[str, str]
    """For each default suite whose data is missing, how to get it."""
    folders: list[Path] = field(default_factory=list)
    """Where each suite's results were saved, if any were."""


def require_data(loaded: LoadedSuite) -> None:
    if loaded.suite.task.is_made_up:
        raise InputError(
            f"{loaded.place}: task.input_shape: gives nothing to train on. "
            "Give data, or use `harness time`."
        )


def _with_task_loss(trials: list[TrialResult], like: list[TrialResult]) -> list[TrialResult]:
    """A trial records its task loss only where that is not its val_loss. A run has all or none."""
    wanted = any(trial.task_loss is not None for trial in like)

    def task_loss(trial: TrialResult) -> float | None:
        if trial.is_broken or not wanted:
            return None
        return trial.final_value("val_loss") if trial.task_loss is None else trial.task_loss

    changed = ((trial, task_loss(trial)) for trial in trials)
    return [
        t if t.task_loss == new else t.model_copy(update={"task_loss": new}) for t, new in changed
    ]


class Runner(ExitStack):
    """Offers the stages of a run on one set of workers. Leaving it closes the store."""

    def __init__(self, pool: Workers, options: Options, say: Callable[[str], None]) -> None:
        super().__init__()
        self.pool = pool
        self.options = options
        self.say = say
        self._drawn: dict[str, Future[Figures]] = {}

    @cached_property
    def store(self) -> Store:
        return self.enter_context(open_store(self.options.store, self.options.fresh))

    def run(self, suites: Sequence[LoadedSuite], skip_missing_data: bool = False) -> Run:
        """Takes the suites through every stage."""
        options = self.options
        for loaded in suites:
            require_data(loaded)
        if options.out is not None:
            require_room(options.out, suites)
        ready, not_run = [], {}
        for loaded in suites:
            try:
                ready.append(self.prepare(loaded))
            except DataUnavailableError as error:
                if not skip_missing_data:
                    raise
                not_run[loaded.name] = str(error).removeprefix(f"{loaded.place}: task.data: ")
        finished = list(map(self.train, ready))
        if options.conformance:
            self.say("checking Keras against the formulas")
            conformance = self.pool.ask(options.conformance)
            finished = [results.replace(conformance=conformance) for results in finished]
        if options.timing:
            self.say("timing steps")
            # The training workers are idle now.
            with self.pool.for_timing() as spawner:
                finished = [
                    self.time(each, results, cells_to_time(results, options.timed_cells), spawner)
                    for each, results in zip(ready, finished, strict=True)
                ]
        # Only now is the winner known: it may depend on step times.
        finished = list(map(self.conclude, ready, finished))
        folders = []
        if options.out is not None:
            pairs = [(each.loaded, results) for each, results in zip(ready, finished, strict=True)]
            folders = publish_run(pairs, not_run, options.out, self.store, self._drawn, self.say)
        # These were kept only so that an interrupted run could go on.
        self.store.forget(key for each in ready for key in each.identities.unkept)
        return Run(finished, not_run, folders)

    def prepare(self, loaded: LoadedSuite) -> Prepared:
        if self.options.out and all_code(loaded.suite):
            # While a single worker loads the data, or Keras.
            prepare_to_draw()
        return prepare(loaded, self.pool, self.options, self.store)

    def _training(self, prepared: Prepared, cells: list[Cell], draws: Draws) -> Training:
        return Training(prepared, cells, draws, self.pool, self.store, self.options)

    def train(self, prepared: Prepared) -> Results:
        name = prepared.loaded.name
        training = self._training(prepared, prepared.loaded.cells, prepared.draws)
        reused = f", reused {training.reused:,}" if training.reused else ""
        self.say(f"{name}: training {counted(training.missing, 'trial')}{reused}")
        doubts = dict.fromkeys(prepared.identities.unkept.values())
        for doubt in doubts if self.options.store and not self.options.fresh else ():
            self.say(f"{name}: {doubt}, so its trials are kept only until this run ends.")
        for note in prepared.notes:
            self.say(f"{name}: {note}")
        trials = training.run("trials")
        trials = _with_task_loss(trials, like=trials)
        results = results_of(prepared, trials, self.pool, self.options)
        if training.machines - {self.pool.machine().fingerprint}:
            results = results.replace(notes=[*results.notes, _UNLIKE_MACHINES])
        return results

    def time(
        self, prepared: Prepared, results: Results, cells: Sequence[Cell], spawner: NewProcesses
    ) -> Results:
        """Returns the results with the step times of these cells."""
        timer, count = StepTimer(prepared.timed, cells, spawner), self.options.processes
        bar = progress_bar(results.name, "timing processes", count, count, self.options.quiet)
        with bar as advance:
            for _ in range(count):
                timer.measure_once()
                advance(1)
        return results.replace(timings=timer.timings(), timing_errors=timer.errors)

    def conclude(self, prepared: Prepared, results: Results) -> Results:
        """Confirms the best cell on new seeds."""
        best = best_cell(results)
        if best is None:
            return results
        results = with_predictions_of(best, results, prepared)
        if not (training := self._confirmation(prepared, best)):
            return results
        with ThreadPoolExecutor(1) as beside:
            if self.options.out and training.missing:
                self._drawn[results.name] = beside.submit(draw_figures, Overview(results))
            trials = training.run("fresh seeds")
        return results.replace(confirmation=_with_task_loss(trials, results.trials))

    def _confirmation(self, prepared: Prepared, best: Cell) -> Training | None:
        """Returns the best cell's training on new seeds, if it had rivals and that is cheap."""
        cells, seeds = prepared.loaded.cells, len(prepared.draws)
        matrix = seeds * sum(cost_of(prepared, cell) for cell in cells)
        allowed = max(_CHEAP_SECONDS, _CHEAP_SHARE_OF_MATRIX * matrix)
        if len(cells) == 1 or seeds < MIN_SEEDS or seeds * cost_of(prepared, best) > allowed:
            return None
        draws = Draws(
            prepared.loaded.suite, prepared.dataset, range(seeds, 2 * seeds), prepared.stream
        )
        return self._training(prepared, [best], draws)
