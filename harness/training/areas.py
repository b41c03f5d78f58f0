"""Exact areas under the ROC and precision-recall curves."""

import math

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from harness.data.dataset import Array

_AREAS = {"auc": roc_auc_score, "pr_auc": average_precision_score}


def exact_areas(names: list[str], classes: Array, probabilities: Array) -> dict[str, float]:
    """Of the positive class; with more classes, the mean of each one against the rest."""
    present = np.unique(classes)
    if len(present) < 2 or not np.isfinite(probabilities).all():
        return dict.fromkeys(names, math.nan)
    positives = [1] if probabilities.shape[1] == 2 else present
    return {
        name: float(np.mean([_AREAS[name](classes == c, probabilities[:, c]) for c in positives]))
        for name in names
    }
