"""What a worker process can be asked to do. The parent imports this too, so Keras comes late."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from harness.data.custom import CustomData
from harness.data.dataset import Split
from harness.errors import blamed_on
from harness.results.records import TrialResult
from harness.suite.cells import Cell
from harness.suite.code import all_code, code_of, scope_of
from harness.suite.fields import code_name
from harness.suite.schema import Suite
from harness.training.plan import FurtherTrace, Job, Loaded, ModelFacts, Plan, Share, Trace
from harness.training.plan_files import read_plan, ready_for_own_code
from harness.usercode.importing import find_code
from harness.usercode.reads import Reads
from harness.usercode.state import Caller, keras_settings, present_state, set_keras_settings
from harness.workers import child

if TYPE_CHECKING:
    from harness.training.engines.trainer import Trainer

T = TypeVar("T")


def _import(codes: Sequence[object], folder: Path, caller: Caller) -> None:
    """Imports in one order, so that what importing sets is the same in every worker."""
    # A module may make layers, or draw data.
    sys.modules["keras"].utils.set_random_seed(0)
    for code in codes:
        # Where the code is used, a mistake in it is reported with its place in the suite.
        with suppress(Exception, SystemExit):
            if isinstance(code, str):
                find_code(code, folder)
    if any(map(caller.made, codes)):
        set_keras_settings(caller.keras)


class Workplace:
    """A worker's plan, with the user's code for one scope imported."""

    def __init__(self, folder: Path, cell: Cell) -> None:
        self.folder = folder
        self.plan: Plan = read_plan(folder, cell.model.name)
        self._code = code_of(self.plan.suite, cell)
        self._watcher = None
        if scope_of(self.plan.suite, cell) is not None:
            caller, self._watcher = ready_for_own_code(folder)
            _import(self._code, self.plan.folder, caller)
            if self.plan.loader_sets_state:
                from harness.training import loaders

                with _blamed_on_loader(self.plan.suite):
                    loaders.call_loader(self.plan.suite, self.plan.folder)
        self._clean: object = None

    @cached_property
    def trainer(self) -> "Trainer":
        from harness.training.engines.trainer import Trainer

        return Trainer(self.plan)

    def reporting(self, items: Iterator[T]) -> Iterator[T | Reads]:
        """Yields each item after whatever was read to make it."""
        for item in items:
            if self._watcher and (reads := self._watcher.take()):
                yield reads
            yield item

    def prepare(self, cell: Cell, split: Split) -> None:
        """Builds the model, and notes the state in which that leaves the user's code."""
        self.trainer.blueprint(cell.model, split)
        if self._watcher and self._clean is None:
            self._clean = present_state(*self._code)

    def is_spoilt(self) -> bool:
        """Tells whether the user's code has kept something that a later trial could meet.

        If so, this process takes no further call.
        """
        spoilt = self._clean is not None and present_state(*self._code) != self._clean
        if spoilt:
            child.retire()
        return spoilt


_workplaces: list[Workplace] = []


def workplace(plan: Path, cell: Cell) -> Workplace:
    if not any(w.folder == plan and cell.model.name in w.plan.suite.models for w in _workplaces):
        _workplaces[:] = [Workplace(plan, cell)]
    return _workplaces[0]


def in_threads(threads: int, call: Callable[[], T]) -> T:
    """A process that has run an operation with another number of threads must not get this."""
    from harness.training.backends import backend

    backend.use_threads(threads)
    return call()


def call_loader(handed: Path, suite: Suite, folder: Path, undecided: bool) -> Loaded:
    """Reads a loader's data. If the task is `undecided`, its models say whether it is custom."""
    from harness.data.readers.custom import needs_encoding
    from harness.training import loaders, survey

    loader = suite.task.data
    caller, watcher = ready_for_own_code(handed)
    _import([loader], folder, caller)
    before = present_state(loader), keras_settings()
    with _blamed_on_loader(suite):
        parts = loaders.call_loader(suite, folder, quiet=False)
        sets_state = (present_state(loader), keras_settings()) != before
        undecided = undecided and (suite.task.kind == "custom" or not needs_encoding(parts))
        data = survey.survey_data(suite, folder, parts) if undecided else None
    if data is not None and (models := survey.survey_models(suite, folder, data)):
        return Loaded(watcher.take(), sets_state, data, models)
    with _blamed_on_loader(suite):
        if data and data.reloaded and data.reloaded.pipelines:
            # The survey has moved their shuffling on.
            parts = loaders.call_loader(suite, folder)
        parts, stream = loaders.read_parts(parts)
        if stream and loaders.holds_out_alike(suite, folder):
            stream = dataclasses.replace(stream, follows_seed=True)
        notes = loaders.notes_on_one_call(suite, folder)
    return Loaded(watcher.take(), sets_state, parts=parts, stream=stream, notes=notes)


def survey_builders(handed: Path, suite: Suite, folder: Path, sample: CustomData) -> Loaded:
    """Builds the models for a few rows of arrays, to learn whether the task is custom."""
    from harness.training.survey import survey_models

    caller, watcher = ready_for_own_code(handed)
    _import(all_code(suite), folder, caller)
    models = survey_models(suite, folder, sample)
    return Loaded(watcher.take(), custom=sample if models else None, models=models or {})


def _blamed_on_loader(suite: Suite) -> AbstractContextManager[None]:
    return blamed_on(f"task.data: {code_name(suite.task.data)}")


def check_model(
    plan: Path, cells: Sequence[Cell], optimizers: Mapping[str, Cell], split: Split, share: Share
) -> Iterator[ModelFacts | FurtherTrace | Reads | None]:
    """The cells have one model and one scope. `optimizers` holds one of each by its place."""
    from harness.training import preflight

    here = workplace(plan, cells[0])
    preflight.check_optimizers(here.plan, {} if share.number else optimizers)
    yield None
    here.prepare(cells[0], split)
    yield None
    scope = scope_of(here.plan.suite, cells[0])
    own = next(iter(optimizers)) if scope and scope.optimizer else None
    blueprint = here.trainer.blueprint(cells[0].model, split)
    if share.number == 0:
        yield from here.reporting(preflight.check_model(blueprint, cells, split, own))
    yield from here.reporting(preflight.further_traces(blueprint, cells, split, share))
    here.is_spoilt()


def trace_seeds(
    plan: Path, cell: Cell, split: Split, seeds: Sequence[int], plain: Trace | None
) -> Iterator[tuple[int, Trace] | Reads]:
    from harness.training.traces import trace_seed

    here = workplace(plan, cell)
    here.prepare(cell, split)
    blueprint = here.trainer.blueprint(cell.model, split)
    splits = (dataclasses.replace(split, seed=seed) for seed in seeds)
    yield from here.reporting((s.seed, trace_seed(blueprint, cell, s, plain)) for s in splits)
    here.is_spoilt()


def train(plan: Path, job: Job) -> Iterator[TrialResult | Reads]:
    """Ends early if a trial spoils the process. The parent gives the rest to another."""
    first = job.trials[0]
    here = workplace(plan, first.cell)
    here.prepare(first.cell, job.draws[first.seed].split)
    for item in here.reporting(here.trainer.train(job)):
        yield item
        # The compiled engine's own loop runs no Python of the user's between building and scoring.
        ran_code = isinstance(item, TrialResult) and (item.engine == "fit" or job.through_fit)
        if ran_code and here.is_spoilt():
            return
