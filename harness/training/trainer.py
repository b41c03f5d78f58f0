"""A worker's state for one suite: the models that it knows, and the program that it has traced."""

import keras

from harness.data.dataset import Split
from harness.errors import cause
from harness.plan import Job, Plan
from harness.results import TrialResult
from harness.suite.cells import Trial, Variant
from harness.training.blueprint import Blueprint
from harness.training.compiled_engine import CompiledEngine, InitialWeights
from harness.training.fit_engine import FitTrial

_KEPT_MODELS = 4


class Trainer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._models: dict[str, tuple[Blueprint, InitialWeights]] = {}
        self._engine: tuple[object, CompiledEngine] | None = None

    def blueprint(self, variant: Variant, split: Split) -> Blueprint:
        if variant.label not in self._models:
            if len(self._models) == _KEPT_MODELS:
                del self._models[next(iter(self._models))]
            blueprint = Blueprint(self.plan, variant, split)
            self._models[variant.label] = blueprint, InitialWeights(blueprint)
        return self._models[variant.label][0]

    def train(self, job: Job) -> list[TrialResult]:
        return [self._attempt(job, trial) for trial in job.trials]

    def _attempt(self, job: Job, trial: Trial) -> TrialResult:
        try:
            return self.train_one(job, trial)[0]
        except Exception as error:
            return job.failure(trial, cause(error))

    def train_one(self, job: Job, trial: Trial) -> tuple[TrialResult, keras.Model]:
        """The trial's result, and the model that holds its weights until the next trial."""
        cell, draw = trial.cell, job.draws[trial.seed]
        blueprint = self.blueprint(cell.model, draw.split)
        if job.engine == "fit":
            fitted = FitTrial(blueprint, cell, draw)
            return fitted.result(), fitted.model
        weights = self._models[cell.model.label][1]
        # Seeding empties TensorFlow's cache of programs, so do it for the whole job at once.
        if trial is job.trials[0]:
            for seed in job.draws:
                weights.of(seed)
        if self._engine is None or self._engine[0] != cell.program:
            self._engine = None
            self._engine = cell.program, CompiledEngine(blueprint, weights, cell, draw.split)
        engine = self._engine[1]
        return engine.train(cell, draw), engine.model
