"""What results keep of a trained model's answers."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from harness.data.dataset import Array, Split
from harness.data.samples import binned, edges_of, keeps_samples
from harness.plan import Plan
from harness.results import Predictions

_SAMPLED_PREDICTIONS = 200
_SAMPLED_IMAGES = 12
_MOST_CLASSES_IN_CONFUSION = 50


def shortest(value: Any) -> float:
    """A float32 at its shortest spelling, so that 9 right of 10 is 0.9 and meets a bound of 0.9."""
    return float(str(np.float32(value)))


def predictions_of(plan: Plan, split: Split, answer: Callable[[Array], Array]) -> Predictions:
    """`answer` takes rows, and gives a probability a class, or values in the target's units."""
    classes = len(plan.dataset.classes)
    part: Literal["validation", "test"] = "validation" if split.test is None else "test"
    rows = split.validation if split.test is None else split.test
    answers = answer(rows)
    true = plan.dataset.target[rows].reshape(len(rows), -1)[:, 0]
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
