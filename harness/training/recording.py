"""A trial's record, epoch by epoch. Both engines keep it through this module."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from harness.analysis.criteria import epochs_to_target, judge
from harness.answers import answers_of
from harness.data.dataset import Array
from harness.plan import Draw
from harness.results import Engine, Predictions, Status, TrialResult
from harness.suite.cells import Cell
from harness.training.blueprint import Blueprint
from harness.training.predictions import predictions_of, shortest


class Learner(Protocol):
    """A model in training, asked in inference mode."""

    def evaluate(self, rows: Array) -> Mapping[str, Any]: ...

    def predict(self, rows: Array) -> Array: ...


def looks_between_epochs(blueprint: Blueprint) -> bool:
    """Whether a record needs the model as it is after each epoch, and not only its logs."""
    criterion = blueprint.plan.suite.criterion
    judges = criterion and (criterion.stop or criterion.on_training_rows)
    return bool(judges or blueprint.objective.exact)


class Recording:
    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, learner: Learner) -> None:
        self._objective = blueprint.objective
        self._plan = blueprint.plan
        self._dataset = blueprint.plan.dataset
        self._criterion = blueprint.plan.suite.criterion
        self._has_callbacks = bool(blueprint.plan.suite.callback)
        self._cell = cell
        self._draw = draw
        self._split = draw.split
        self._learner = learner
        self._loss_factor = self._objective.loss_factor(draw.split)
        self._history: dict[str, list[float]] = {}
        self.finished = False
        """Set once further epochs could change nothing."""

    def add_epoch(
        self, train: Mapping[str, Any], validation: Mapping[str, Any]
    ) -> dict[str, float]:
        """Record Keras's logs of an epoch, and return all that was recorded."""
        criterion, split = self._criterion, self._split
        exact_on_train = self._exact(split.train)
        logs = self._figures("", train, exact_on_train)
        logs |= self._figures("val_", validation, self._exact(split.validation))
        if criterion and criterion.on_training_rows:
            logs |= self._figures("train_", self._learner.evaluate(split.train), exact_on_train)
        for name, value in logs.items():
            self._history.setdefault(name, []).append(value)
        self.finished = not math.isfinite(logs["loss"] + logs["val_loss"])
        if criterion and criterion.stop and self._draw.target is not None:
            values = self._history[criterion.judged_metric]
            self.finished |= epochs_to_target(criterion, self._draw.target, values) is not None
        return logs

    def score(self, prefix: str, rows: Array) -> dict[str, float]:
        return self._figures(prefix, self._learner.evaluate(rows), self._exact(rows))

    def result(self, engine: Engine, mode: str, optimizer: Any) -> TrialResult:
        averaged = getattr(optimizer, "inner_optimizer", optimizer).use_ema
        status, epochs = judge(self._criterion, self._draw.target, self._history)
        split, usable = self._split, status is not Status.DIVERGED
        return TrialResult(
            cell=self._cell.id,
            seed=split.seed,
            status=status,
            engine=engine,
            mode=mode,
            steps_per_epoch=self._draw.steps_per_epoch(self._cell.batch_size),
            target=self._draw.target,
            epochs_to_target=epochs,
            history=self._history,
            restored=self._restored() if usable and (self._has_callbacks or averaged) else None,
            test=self.score("test_", split.test) if usable and split.test is not None else {},
            predictions=self._predictions() if usable and split.seed == 0 else None,
        )

    def _restored(self) -> dict[str, float] | None:
        scores = self.score("val_", self._split.validation)
        if math.isclose(scores["val_loss"], self._history["val_loss"][-1], rel_tol=1e-6):
            return None
        if self._criterion and self._criterion.on_training_rows:
            scores |= self.score("train_", self._split.train)
        return scores

    def _figures(
        self, prefix: str, logs: Mapping[str, Any], exact: dict[str, float]
    ) -> dict[str, float]:
        # Engines give their logs in different orders.
        figures = {"loss": float(logs["loss"]) * self._loss_factor}
        figures |= {name: logs[name] for name in sorted(logs) if name != "loss"} | exact
        with np.errstate(over="ignore"):
            return {prefix + name: shortest(value) for name, value in figures.items()}

    def _answers(self, rows: Array) -> Array:
        outputs = self._learner.predict(rows)
        return answers_of(outputs, self._objective.output.meaning, self._split.target_scaling)

    def _exact(self, rows: Array) -> dict[str, float]:
        if not self._objective.exact:
            return {}
        from harness.training.areas import exact_areas

        return exact_areas(self._objective.exact, self._dataset.target[rows], self._answers(rows))

    def _predictions(self) -> Predictions:
        return predictions_of(self._plan, self._split, self._answers)
