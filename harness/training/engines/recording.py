"""A trial's record: its figures epoch by epoch, and its predictions. Both engines keep it here."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

import numpy as np

from harness.data.dataset import Array, Split
from harness.data.samples import binned, edges_of, keeps_samples
from harness.results.criteria import epochs_to_target, judge
from harness.results.records import Engine, Predictions, Status, TrialResult
from harness.suite.cells import Cell
from harness.training.metrics import exact_aucs, whole_loss, whole_metrics
from harness.training.models.blueprint import Blueprint
from harness.training.plan import Draw, Plan

_SAMPLED_PREDICTIONS = 200
_SAMPLED_IMAGES = 12
_MOST_CLASSES_IN_CONFUSION = 50


def shortest(value: Any) -> float:
    """Returns a float32's shortest spelling, so that 9 right of 10 meets a bound of 0.9."""
    return float(str(np.float32(value)))


def predictions_of(plan: Plan, split: Split, answer: Callable[[Array], Array]) -> Predictions:
    """Records the decoded outputs that `answer` gives for the test or the validation rows."""
    target = plan.dataset.only_target
    classes = len(target.classes)
    part: Literal["validation", "test"] = "validation" if split.test is None else "test"
    rows = split.validation if split.test is None else split.test
    answers = answer(rows)
    true = target.first_values(rows)
    predicted = answers.argmax(axis=1) if classes else answers[:, 0]
    confusion = None
    if 0 < classes <= _MOST_CLASSES_IN_CONFUSION:
        pairs = true.astype(np.int64) * classes + predicted
        confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, -1).tolist()
    count = min(len(rows), _SAMPLED_IMAGES if classes else _SAMPLED_PREDICTIONS)
    bins = None
    if not keeps_samples(plan.suite.task, plan.dataset):
        count = 0
        if not classes:
            edges = edges_of(true)
            bins = binned(true, predicted, edges, edges)
    sample = np.linspace(0, len(rows) - 1, count).astype(int)
    return Predictions(
        part=part,
        rows=rows[sample].tolist(),
        true=[shortest(value) for value in true[sample]],
        predicted=[shortest(value) for value in predicted[sample]],
        confusion=confusion,
        bins=bins,
    )


_MOST_VALUES_AT_ONCE = 1 << 28


class Learner(Protocol):
    """A model in training, asked in inference mode."""

    def evaluate(self, rows: Array, size: int | None = None) -> Mapping[str, Any]:
        """Returns Keras's logs, from batches of `size` or else of the usual size."""

    def predict(self, rows: Array) -> Array: ...


def looks_between_epochs(blueprint: Blueprint) -> bool:
    """Tells whether a record needs the model after each epoch, and not only its logs."""
    suite, objective = blueprint.plan.suite, blueprint.objective
    stops = suite.criterion and suite.criterion.stop
    return bool(stops or blueprint.judges_training_rows or objective.exact or objective.whole)


class Recording:
    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, learner: Learner) -> None:
        self._blueprint = blueprint
        self._objective = blueprint.objective
        self._whole_metrics = blueprint.objective.whole_metrics()
        self._judges_training_rows = blueprint.judges_training_rows
        self._plan = blueprint.plan
        self._target = blueprint.objective.target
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
        """Records Keras's logs of an epoch, and returns all that was recorded."""
        criterion, split = self._criterion, self._split
        on_train = self._of_whole_set(split.train, self._judges_training_rows)
        logs = self._figures("", train, {name: on_train[name] for name in self._objective.exact})
        logs |= self._figures("val_", validation, self._of_whole_set(split.validation))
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
        return self._figures(prefix, self._learner.evaluate(rows), self._of_whole_set(rows))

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
            task_loss=self._task_loss(val_loss) if usable else None,
            predictions=self._predictions() if usable and split.seed == 0 else None,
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

    def _task_loss(self, val_loss: float) -> float | None:
        """Returns None where `val_loss` is the suite's loss alone."""
        if self._blueprint.val_loss_is_comparable:
            return None
        rows = self._split.validation
        loss = whole_loss(self._objective.loss(), self._labels(rows), self._learner.predict(rows))
        loss *= self._loss_factor
        return None if math.isclose(loss, val_loss, rel_tol=1e-4) else shortest(loss)

    def _figures(
        self, prefix: str, logs: Mapping[str, Any], whole: Mapping[str, Any]
    ) -> dict[str, float]:
        # Engines give their logs in different orders.
        figures = {"loss": float(logs["loss"]) * self._loss_factor}
        figures |= {name: logs[name] for name in sorted(logs) if name != "loss"} | dict(whole)
        with np.errstate(over="ignore"):
            return {prefix + name: shortest(value) for name, value in figures.items()}

    def _labels(self, rows: Array) -> Array:
        return self._objective.labels(self._target.values[rows], self._split)

    def _answers(self, outputs: Array) -> Array:
        return self._target.decode(
            outputs, self._objective.output.meaning, self._split.target_scaling
        )

    def _of_whole_set(self, rows: Array, with_metrics: bool = True) -> dict[str, Any]:
        """Returns the figures that are worked out from all these rows at once."""
        exact, metrics = self._objective.exact, self._whole_metrics if with_metrics else {}
        scores: dict[str, Any] = {}
        values = len(rows) * sum(layer.values for layer in self._blueprint.layers)
        if metrics and self._blueprint.has_own_scoring and values <= _MOST_VALUES_AT_ONCE:
            # Only the model's own step knows what its metrics are shown.
            logs = self._learner.evaluate(rows, len(rows))
            scores, metrics = {name: logs[name] for name in metrics if name in logs}, {}
        if exact or metrics:
            outputs = self._learner.predict(rows)
        if metrics:
            scores = whole_metrics(metrics, self._labels(rows), outputs)
        if exact:
            scores |= exact_aucs(exact, self._target.values[rows], self._answers(outputs))
        return scores

    def _predictions(self) -> Predictions:
        return predictions_of(
            self._plan, self._split, lambda rows: self._answers(self._learner.predict(rows))
        )
