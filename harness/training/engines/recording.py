"""A trial's record: its figures epoch by epoch. Both engines keep it here."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.data.dataset import Array
from harness.results.criteria import epochs_to_target, judge
from harness.results.records import Engine, Status, TrialResult
from harness.suite.cells import Cell
from harness.training.models.blueprint import Blueprint
from harness.training.plan import Draw
from harness.training.scoring import Learner, shortest


def looks_between_epochs(blueprint: Blueprint) -> bool:
    """Tells whether a record needs the model after each epoch, and not only its logs."""
    criterion = blueprint.plan.suite.criterion
    stops = criterion and criterion.stop
    return bool(stops or blueprint.judges_training_rows or blueprint.task.scores_whole_sets)


class Recording:
    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, learner: Learner) -> None:
        self._scorer = blueprint.task.scorer(draw.split, learner)
        self._added = blueprint.task.added_metrics
        self._judges_training_rows = blueprint.judges_training_rows
        self._criterion = blueprint.plan.suite.criterion
        self._has_callbacks = bool(blueprint.plan.suite.callback)
        self._cell = cell
        self._draw = draw
        self._split = draw.split
        self._learner = learner
        self._history: dict[str, list[float]] = {}
        self.finished = False
        """Set once further epochs could change nothing."""

    def add_epoch(
        self, train: Mapping[str, Any], validation: Mapping[str, Any]
    ) -> dict[str, float]:
        """Records Keras's logs of an epoch, and returns all that was recorded."""
        criterion, split = self._criterion, self._split
        on_train = self._scorer.of_whole_set(split.train, self._judges_training_rows)
        logs = self._figures("", train, {name: on_train[name] for name in self._added})
        logs |= self._figures("val_", validation, self._scorer.of_whole_set(split.validation))
        if self._judges_training_rows:
            logs |= self._figures("train_", self._learner.evaluate(split.train), on_train)
        for name, value in logs.items():
            self._history.setdefault(name, []).append(value)
        self.finished = not math.isfinite(logs["loss"] + logs["val_loss"])
        if criterion and criterion.stop and self._draw.target is not None:
            values = self._history[criterion.judged_metric]
            self.finished |= epochs_to_target(criterion, self._draw.target, values) is not None
        return logs

    def score(self, prefix: str, rows: Array) -> dict[str, float]:
        return self._figures(prefix, self._learner.evaluate(rows), self._scorer.of_whole_set(rows))

    def result(self, engine: Engine, mode: str, optimizer: Any) -> TrialResult:
        averaged = getattr(optimizer, "inner_optimizer", optimizer).use_ema
        status, epochs = judge(self._criterion, self._draw.target, self._history)
        split, usable = self._split, status is not Status.DIVERGED
        restored = self._restored() if usable and (self._has_callbacks or averaged) else None
        val_loss = restored["val_loss"] if restored else self._history["val_loss"][-1]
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
            restored=restored,
            restored_epoch=self._epoch_with(val_loss) if restored else None,
            test=self.score("test_", split.test) if usable and split.test is not None else {},
            task_loss=self._scorer.task_loss(val_loss) if usable else None,
            predictions=self._scorer.predictions() if usable and split.seed == 0 else None,
        )

    def _restored(self) -> dict[str, float] | None:
        scores = self.score("val_", self._split.validation)
        if math.isclose(scores["val_loss"], self._history["val_loss"][-1], rel_tol=1e-6):
            return None
        if self._judges_training_rows:
            scores |= self.score("train_", self._split.train)
        return scores

    def _epoch_with(self, val_loss: float) -> int | None:
        gaps = np.abs(np.array(self._history["val_loss"]) - val_loss)
        return int(gaps.argmin()) + 1 if gaps.min() <= 1e-6 * abs(val_loss) else None

    def _figures(
        self, prefix: str, logs: Mapping[str, Any], whole: Mapping[str, Any]
    ) -> dict[str, float]:
        logs = self._scorer.in_units(logs)
        # Engines give their logs in different orders.
        names = sorted(logs, key=lambda name: (name != "loss", name))
        figures = {name: logs[name] for name in names} | dict(whole)
        with np.errstate(over="ignore"):
            return {prefix + name: shortest(value) for name, value in figures.items()}
