"""The figures that the harness works out itself, where it knows what the targets mean."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from harness.data.dataset import Array, Split
from harness.data.samples import binned, edges_of, keeps_samples
from harness.results.records import Predictions
from harness.training.metrics import exact_aucs, whole_loss, whole_metrics
from harness.training.plan import Plan

if TYPE_CHECKING:
    from harness.training.known_task import KnownTask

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


class Scorer:
    """Scores one trial's model. Its figures replace Keras's of the same names."""

    def __init__(self, task: "KnownTask", split: Split, learner: Learner) -> None:
        self._task = task
        self._objective = task.objective
        self._target = task.objective.target
        self._whole_metrics = task.objective.whole_metrics()
        self._split = split
        self._learner = learner
        self._loss_factor = task.objective.loss_factor(split)

    def in_units(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns Keras's logs with the loss in the target's own units."""
        return {**logs, "loss": float(logs["loss"]) * self._loss_factor}

    def of_whole_set(self, rows: Array, with_metrics: bool = True) -> dict[str, Any]:
        """Returns the figures that are worked out from all these rows at once."""
        exact, metrics = self._objective.exact, self._whole_metrics if with_metrics else {}
        scores: dict[str, Any] = {}
        values = len(rows) * self._task.values_a_row
        if metrics and self._task.has_own_scoring and values <= _MOST_VALUES_AT_ONCE:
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

    def task_loss(self, val_loss: float) -> float | None:
        """Returns the suite's loss alone on the validation rows, or None if that is `val_loss`."""
        if self._task.val_loss_is_comparable:
            return None
        rows = self._split.validation
        loss = whole_loss(self._objective.loss(), self._labels(rows), self._learner.predict(rows))
        loss *= self._loss_factor
        return None if math.isclose(loss, val_loss, rel_tol=1e-4) else shortest(loss)

    def predictions(self) -> Predictions | None:
        return predictions_of(
            self._task.plan, self._split, lambda rows: self._answers(self._learner.predict(rows))
        )

    def _labels(self, rows: Array) -> Array:
        return self._objective.labels(self._target.values[rows], self._split)

    def _answers(self, outputs: Array) -> Array:
        return self._target.decode(
            outputs, self._objective.output.meaning, self._split.target_scaling
        )
