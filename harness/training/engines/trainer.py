"""A worker's state for one suite: the models that it knows, and the programs that it has traced."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import keras

from harness.data.dataset import Split
from harness.errors import cause
from harness.results.records import TrialResult
from harness.suite.cells import Trial, Variant
from harness.training.engines.compiled import CompiledEngine, InitialWeights
from harness.training.engines.feeds import Feeds, feeds_for
from harness.training.engines.fit import FitTrial
from harness.training.engines.lending import Lending
from harness.training.engines.shared_steps import Like, SharedSteps
from harness.training.engines.tape import Tape
from harness.training.models.blueprint import Blueprint
from harness.training.models.structure import held_optimizers
from harness.training.plan import Job, Plan, pass_of, setting_of
from harness.training.traces import generators

_KEPT_MODELS = 4


class _Model(NamedTuple):
    blueprint: Blueprint
    weights: InitialWeights
    steps: SharedSteps


class _Recorded(NamedTuple):
    key: Hashable
    start: object
    """This is what else must be the same once a trial's model is built."""
    feeds: Feeds
    tape: Tape


class Trainer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._models: dict[str, _Model] = {}
        self._engine: tuple[object, CompiledEngine] | None = None
        self._recorded: _Recorded | None = None
        self._failed_programs: set[str] = set()

    def blueprint(self, variant: Variant, split: Split) -> Blueprint:
        if variant.label not in self._models:
            if len(self._models) == _KEPT_MODELS:
                del self._models[next(iter(self._models))]
            made = Blueprint(self.plan, variant, split)
            self._models[variant.label] = _Model(made, InitialWeights(made), SharedSteps(made))
        return self._models[variant.label].blueprint

    def train(self, job: Job) -> Iterator[TrialResult]:
        for start in range(0, len(job.trials), job.lanes):
            trials = job.trials[start : start + job.lanes]
            try:
                yield from self._train(job, trials)
            except (Exception, SystemExit) as error:
                yield from (job.failure(trial, cause(error)) for trial in trials)

    def train_one(self, job: Job, trial: Trial) -> tuple[TrialResult, keras.Model]:
        """Returns the trial's result, and the model that holds its weights until the next trial."""
        draw = job.draws[trial.seed]
        blueprint = self.blueprint(trial.cell.model, draw.split)
        if job.engine == "fit":
            fitted = FitTrial(blueprint, trial.cell, draw, feeds_for(blueprint, trial.cell, draw))
            return fitted.train(), fitted.learner.model
        if job.through_fit:
            return self._through_fit(job, trial, blueprint)
        engine = self._engine_for(job, [trial])
        [result] = engine.train([(trial.cell, draw)])
        engine.show_first_trial()
        return result, engine.model

    def _train(self, job: Job, trials: list[Trial]) -> list[TrialResult]:
        if job.engine == "compiled" and job.program not in self._failed_programs:
            try:
                if job.through_fit:
                    return [self.train_one(job, trial)[0] for trial in trials]
                engine = self._engine_for(job, job.trials if trials[0] is job.trials[0] else [])
                return engine.train([(t.cell, job.draws[t.seed]) for t in trials])
            except Exception:
                # Through `fit`, the error is that of the user's code, which is not run twice.
                if job.through_fit or not job.may_take_fit:
                    raise
                # A step that can be traced alone may still fail in a loop, or under `vmap`.
                self._failed_programs.add(job.program)
        return [self.train_one(replace(job, engine="fit"), trial)[0] for trial in trials]

    def _through_fit(
        self, job: Job, trial: Trial, blueprint: Blueprint
    ) -> tuple[TrialResult, keras.Model]:
        cell, draw = trial.cell, job.draws[trial.seed]
        key = pass_of(trial)
        recorded = self._recorded if self._recorded and self._recorded.key == key else None
        self._recorded = None
        feeds = recorded.feeds if recorded else feeds_for(blueprint, cell, draw)
        for feed in feeds:
            feed.gives_rows = blueprint.source.spec.train is None
        fitted = FitTrial(blueprint, cell, draw, feeds)
        # A pipeline may draw from Python's generators, and averaged weights are scored once more.
        optimizers = held_optimizers(fitted.learner.model).values()
        start = generators(), any(getattr(o, "inner_optimizer", o).use_ema for o in optimizers)
        if recorded and recorded.start != start:
            return self._through_fit(job, trial, blueprint)
        tape = recorded.tape if recorded else Tape() if job.shares_batches else None
        if tape:
            tape.rewind()
        # Without a fingerprint from the preflight, any seed or setting may trace differently.
        own = setting_of(cell, blueprint.source.axes), trial.seed
        like = Like(cell.program, job.program or own)
        steps = self._models[cell.model.label].steps
        lending = Lending(steps, None if blueprint.has_code_between_steps else like, tape)
        with lending.active():
            result = fitted.train()
        if tape and not result.is_broken:
            tape.finish()
        if tape and tape.is_finished:
            self._recorded = _Recorded(key, start, feeds, tape)
        changes = {"engine": "compiled", "mode": lending.mode, "through_fit": True}
        changes = changes if lending.mode else {}
        return result.model_copy(update=changes), fitted.learner.model

    def _engine_for(self, job: Job, trials: list[Trial]) -> CompiledEngine:
        first = job.trials[0]
        cell, split = first.cell, job.draws[first.seed].split
        blueprint = self.blueprint(cell.model, split)
        program = cell.program, job.program
        if self._engine is None or self._engine[0] != program:
            self._engine = None
            weights = self._models[cell.model.label].weights
            self._engine = program, CompiledEngine(blueprint, weights, cell, split)
        self._engine[1].prepare([(trial.cell, job.draws[trial.seed]) for trial in trials])
        return self._engine[1]
