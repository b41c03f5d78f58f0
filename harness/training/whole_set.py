"""Scores of all rows at once, for whatever a mean over batches would get wrong."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from harness.data.dataset import Array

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


def exact_aucs(names: list[str], classes: Array, probabilities: Array) -> dict[str, float]:
    """Returns the positive class's areas or, with more, the mean of each against the rest."""
    # Late, since it would slow every worker's start.
    from sklearn.metrics import average_precision_score, roc_auc_score

    areas = {"auc": roc_auc_score, "pr_auc": average_precision_score}
    present = np.unique(classes)
    if len(present) < 2 or not np.isfinite(probabilities).all():
        return dict.fromkeys(names, math.nan)
    positives = [1] if probabilities.shape[1] == 2 else present
    return {
        name: float(np.mean([areas[name](classes == c, probabilities[:, c]) for c in positives]))
        for name in names
    }
