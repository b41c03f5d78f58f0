"""What is true of any sound loss. Each method says what is wrong on a batch, or None."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.testing.computing import FLOAT32_STEP, gradient_of, slopes, value_of
from harness.testing.examples import Batch, Kind, show
from harness.testing.formulas import EPSILON, Floats

_STEP = 2**-8
_SLOPE_TOLERANCE = 0.02
_MANY_ROWS = 512
_LEVEL = 0.2
"""Twice the rows change a sum by 0.5 of the larger value, and the root of a sum by 0.29."""
_DOUBTS = (0.3, 0.1, 0.01, 0.001, 0.0001)
"""How much probability a nearly perfect prediction leaves to the wrong classes."""


@dataclass
class LossProperties:
    loss: Any
    kind: Kind
    from_logits: bool
    reference: Callable[..., Any] | None
    tolerance: float
    unit: float = 1
    """The size of a typical loss, where that is below 1."""
    _values: dict[Any, float] = field(default_factory=dict)

    def value(self, batch: Batch) -> float:
        key = (batch.y_true.shape, batch.y_true.tobytes(), batch.y_pred.tobytes())
        if key not in self._values:
            self._values[key] = value_of(self.loss, batch)
        return self._values[key]

    def expected(self, batch: Batch) -> float:
        assert self.reference
        return float(np.mean(self.reference(batch.y_true.copy(), batch.y_pred.copy())))

    def _close(self, one: float, other: float) -> bool:
        return math.isclose(
            one, other, rel_tol=self.tolerance, abs_tol=self.unit * self.tolerance / 10
        )

    def _below(self, one: float, other: float) -> bool:
        return one < other and not self._close(one, other)

    def _differs(self, batch: Batch, changed: Batch, how: str) -> str | None:
        before, after = self.value(batch), self.value(changed)
        if self._close(before, after):
            return None
        return f"the loss is {before:.6g}, but {after:.6g} {how}."

    def perfect(self, batch: Batch, doubt: float = 0) -> Batch:
        """Returns the batch with the right answers."""
        if self.kind == "regression":
            return batch.predicting(batch.truth)
        wrong = 1 if self.kind == "binary" else batch.y_pred.shape[1] - 1
        doubt = max(doubt, EPSILON) if self.from_logits else doubt
        chances = np.where(batch.truth == 1, 1 - doubt, doubt / wrong)
        if not self.from_logits:
            return batch.predicting(chances)
        return batch.predicting(np.log(chances / (1 - chances if self.kind == "binary" else 1)))

    def finite(self, batch: Batch) -> str | None:
        if math.isfinite(value := self.value(batch)):
            return None
        hint = " If it needs other numbers, pass values=(low, high)."
        return f"the loss is {value}.{hint if self.kind == 'regression' else ''}"

    def finite_at_extremes(self, batch: Batch) -> str | None:
        remedy = "Use a stable form of exp and log." if self.from_logits else "Clip before a log."
        if complaint := self.finite(batch):
            return f"{complaint} {remedy}"
        gradient = gradient_of(self.loss, batch)
        if not np.isfinite(gradient).all():
            return f"the gradient is {show(gradient)}."
        return self.finite_at_truth(batch)

    def finite_at_truth(self, batch: Batch) -> str | None:
        """One NaN gradient, from one exact prediction, ruins every weight."""
        exact = self.perfect(batch)
        value, gradient = self.value(exact), gradient_of(self.loss, exact)
        if math.isfinite(value) and np.isfinite(gradient).all():
            return None
        return (
            f"for the exact predictions {show(exact.y_pred)} the loss is {value:.6g} and its "
            f"gradient is {show(gradient)}. Add a small number under a root, or before a log or "
            "a division."
        )

    def pairs_rows(self, batch: Batch) -> str | None:
        """An n-by-n broadcast meets every label with every prediction, whatever their order."""
        right = self.perfect(batch.rows([0, -1]), doubt=0.1)
        crossed = right.predicting(right.y_pred[::-1])
        if not math.isclose(self.value(right), self.value(crossed), rel_tol=8 * FLOAT32_STEP):
            return None
        alone = [sum(self.value(each.rows([i])) for i in (0, 1)) for each in (right, crossed)]
        if math.isclose(*alone, rel_tol=0.01, abs_tol=self.tolerance):
            return None
        return (
            f"right answers for the first and last rows cost {self.value(right):.6g}, and the "
            "same when they change places. Is (n,) broadcast against (n, 1), to n by n?"
        )

    def flat_or_column(self, batch: Batch) -> str | None:
        if batch.y_true.size != len(batch):
            return None
        shape = (len(batch), 1) if batch.y_true.ndim == 1 else (len(batch),)
        other = replace(batch, y_true=batch.y_true.reshape(shape))
        try:
            self.value(other)
        except Exception:
            # To refuse a shape is safe. The fault is to take it and be wrong.
            return None
        return self._differs(batch, other, f"with labels of shape {shape}: an n-by-n broadcast")

    def order(self, batch: Batch) -> str | None:
        moved = batch.rows(np.roll(np.arange(len(batch)), 1))
        return self._differs(batch, moved, "with the last row first")

    def batch_size(self, typical: list[Batch], batch: Batch) -> str | None:
        """A loss that pools its batch, as Dice's does, may change too, but it levels off."""
        how = "with each row twice. It should be a mean, not a sum"
        complaint = self._differs(batch, batch.repeated(2), how)
        return None if complaint and all(map(self._levels_off, typical)) else complaint

    def _levels_off(self, batch: Batch) -> bool:
        times = math.ceil(_MANY_ROWS / len(batch))
        many, more = (self.value(batch.repeated(factor * times)) for factor in (1, 2))
        return abs(more - many) < _LEVEL * max(abs(many), abs(more))

    def matches_reference(self, batch: Batch) -> str | None:
        value, expected = self.value(batch), self.expected(batch)
        if self._close(value, expected):
            return None
        return f"the loss is {value:.6g}, and the reference gives {expected:.6g}."

    def non_negative(self, batch: Batch) -> str | None:
        """A loss that is not 0 at the truth, such as cosine similarity, has its own floor."""
        value = self.value(batch)
        if self._below(value, 0) and self._close(self.value(self.perfect(batch)), 0):
            return f"the loss is {value:.6g}, and 0 for the right answers."
        return None

    def least_at_truth(self, batch: Batch) -> str | None:
        """For classes, only the order of the scores counts: smoothing moves the exact minimum."""
        better = batch.predicting(self._favouring_truth(batch))
        rivals = [batch]
        if self.kind == "regression":
            # A minimum that is slightly off shows only near the truth.
            rivals += [batch.predicting(batch.truth + (batch.y_pred - batch.truth) / 20)]
        for rival in rivals:
            if self._below(value := self.value(rival), other := self.value(better)):
                return (
                    f"the loss is {value:.6g} for {show(rival.y_pred)}, "
                    f"but {other:.6g} for the better {show(better.y_pred)}."
                )
        return None

    def _favouring_truth(self, batch: Batch) -> Floats:
        given = batch.y_pred
        if self.kind == "regression":
            return batch.truth
        if self.kind == "binary":
            mirror = -given if self.from_logits else 1 - given
            return np.where(batch.truth == 1, np.maximum(given, mirror), np.minimum(given, mirror))
        rows, true, top = np.arange(len(batch)), batch.truth.argmax(axis=1), given.argmax(axis=1)
        swapped = given.copy()
        swapped[rows, true], swapped[rows, top] = given[rows, top], given[rows, true]
        return swapped

    def reaches_zero(self, batch: Batch) -> str | None:
        """A smoothed loss rises again towards certainty. One that is squashed twice levels off."""
        certain = self.value(self.perfect(batch))
        near = [self.value(self.perfect(batch, doubt)) for doubt in _DOUBTS]
        if certain > near[0] / 4 > 0 and not self._below(min(near), certain):
            return (
                f"certain, right answers to these labels still cost {certain:.6g}, and none cost "
                "less. Is a softmax or sigmoid applied twice, or should from_logits be set?"
            )
        return None

    def gradient(self, batch: Batch) -> str | None:
        """Near a kink, as in MAE, the true gradient lies between the two one-sided slopes."""
        # Off the round numbers, where ties leave a gradient undefined.
        offsets = np.linspace(0.0011, 0.0017, batch.y_pred.size).reshape(batch.y_pred.shape)
        batch = batch.predicting(batch.y_pred + _STEP + offsets)
        noise = 8 * FLOAT32_STEP * (1 + abs(self.value(batch)))

        def fits(found: float, column: int, step: float) -> bool:
            low, high = sorted(slopes(self.value, batch, (0, column), step))
            margin = noise / step + _SLOPE_TOLERANCE * max(abs(low), abs(high))
            return bool(low - margin <= found <= high + margin)

        for column, found in enumerate(gradient_of(self.loss, batch)[0]):
            # Beside a singularity, only a shorter step follows the curve.
            if not fits(found, column, _STEP) and not fits(found, column, _STEP / 8):
                slope = sum(slopes(self.value, batch, (0, column), _STEP)) / 2
                return (
                    f"just above y_pred[0][{column}] the gradient is {found:.4g}, and finite "
                    f"differences give {slope:.4g}. Is the gradient stopped?"
                )
        return None

    def has_slope(self, wrong: list[Batch]) -> str | None:
        """A staircase has the gradient of its finite differences, and trains nothing."""
        if any(gradient_of(self.loss, batch).any() for batch in wrong):
            return None
        return "the gradient is 0 for these wrong answers. Is there a round, argmax or cast?"
