"""Showing each metric the labels and the outputs as it expects them, or all rows at once.

Keras takes the wrong form without a word, and scores nonsense. An export's script holds the source
of `AdaptedMetric` and of the adapters that it needs, so those may use nothing but Keras.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import metrics, ops

from harness.data.dataset import Array
from harness.data.targets import Labels, Quantities, Target
from harness.errors import InputError
from harness.training.models.outputs import Output

Adapter = Callable[[Any, Any], Any]
"""Takes the labels and the outputs, and returns both."""

_HINGES = metrics.Hinge | metrics.SquaredHinge | metrics.CategoricalHinge
_TAKE_NUMBERS = (
    *(metrics.SparseCategoricalAccuracy, metrics.SparseTopKCategoricalAccuracy),
    metrics.SparseCategoricalCrossentropy,
)
_TAKE_ONE_HOT = (
    *(metrics.CategoricalAccuracy, metrics.TopKCategoricalAccuracy),
    *(metrics.CategoricalCrossentropy, metrics.CategoricalHinge),
)
_TAKE_YES_OR_NO = (
    *(metrics.Precision, metrics.Recall, metrics.PrecisionAtRecall, metrics.RecallAtPrecision),
    *(metrics.TruePositives, metrics.TrueNegatives, metrics.FalsePositives, metrics.FalseNegatives),
    *(metrics.SensitivityAtSpecificity, metrics.SpecificityAtSensitivity),
    *(metrics.AUC, metrics.BinaryAccuracy, metrics.BinaryCrossentropy, metrics.BinaryIoU),
)
_TAKE_A_LABEL_AN_OUTPUT = (*_TAKE_ONE_HOT, *_TAKE_YES_OR_NO, metrics.FBetaScore, metrics.R2Score)


class AdaptedMetric(keras.metrics.Metric):
    """Passes labels and outputs through `adapters`, and undoes the offset and scale in `units`."""

    def __init__(self, metric: keras.metrics.Metric, adapters: Any, units: Any = ()) -> None:
        super().__init__(name=metric.name)
        self._metric = metric

        # As attributes, the units' variables would be the metric's own, which Keras resets.
        def adapt(*pair: Any) -> Any:
            for adapter in adapters:
                pair = adapter(*pair)
            if not units:
                return pair
            return [keras.ops.cast(each, "float32") * units[1] + units[0] for each in pair]

        self._adapt = adapt
        # Callbacks such as EarlyStopping read here whether higher is better.
        if direction := getattr(metric, "_direction", None):
            self._direction = direction

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self._metric.update_state(*self._adapt(y_true, y_pred), sample_weight=sample_weight)

    def result(self) -> Any:
        return self._metric.result()

    def reset_state(self) -> None:
        self._metric.reset_state()


class MeanLoss(keras.metrics.Mean):
    """Tracks one output's loss by rows. Keras's tracker may count a short batch as a full one."""

    NAME = "loss_by_rows"

    def __init__(self, loss: Callable[..., Any]) -> None:
        super().__init__(name=self.NAME)
        takes_weights = isinstance(loss, keras.losses.Loss)

        # As an attribute, a loss that is a layer would bring its variables, which Keras resets.
        def of_batch(true: Any, given: Any, weights: Any) -> Any:
            if takes_weights:
                return loss(true, given, weights)
            values = loss(*(ops.cast(each, self.dtype) for each in (true, given)))
            values = ops.mean(values, axis=tuple(range(1, len(values.shape))))
            return ops.mean(values if weights is None else values * ops.cast(weights, self.dtype))

        self._of_batch = of_batch

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        loss = self._of_batch(y_true, y_pred, sample_weight)
        super().update_state(loss, sample_weight=ops.shape(y_pred)[0])


def as_columns(true: Any, given: Any) -> Any:
    # Keras would take a batch of flat outputs for one row, and weigh every batch alike.
    return true[:, None], given[:, None]


def with_sigmoid(true: Any, given: Any) -> Any:
    return true, keras.ops.sigmoid(keras.ops.cast(given, "float32"))


def with_softmax(true: Any, given: Any) -> Any:
    return true, keras.ops.softmax(keras.ops.cast(given, "float32"))


def as_class_numbers(true: Any, given: Any) -> Any:
    return keras.ops.argmax(true, axis=-1), given


def as_one_hot(true: Any, given: Any) -> Any:
    return keras.ops.one_hot(true, keras.ops.shape(given)[-1]), given


def of_positive_class(true: Any, given: Any) -> Any:
    return keras.ops.cast(true, "float32"), given[:, 1]


def as_quantities(true: Any, given: Any) -> Any:
    # Keras 2 did so for a metric such as MAE. The report says that it means nothing.
    return keras.ops.cast(true, "float32")[:, None], given


def adapters_for(
    metric: metrics.Metric, output: Output, target: Target, one_hot: bool
) -> list[Adapter]:
    """Returns the steps for one of Keras's own metrics. `one_hot` is the form of the labels."""
    steps: list[Adapter] = [as_columns] if output.shape == () else []
    if isinstance(target, Quantities):
        return steps
    config = metric.get_config()
    takes_logits = config.get("from_logits") or config.get("threshold") == 0
    if output.meaning == "logits" and not (takes_logits or isinstance(metric, _HINGES)):
        alone = output.units == 1 or isinstance(target, Labels)
        steps.append(with_sigmoid if alone else with_softmax)
    if isinstance(target, Labels):
        if isinstance(metric, _TAKE_NUMBERS):
            raise InputError(f"{type(metric).__name__} needs one class a row. Use pr_auc.")
        return steps
    numbered: list[Adapter] = [as_class_numbers] if one_hot else []
    if output.units == 1:
        if isinstance(metric, _TAKE_NUMBERS + _TAKE_ONE_HOT):
            raise InputError(f"{type(metric).__name__} needs one output a class. Use accuracy.")
    elif isinstance(metric, _TAKE_NUMBERS):
        steps += numbered
    elif isinstance(metric, _TAKE_YES_OR_NO) and target.kind == "binary":
        steps += [*numbered, of_positive_class]
    elif not one_hot:
        steps.append(as_one_hot if isinstance(metric, _TAKE_A_LABEL_AN_OUTPUT) else as_quantities)
    return steps


