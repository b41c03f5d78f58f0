"""A loss under test, with its values remembered and a tolerance to compare them by."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.testing.computing import gradient_of, value_of
from harness.testing.examples import MOST_IN_A_SENTENCE, Batch, show
from harness.testing.formulas import Floats


@dataclass
class MeasuredLoss:
    loss: Any
    reference: Callable[..., Any] | None
    tolerance: float
    unit: float = 1
    """This is the size of a typical loss, where that is below 1."""
    _values: dict[Any, float] = field(default_factory=dict)

    def value(self, batch: Batch) -> float:
        arrays = (array for array in vars(batch).values() if array is not None)
        key = tuple((array.shape, hashlib.sha256(array.tobytes()).digest()) for array in arrays)
        if key not in self._values:
            self._values[key] = value_of(self.loss, batch)
        return self._values[key]

    def gradient(self, batch: Batch) -> Floats:
        return gradient_of(self.loss, batch)

    def takes(self, batch: Batch) -> bool:
        try:
            self.value(batch)
        except Exception:
            return False
        return True

    def expected(self, batch: Batch) -> float:
        assert self.reference
        weights = {} if batch.sample_weight is None else {"sample_weight": batch.sample_weight}
        return float(np.mean(self.reference(batch.y_true.copy(), batch.y_pred.copy(), **weights)))

    def close(self, one: float, other: float) -> bool:
        return math.isclose(
            one, other, rel_tol=self.tolerance, abs_tol=self.unit * self.tolerance / 10
        )

    def below(self, one: float, other: float) -> bool:
        return one < other and not self.close(one, other)

    def differs(self, batch: Batch, changed: Batch, how: str) -> str | None:
        """Says how the loss changed, unless it stayed the same."""
        before, after = self.value(batch), self.value(changed)
        if self.close(before, after):
            return None
        return f"the loss is {before:.6g}, but {after:.6g} {how}."

    def not_finite(self, batch: Batch) -> str | None:
        """Gives the loss and its gradient, unless both are finite."""
        value, gradient = self.value(batch), self.gradient(batch)
        if math.isfinite(value) and np.isfinite(gradient).all():
            return None
        return f"the loss is {value:.6g} and its gradient is {show(gradient, MOST_IN_A_SENTENCE)}."

    def misses_reference(self, batch: Batch) -> str | None:
        value, expected = self.value(batch), self.expected(batch)
        if self.close(value, expected):
            return None
        return f"the loss is {value:.6g}, and the reference gives {expected:.6g}."
