"""The figures that the harness works out itself, where it knows what the targets mean."""

import math
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from harness.data.dataset import Array, Split
from harness.data.samples import binned, edges_of, keeps_samples
from harness.data.targets import Labels
from harness.results.records import Predictions
from harness.training.metrics import MeanLoss, exact_aucs, whole_loss, whole_metrics
from harness.training.objective import Objective
from harness.training.own_scoring import by_target
from harness.training.plan import Plan

if TYPE_CHECKING:
    from harness.training.known_task import KnownTask

_SAMPLED_PREDICTIONS = 200
_SAMPLED_IMAGES = 12
_MOST_CLASSES_IN_CONFUSION = 50


def shortest(value: Any) -> float:
    """Returns a float32's shortest spelling, so that 9 right of 10 meets a bound of 0.9."""
    return float(str(np.float32(value)))


def predictions_of(plan: Plan, objective: Objective, split: Split, outputs: Array) -> Predictions:
    """Records a target's answers for the test rows, or else for the validation rows."""
    target, answers = objective.target, objective.answers(outputs, split)
    classes = len(target.classes)
    part: Literal["validation", "test"] = "validation" if split.test is None else "test"
    rows = split.parts[part]
    if isinstance(target, Labels):
        given, has = (
            target.given(answers, objective.output.meaning),
            target.values[rows].astype(bool),
        )
        counts = [each.sum(axis=0) for each in (given & has, given & ~has, ~given & has)]
        return Predictions(part=part, labels=np.transpose(counts).tolist())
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

    model: Any

    def evaluate(self, rows: Array, size: int | None = None) -> Mapping[str, Any]:
        """Returns Keras's logs, from batches of `size` or else of the usual size."""

    def predict(self, rows: Array) -> Any: ...


class Scorer:
    """Scores one trial's model. Its figures replace Keras's of the same names."""

    def __init__(self, task: "KnownTask", split: Split, learner: Learner) -> None:
        self._task = task
        self._objectives = objectives = task.objectives
        self._whole_metrics = {
            name: each.whole_metrics()
            for name, each in objectives.items()
            if not each.keeps_metrics
        }
        self._split = split
        self._learner = learner
        self._loss_factors = {
            f"{task.prefixes[name]}loss": each.loss_factor(split)
            for name, each in objectives.items()
        }

    def in_units(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns Keras's logs under the targets' names, with each loss in its target's units."""
        # A loss by rows comes last, and so replaces Keras's figure of the same name.
        names = sorted(logs, key=lambda name: name.endswith(MeanLoss.NAME))
        logs = {self._task.name_of(name): logs[name] for name in names}
        factors = self._loss_factors.items()
        return logs | {name: float(logs[name]) * by for name, by in factors if name in logs}

    def of_whole_set(self, rows: Array, with_metrics: bool = True) -> dict[str, Any]:
        """Returns the figures that are worked out from all these rows at once."""
        task, scores = self._task, dict[str, Any]()
        outputs = cache(lambda: task.layout.unpack(self._learner.predict(rows)))
        logs = cache(lambda: self.in_units(self._learner.evaluate(rows, len(rows))))
        fits_in_memory = len(rows) * task.values_a_row <= _MOST_VALUES_AT_ONCE
        for name, objective in self._objectives.items():
            prefix, found = task.prefixes[name], dict[str, Any]()
            if with_metrics and objective.whole:
                # Only the model's own step knows what its metrics are shown, and a builder's
                # metric may hold its model.
                if (task.has_own_scoring or objective.keeps_metrics) and fits_in_memory:
                    found = {n: logs()[prefix + n] for n in objective.whole if prefix + n in logs()}
                elif metrics := self._whole_metrics.get(name):
                    found = whole_metrics(metrics, self._labels(name, rows), outputs()[name])
            if objective.exact:
                answers = objective.answers(outputs()[name], self._split)
                found |= exact_aucs(objective.exact, objective.target.values[rows], answers)
            scores |= {prefix + metric: value for metric, value in found.items()}
        return scores

    def task_loss(self, val_loss: float) -> float | None:
        """Returns the suite's loss alone on the validation rows, or None if that is `val_loss`."""
        task, rows = self._task, self._split.validation
        if task.val_loss_is_comparable:
            return None
        outputs, loss = task.layout.unpack(self._learner.predict(rows)), 0.0
        own = by_target({"loss": self._learner.model.loss}, task.layout)
        for name, objective in self._objectives.items():
            part = whole_loss(objective.loss(own[name]), self._labels(name, rows), outputs[name])
            loss += objective.rank_weight * part
        loss *= self._loss_factors.get("loss", 1)
        return None if math.isclose(loss, val_loss, rel_tol=1e-4) else shortest(loss)

    def predictions(self) -> Predictions | None:
        plan, split = self._task.plan, self._split
        rows = split.validation if split.test is None else split.test
        outputs = self._task.layout.unpack(self._learner.predict(rows))
        found = {
            name: predictions_of(plan, each, split, outputs[name])
            for name, each in self._objectives.items()
        }
        first = next(iter(found.values()))
        return first if len(found) == 1 else Predictions(part=first.part, targets=found)

    def _labels(self, name: str, rows: Array) -> Array:
        objective = self._objectives[name]
        return objective.labels(objective.target.values[rows], self._split)
