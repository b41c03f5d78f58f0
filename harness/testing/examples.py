"""The inputs of a loss and of an optimizer."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from harness.testing.formulas import Floats, one_hot

Kind = Literal["regression", "binary", "categorical", "sparse"]

MOST_IN_A_SENTENCE = 24


def show(values: ArrayLike, most: int = 200) -> str:
    """Spells the example on one line, in a form that can be pasted into Python.

    Of more than `most` numbers it gives the shape and the range of values.
    """
    array = np.asarray(values)
    if array.size > most:
        found = np.unique(array)
        held = show(found) if len(found) <= 5 else f"{show(found[0])} to {show(found[-1])}"
        return f"<shape {array.shape}, with the values {held}>"
    return f"[{', '.join(map(show, array))}]" if array.ndim else f"{float(array):.6g}"


@dataclass(frozen=True, repr=False, eq=False)
class Batch:
    """Holds labels and predictions, one row an example."""

    y_true: Floats
    y_pred: Floats
    sample_weight: Floats | None = None

    def __len__(self) -> int:
        return len(self.y_true)

    def __repr__(self) -> str:
        given = {name: values for name, values in vars(self).items() if values is not None}
        return "\n".join(f"{name} = {show(values)}" for name, values in given.items())

    def rows(self, positions: ArrayLike) -> "Batch":
        index = np.asarray(positions)
        weights = None if self.sample_weight is None else self.sample_weight[index]
        return Batch(self.y_true[index], self.y_pred[index], weights)

    def repeated(self, times: int) -> "Batch":
        return self.rows(np.tile(np.arange(len(self)), times))

    def predicting(self, y_pred: Floats) -> Self:
        return replace(self, y_pred=y_pred)

    @property
    def truth(self) -> Floats:
        """Returns the labels in the predictions' shape."""
        sparse = self.y_true.size < self.y_pred.size
        true = one_hot(self.y_true, self.y_pred.shape[-1]) if sparse else self.y_true
        return true.reshape(self.y_pred.shape)


@dataclass(frozen=True, repr=False, eq=False)
class Descent:
    """Holds some first weights, and their gradients: one row a step."""

    weights: Floats
    gradients: Floats

    def __repr__(self) -> str:
        return f"weights = {show(self.weights)}\ngradients = {show(self.gradients)}"


def labels_of(kind: Kind, classes: ArrayLike, outputs: int) -> Floats:
    """Returns the classes as a categorical or a sparse loss takes them."""
    return np.asarray(classes, np.float64) if kind == "sparse" else one_hot(classes, outputs)