_LOSS_ROWS = 4096
"""A loss over pairs of rows needs the square of this in memory."""


def whole_metrics(
    metrics: dict[str, keras.metrics.Metric], labels: Array, outputs: Array
) -> dict[str, Any]:
    """Scores all rows. `metrics` are by the names that they have in Keras's logs."""
    scores: dict[str, Any] = {}
    for name, metric in metrics.items():
        metric.reset_state()
        metric.update_state(ops.convert_to_tensor(labels), ops.convert_to_tensor(outputs))
        result = metric.result()
        scores |= result if isinstance(result, dict) else {name: result}
    return scores


def whole_loss(loss: Callable[[Any, Any], Any], labels: Array, outputs: Array) -> float:
    """Takes the rows in parts whose size no cell can change."""
    parts = np.array_split(np.arange(len(labels)), -(-len(labels) // _LOSS_ROWS))
    floatx = keras.config.floatx()
    values = [
        float(ops.mean(loss(*(ops.cast(each[rows], floatx) for each in (labels, outputs)))))
        for rows in parts
    ]
    return float(np.average(values, weights=list(map(len, parts))))


def exact_aucs(names: list[str], true: Array, probabilities: Array) -> dict[str, float]:
    """Returns the positive class's areas or, with more classes or labels, the mean of theirs.

    `true` holds each row's class, or its flag for each label. A class or label that all these rows
    have, or none, has no area.
    """
    if true.ndim == 1:
        positives = np.array([1]) if probabilities.shape[1] == 2 else np.unique(true)
        columns = ((true == place, probabilities[:, place]) for place in positives)
    else:
        columns = (pair for pair in zip(true.T.astype(bool), probabilities.T, strict=True))
    areas = [_areas(flags, scores) for flags, scores in columns if 0 < flags.sum() < len(flags)]
    if not areas or not np.isfinite(probabilities).all():
        return dict.fromkeys(names, math.nan)
    return {name: float(np.mean([each[name] for each in areas])) for name in names}


def _areas(flags: Array, scores: Array) -> dict[str, float]:
    """Returns scikit-learn's `roc_auc_score` and `average_precision_score`.

    Its checks of the arguments would take longer than a small model's epoch, for every label.
    """
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(flags[order])[ends]
    misses = ends + 1 - hits
    gained = np.diff(hits, prepend=0)
    return {
        "auc": np.diff(misses, prepend=0) @ (hits - gained / 2) / hits[-1] / misses[-1],
        "pr_auc": gained @ (hits / (ends + 1)) / hits[-1],
    }
