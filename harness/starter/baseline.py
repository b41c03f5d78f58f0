"""What `init` measures without Keras, so that its criterion asks for a fair score."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import average_precision_score

from harness.data.dataset import Array, Dataset, Split
from harness.data.findings.least_squares import flat_features
from harness.data.findings.repeating import repeated_answer
from harness.data.targets import Classes, Labels, Target

_MOST_ROWS = 20_000
_MOST_VALUES = 10_000_000
_MOST_LABELS = 50


@dataclass(frozen=True)
class Baseline:
    metric: str
    score: float
    """A linear model's mean validation score over the splits."""
    deviation: float
    guessing: float
    """The score of a model that ignores its inputs."""
    repeating: float | None = None
    """In a forecast, the score of repeating the last value."""
    leeway: int = 1
    """Multiplies the bound's slack. A network on text passes its best epoch, and falls back."""

    @property
    def bound(self) -> float:
        """Falls short of the linear model by what the draw of a split alone can move it."""
        if self.repeating is not None:
            # A forecast has to beat the last value and the mean, and not just to match them.
            if self.metric == "mae":
                return float(f"{0.99 * min(self.repeating, self.guessing):.3g}")
            return min(1, math.floor(max(self.repeating, self.guessing) * 1000 + 1) / 1000)
        if self.metric == "mae":
            slack = self.leeway * np.clip(self.deviation / 2, 0.02 * self.score, 0.1 * self.score)
            # A network cannot match the exact fit to data that has no noise.
            bound = max(self.score + slack, 0.02 * self.guessing)
            if self.score > 0.9 * self.guessing:
                bound = 0.9 * self.guessing
            return float(f"{bound:.3g}")
        reached = self.score - self.leeway * np.clip(self.deviation / 2, 0.005, 0.02)
        # Where a linear model finds nothing, matching it would show nothing.
        return math.floor(max(reached, self.guessing + 0.1 * (1 - self.guessing)) * 1000) / 1000


def measure_baseline(dataset: Dataset, name: str, splits: Sequence[Split]) -> Baseline:
    target = dataset.targets[name]
    repeated = repeated_answer(dataset, name, splits[0].validation)
    lopsided = isinstance(target, Labels) or (target.is_imbalanced and repeated is None)
    metric = "pr_auc" if lopsided else "accuracy" if target.classes else "mae"
    most = int(np.clip(_MOST_VALUES // dataset.inputs[0][0].size, 200, _MOST_ROWS))
    scores = []
    for split in splits[: 1 if len(splits[0].train) > most / 2 else None]:
        generator = np.random.default_rng(split.seed)
        parts = [generator.permutation(rows)[:most] for rows in (split.train, split.validation)]
        x, new_x = (_features(dataset, split, rows) for rows in parts)
        y, new_y = (target.values[rows] for rows in parts)
        scores.append(_scores(target, metric, x, y, new_x, new_y))
    linear, guessing = np.array(scores, float).T
    figures = float(linear.mean()), float(linear.std()), float(guessing.mean())
    repeating = repeated.scores[f"val_{metric}"] if repeated else None
    return Baseline(metric, *figures, repeating, leeway=2 if dataset.texts else 1)


def _features(dataset: Dataset, split: Split, rows: Array) -> Any:
    if not dataset.texts:
        return flat_features(dataset, split, rows)
    others = sparse.csr_array(split.input_scalings[0].apply(dataset.inputs[0][rows]))
    words = (
        sparse.csr_array((each.values, each.places, each.starts), (len(rows), each.width))
        for each in split.words(dataset, rows)
    )
    return sparse.hstack([others, *words], "csr", np.float64)


def _scores(target: Target, metric: str, x: Any, y: Array, new_x: Any, new_y: Array) -> Any:
    """Returns the scores of a linear model, and of one that ignores its inputs."""
    if isinstance(target, Classes):
        return _classify(metric, x, y, new_x, new_y, len(target.classes))
    y, new_y = y.reshape(len(y), -1), new_y.reshape(len(new_y), -1)
    if isinstance(target, Labels):
        varying = np.flatnonzero(np.ptp(new_y, axis=0)).tolist() or [0]
        labels = varying[:: -(-len(varying) // _MOST_LABELS)]
        return np.mean([_classify(metric, x, y[:, i], new_x, new_y[:, i], 2) for i in labels], 0)
    # Choosing the penalty for sparse features would take a matrix of rows by rows.
    model = Ridge() if sparse.issparse(x) else RidgeCV(np.logspace(-3, 3, 7))
    answers = model.fit(x, y).predict(new_x).reshape(new_y.shape)
    return [np.abs(given - new_y).mean() for given in (answers, y.mean(axis=0))]


def _classify(metric: str, x: Any, y: Array, new_x: Any, new_y: Array, count: int) -> list[float]:
    """Returns the scores of logistic regression, and of the classes' shares alone."""
    shares = np.tile(np.bincount(y, minlength=count) / len(y), (len(new_y), 1))
    fitted = shares.copy()
    with warnings.catch_warnings(action="ignore"):
        if len(np.unique(y)) > 1:
            # TF-IDF weights are small, so the usual penalty would hold them back.
            model = LogisticRegression(C=10 if sparse.issparse(x) else 1, max_iter=100).fit(x, y)
            fitted[:, model.classes_] = model.predict_proba(new_x)
        if metric == "accuracy":
            return [float(np.mean(given.argmax(axis=1) == new_y)) for given in (fitted, shares)]
        positives = [1] if count == 2 else np.unique(new_y).tolist()
        return [
            float(np.mean([average_precision_score(new_y == c, given[:, c]) for c in positives]))
            for given in (fitted, shares)
        ]
