"""A task of which the harness interprets nothing: the data, loss and metrics are the user's."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from inspect import isfunction
from typing import Any

import keras

from harness.data.custom import CustomData
from harness.data.dataset import Array, Split
from harness.data.nested import arrays_in, unpacked
from harness.errors import InputError, blamed_on
from harness.results.records import Meaning, Predictions
from harness.suite.cells import KERAS_BATCH_SIZE, Cell
from harness.suite.fields import Spec
from harness.training import names
from harness.training.backends.adapter import Batch, Examples
from harness.training.models.structure import can_score, compiled_with, fixed_batch_size, overrides
from harness.training.plan import Plan
from harness.training.scoring import Learner, shortest

_AREAS = {"auc": "ROC", "pr_auc": "PR"}


class CustomBatches:
    """Takes rows from the user's arrays, nested as they came."""

    def __init__(self, data: CustomData, split: Split, model: keras.Model) -> None:
        self._data = data
        self._scores = can_score(model)
        self._size = fixed_batch_size(model) or KERAS_BATCH_SIZE
        self._split = split
        arrays = arrays_in(data.parts["train"])
        self.row_values = sum(math.prod(values.shape[1:]) for values in arrays)

    def of(self, split: Split, rows: Array, weighted: bool = False) -> Batch:
        """Returns the rows with any weights that they have, as `fit` takes them in validation."""
        return self._data.batch(rows, keras.config.floatx())

    def inputs(self, split: Split, rows: Array) -> Any:
        return unpacked(self.of(split, rows))[0]

    def evaluation_size(self, cell: Cell) -> int:
        return cell.batch_size

    def examples(self, cell: Cell | None = None) -> Examples:
        """Returns whole batches, since the user's code may count on their size."""
        train, validation = self._split.train, self._split.validation
        size = cell.batch_size if cell else self._size
        training = self.of(self._split, train[:size])
        if len(validation):
            return Examples(training, self.of(self._split, validation[:size]), None)
        return Examples(training, training if self._scores else None, None)


class CustomTask:
    """Answers what a `KnownTask` does, by leaving everything to Keras."""

    is_chain = False
    scores_whole_sets = False
    meaning: Meaning = "values"

    def __init__(self, plan: Plan, data: CustomData, model: keras.Model, split: Split) -> None:
        self.plan = plan
        self.batches = CustomBatches(data, split, model)
        self.unit_variables: list[keras.Variable] = []
        self.added_metrics: list[str] = []
        self.directed = {"loss"}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.fixed_batch_size = fixed_batch_size(model)
        self.common_batch_size = None if self.fixed_batch_size else data.common_batch_size
        self.penalises = not overrides(model, ("test_step", "compute_loss")) and any(
            weight.regularizer for weight in model.trainable_weights
        )
        """Whether the loss that Keras logs holds penalties on the weights."""
        self._outputs = getattr(model, "output", None)
        compiled = compiled_with(model) or {}
        label = " by ".join(compiled[key] for key in ("loss", "loss_weights") if key in compiled)
        self.loss_label = "the suite's" if plan.suite.task.loss else label or "its own"

    def compile_arguments(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """Returns nothing where the suite names nothing, so that the model stays as compiled."""
        task = self.plan.suite.task
        named: dict[str, Any] = {"loss_weights": task.loss_weights} if task.loss_weights else {}
        if task.loss is not None:
            with blamed_on("task.loss"):
                by_output = task.loss if isinstance(task.loss, dict) else None
                named["loss"] = (
                    {name: self._loss(spec) for name, spec in by_output.items()}
                    if by_output
                    else self._loss(task.loss)  # type: ignore[arg-type]
                )
        if task.metrics is not None:
            with blamed_on("task.metrics"):
                named |= {"metrics": self._metrics(task.metrics), "weighted_metrics": None}
        return {**own, **named} if named else {}

    def _loss(self, spec: Spec) -> Any:
        maker = names.find("loss", spec, self.plan.folder)
        if isfunction(maker):
            return partial(maker, **spec.arguments) if spec.arguments else maker
        return names.create("loss", spec, self.plan.folder)

    def _metrics(self, specs: list[Spec] | dict[str, list[Spec]]) -> Any:
        if isinstance(specs, dict):
            return {name: list(map(self._metric, each)) for name, each in specs.items()}
        if len(keras.tree.flatten(self._outputs)) > 1:
            raise InputError(
                'the model has several outputs. Name each one\'s, as in { price = ["mae"] }.'
            )
        return list(map(self._metric, specs))

    def _metric(self, spec: Spec) -> Any:
        if spec.label in _AREAS:
            return keras.metrics.AUC(curve=_AREAS[spec.label], name=spec.label)
        if spec.type == spec.label and not spec.is_custom:
            if spec.label not in ("accuracy", "acc"):
                names.find("metric", spec, self.plan.folder)
            # Keras fits a short name to the output, and logs under it.
            return spec.label
        maker = names.find("metric", spec, self.plan.folder)
        if isfunction(maker):
            return keras.metrics.MeanMetricWrapper(maker, **{"name": spec.name} | spec.arguments)
        return names.create("metric", spec, self.plan.folder)

    def name_of(self, logged: str) -> str:
        return logged

    def unit_values(self, split: Split) -> list[Array]:
        return []

    def scorer(self, split: Split, learner: Learner) -> "CustomScorer":
        return CustomScorer(self, split, learner)


class CustomScorer:
    """Keeps Keras's figures, and adds only a loss that means the same in every cell."""

    def __init__(self, task: CustomTask, split: Split, learner: Learner) -> None:
        self._task = task
        self._split = split
        self._learner = learner

    def in_units(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(logs)

    def of_whole_set(self, rows: Array, with_metrics: bool = True) -> dict[str, Any]:
        return {}

    def task_loss(self, val_loss: float) -> float | None:
        """Returns the loss at one batch size and without penalties, or None if it is `val_loss`."""
        loss, size = val_loss, self._task.common_batch_size
        if size:
            # A loss or a pipeline may work at the cell's own size alone.
            with suppress(Exception):
                loss = float(self._learner.evaluate(self._split.validation, size)["loss"])
        if self._task.penalises:
            weights = self._learner.model.trainable_weights
            loss -= sum(float(each.regularizer(each.value)) for each in weights if each.regularizer)
        return None if math.isclose(loss, val_loss, rel_tol=1e-4) else shortest(loss)

    def predictions(self) -> Predictions | None:
        return None
