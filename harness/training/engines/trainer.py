"""A worker's state for one suite: the models that it knows, and the program that it has traced."""

from collections.abc import Iterator
from dataclasses import replace

import keras

from harness.data.dataset import Split
from harness.errors import cause
from harness.results.records import TrialResult
from harness.suite.cells import Trial, Variant
from harness.training.engines.compiled import CompiledEngine, InitialWeights
from harness.training.engines.fit import FitTrial
from harness.training.models.blueprint import Blueprint
from harness.training.plan import Job, Plan

_KEPT_MODELS = 4


class Trainer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._models: dict[str, tuple[Blueprint, InitialWeights]] = {}
        self._engine: tuple[object, CompiledEngine] | None = None
        self._failed_programs: set[str] = set()

    def blueprint(self, variant: Variant, split: Split) -> Blueprint:
        if variant.label not in self._models:
            if len(self._models) == _KEPT_MODELS:
                del self._models[next(iter(self._models))]
            blueprint = Blueprint(self.plan, variant, split)
            self._models[variant.label] = blueprint, InitialWeights(blueprint)
        return self._models[variant.label][0]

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
        if job.engine == "fit":
            fitted = FitTrial(self.blueprint(trial.cell.model, draw.split), trial.cell, draw)
            return fitted.result(), fitted.learner.model
        engine = self._engine_for(job, [trial])
        [result] = engine.train([(trial.cell, draw)])
        engine.show_first_trial()
        return result, engine.model

    def _train(self, job: Job, trials: list[Trial]) -> list[TrialResult]:
        if job.engine == "compiled" and job.program not in self._failed_programs:
            try:
                engine = self._engine_for(job, job.trials if trials[0] is job.trials[0] else [])
                return engine.train([(t.cell, job.draws[t.seed]) for t in trials])
            except Exception:
                if not job.may_take_fit:
                    raise
                # A step that can be traced alone may still fail in a loop, or under `vmap`.
                self._failed_programs.add(job.program)
        return [self.train_one(replace(job, engine="fit"), trial)[0] for trial in trials]

    def _engine_for(self, job: Job, trials: list[Trial]) -> CompiledEngine:
        first = job.trials[0]
        cell, split = first.cell, job.draws[first.seed].split
        blueprint = self.blueprint(cell.model, split)
        weights = self._models[cell.model.label][1]
        program = cell.program, job.program
        if self._engine is None or self._engine[0] != program:
            self._engine = None
            self._engine = program, CompiledEngine(blueprint, weights, cell, split)
        self._engine[1].prepare([(trial.cell, job.draws[trial.seed]) for trial in trials])
        return self._engine[1]
