"""What a linear model scores, from which a first criterion is drawn."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import average_precision_score

from harness.data.dataset import Array, Dataset, Split
from harness.data.findings.least_squares import flat_features
from harness.data.targets import Classes

_MOST_ROWS = 20_000
_MOST_VALUES = 10_000_000


@dataclass(frozen=True)
class Baseline:
    metric: str
    score: float
    """A linear model's mean validation score over the splits."""
    deviation: float
    guessing: float
    """The score of a model that ignores its inputs."""

    @property
    def bound(self) -> float:
        """Falls short of the linear model by what the draw of a split alone can move it."""
        if self.metric == "mae":
            slack = np.clip(self.deviation / 2, 0.02 * self.score, 0.1 * self.score)
            # A network cannot match the exact fit to data that has no noise.
            bound = max(self.score + slack, 0.02 * self.guessing)
            if self.score > 0.9 * self.guessing:
                bound = 0.9 * self.guessing
            return float(f"{bound:.3g}")
        reached = self.score - np.clip(self.deviation / 2, 0.005, 0.02)
        # Where a linear model finds nothing, matching it would show nothing.
        return math.floor(max(reached, self.guessing + 0.1 * (1 - self.guessing)) * 1000) / 1000


def measure_baseline(dataset: Dataset, splits: Sequence[Split]) -> Baseline:
    target, metric = dataset.only_target, "mae"
    if isinstance(target, Classes):
        metric = "pr_auc" if target.is_imbalanced else "accuracy"
    most = int(np.clip(_MOST_VALUES // dataset.inputs[0][0].size, 200, _MOST_ROWS))
    scores = []
    for split in splits[: 1 if len(splits[0].train) > most / 2 else None]:
        generator = np.random.default_rng(split.seed)
        train, validation = (
            generator.permutation(r)[:most] for r in (split.train, split.validation)
        )
        x, new_x = (flat_features(dataset, split, rows) for rows in (train, validation))
        y, new_y = target.values[train], target.values[validation]
        if isinstance(target, Classes):
            scores.append(_classify(metric, x, y, new_x, new_y, len(target.classes)))
        else:
            y, new_y = y.reshape(len(y), -1), new_y.reshape(len(new_y), -1)
            answers = RidgeCV(np.logspace(-3, 3, 7)).fit(x, y).predict(new_x).reshape(new_y.shape)
            scores.append([np.abs(given - new_y).mean() for given in (answers, y.mean(axis=0))])
    linear, guessing = np.array(scores, float).T
    return Baseline(metric, float(linear.mean()), float(linear.std()), float(guessing.mean()))


def _classify(
    metric: str, x: Array, y: Array, new_x: Array, new_y: Array, count: int
) -> list[float]:
    """Returns the scores of logistic regression, and of the classes' shares alone."""
    shares = np.tile(np.bincount(y, minlength=count) / len(y), (len(new_y), 1))
    fitted = shares.copy()
    with warnings.catch_warnings(action="ignore"):
        if len(np.unique(y)) > 1:
            model = LogisticRegression(max_iter=100).fit(x, y)
            fitted[:, model.classes_] = model.predict_proba(new_x)
        if metric == "accuracy":
            return [float(np.mean(given.argmax(axis=1) == new_y)) for given in (fitted, shares)]
        positives = [1] if count == 2 else np.unique(new_y).tolist()
        return [
            float(np.mean([average_precision_score(new_y == c, given[:, c]) for c in positives]))
            for given in (fitted, shares)
        ]
