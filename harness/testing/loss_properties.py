"""What is true of any sound loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from harness.testing.computing import FLOAT32_STEP, one_place, slopes
from harness.testing.examples import MOST_IN_A_SENTENCE, Batch, show
from harness.testing.formulas import Floats
from harness.testing.layout import Layout
from harness.testing.measured_loss import MeasuredLoss

_STEP = 2**-8
_SLOPE_TOLERANCE = 0.02
_MANY_ROWS = 512
_MANY_NUMBERS = 2**18
_LEVEL = 0.2
"""Twice the rows change a sum by 0.5 of the larger value, and the root of a sum by 0.29."""
_DOUBTS = (0.3, 0.1, 0.01, 0.001, 0.0001)
"""A nearly perfect prediction leaves this much probability to the wrong classes."""
_HOPES = (0.01, 0.0001)
"""A very wrong prediction leaves this much probability to the right class."""


@dataclass(frozen=True)
class LossProperties:
    """Each property says what is wrong on a batch, or None."""

    of: MeasuredLoss
    layout: Layout
    probes: list[Batch]
    """There is one for each number of outputs that is tried."""

    def finite(self, batch: Batch) -> str | None:
        if math.isfinite(value := self.of.value(batch)):
            return None
        hint = " If it needs other numbers, pass values=(low, high)."
        return f"the loss is {value}.{hint if self.layout.kind == 'regression' else ''}"

    def finite_at_extremes(self, batch: Batch) -> str | None:
        remedy = (
            "Use a stable form of exp and log." if self.layout.from_logits else "Clip before a log."
        )
        if complaint := self.finite(batch):
            return f"{complaint} {remedy}"
        gradient = self.of.gradient(batch)
        if not np.isfinite(gradient).all():
            return f"the gradient is {show(gradient, MOST_IN_A_SENTENCE)}."
        return self.finite_at_truth(batch)

    def finite_at_truth(self, batch: Batch) -> str | None:
        """One NaN gradient, from one exact prediction, ruins every weight."""
        exact = self.layout.perfect(batch)
        complaint = self.of.not_finite(exact)
        return complaint and (
            f"for the exact predictions {show(exact.y_pred, MOST_IN_A_SENTENCE)} {complaint} "
            "Add a small number under a root, or before a log or a division."
        )

    def pairs_rows(self, batch: Batch) -> str | None:
        """An n-by-n broadcast meets every label with every prediction, whatever their order."""
        right = self.layout.perfect(batch.rows([0, -1]), doubt=0.1)
        crossed = right.predicting(right.y_pred[::-1])
        if not math.isclose(self.of.value(right), self.of.value(crossed), rel_tol=8 * FLOAT32_STEP):
            return None
        alone = [sum(self.of.value(each.rows([i])) for i in (0, 1)) for each in (right, crossed)]
        if math.isclose(*alone, rel_tol=0.01, abs_tol=self.of.tolerance):
            return None
        return (
            f"right answers for the first and last rows cost {self.of.value(right):.6g}, and the "
            "same when they change places. Is (n,) broadcast against (n, 1), to n by n?"
        )

    def flat_or_column(self, batch: Batch) -> str | None:
        layout = replace(self.layout, shape=batch.y_pred.shape[1:])
        if layout.other_label_shape is None:
            return None
        if layout.positions and layout.label_shape in (None, layout.usual_label_shape):
            # A broadcast along steps fits only some batch sizes, so training would soon raise.
            batch = self.probes[0]
        usual, other = (
            replace(batch, y_true=batch.y_true.reshape(len(batch), *shape))
            for shape in (layout.usual_label_shape, layout.other_label_shape)
        )
        # To refuse a shape is safe. The fault is to take it and be wrong.
        if not (self.of.takes(usual) and self.of.takes(other)) or self._is_aligned(other):
            return None
        how = f"with labels of shape {other.y_true.shape}: an n-by-n broadcast"
        return self.of.differs(usual, other, how)

    def _is_aligned(self, batch: Batch) -> bool:
        """Tells whether the predictions' last axis of 1 is dropped to match, as Keras does."""
        if not self.layout.positions or batch.y_pred.shape[-1] != 1:
            return False
        aligned = batch.predicting(batch.y_pred[..., 0])
        return self.of.takes(aligned) and not self.of.differs(batch, aligned, "")

    def order(self, batch: Batch) -> str | None:
        moved = batch.rows(np.roll(np.arange(len(batch)), 1))
        return self.of.differs(batch, moved, "with the last row first")

    def batch_size(self, batch: Batch) -> str | None:
        """A loss that pools its batch, as Dice's does, may change too, but it levels off."""
        how = "with each row twice. It should be a mean, not a sum"
        complaint = self.of.differs(batch, batch.repeated(2), how)
        return None if complaint and all(map(self._levels_off, self.probes)) else complaint

    def _levels_off(self, batch: Batch) -> bool:
        times = math.ceil(min(_MANY_ROWS / len(batch), _MANY_NUMBERS / batch.y_pred.size))
        many, more = (self.of.value(batch.repeated(factor * times)) for factor in (1, 2))
        return abs(more - many) < _LEVEL * max(abs(many), abs(more))

    def non_negative(self, batch: Batch) -> str | None:
        """A loss that is not 0 at the truth, such as cosine similarity, has its own floor."""
        value = self.of.value(batch)
        if self.of.below(value, 0) and self.of.close(self.of.value(self.layout.perfect(batch)), 0):
            return f"the loss is {value:.6g}, and 0 for the right answers."
        return None

    def least_at_truth(self, batch: Batch) -> str | None:
        """For classes, only the order of the scores counts: smoothing moves the exact minimum."""
        better = batch.predicting(self._favouring_truth(batch))
        rivals = [batch]
        if self.layout.kind == "regression":
            # A minimum that is slightly off shows only near the truth.
            rivals += [batch.predicting(batch.truth + (batch.y_pred - batch.truth) / 20)]
        for rival in rivals:
            if self.of.below(value := self.of.value(rival), other := self.of.value(better)):
                return (
                    f"the loss is {value:.6g} for {show(rival.y_pred)}, "
                    f"but {other:.6g} for the better {show(better.y_pred)}."
                )
        return None

    def _favouring_truth(self, batch: Batch) -> Floats:
        given = batch.y_pred
        if self.layout.kind == "regression":
            return batch.truth
        if self.layout.kind == "binary":
            mirror = -given if self.layout.from_logits else 1 - given
            return np.where(batch.truth == 1, np.maximum(given, mirror), np.minimum(given, mirror))
        true, top = (each.argmax(axis=-1, keepdims=True) for each in (batch.truth, given))
        swapped = given.copy()
        np.put_along_axis(swapped, true, np.take_along_axis(given, top, -1), -1)
        np.put_along_axis(swapped, top, np.take_along_axis(given, true, -1), -1)
        return swapped

    def reaches_zero(self, batch: Batch) -> str | None:
        """A smoothed loss rises again towards certainty. One that is squashed twice levels off."""
        certain = self.of.value(self.layout.perfect(batch))
        near = [self.of.value(self.layout.perfect(batch, doubt)) for doubt in _DOUBTS]
        if not certain > near[0] / 4 > 0 or self.of.below(min(near), certain):
            return None
        # Squashing caps the cost of wrong answers too. A constant term, as in Poisson's, does not.
        bad, worse = (self.of.value(self.layout.perfect(batch, 1 - right)) for right in _HOPES)
        if worse - bad > certain:
            return None
        return (
            f"certain, right answers to these labels still cost {certain:.6g}, and none cost "
            "less. Is a softmax or sigmoid applied twice, or should from_logits be set?"
            + (" Or is the wrong axis reduced?" if self.layout.positions else "")
        )

    def gradient(self, batch: Batch) -> str | None:
        """Near a kink, as in MAE, the true gradient lies between the two one-sided slopes."""
        # Off the round numbers, where ties leave a gradient undefined.
        offsets = np.linspace(0.0011, 0.0017, batch.y_pred.size).reshape(batch.y_pred.shape)
        batch = batch.predicting(batch.y_pred + _STEP + offsets)
        noise = 8 * FLOAT32_STEP * (1 + abs(self.of.value(batch)))

        gradient = self.of.gradient(batch)

        def fits(direction: Floats, step: float) -> bool:
            low, high = sorted(slopes(self.of.value, batch, direction, step))
            parts = gradient * direction
            margin = noise / step + _SLOPE_TOLERANCE * max(-low, high, np.abs(parts).sum())
            return bool(low - margin <= parts.sum() <= high + margin)

        for name, direction in self._directions(batch):
            # Beside a singularity, only a shorter step follows the curve.
            if not fits(direction, _STEP) and not fits(direction, _STEP / 8):
                slope = sum(slopes(self.of.value, batch, direction, _STEP)) / 2
                return (
                    f"just above {name} the gradient is {np.sum(gradient * direction):.4g}, and "
                    f"finite differences give {slope:.4g}. Is the gradient stopped?"
                )
        return None

    def _directions(self, batch: Batch) -> Iterator[tuple[str, Floats]]:
        """One number among thousands moves the loss by less than rounding, so many move at once."""
        if self.layout.is_small:
            for column in range(batch.y_pred.shape[1]):
                yield f"y_pred[0][{column}]", one_place(batch.y_pred, (0, column))
            return
        low = batch.truth > (batch.y_pred if self.layout.kind == "regression" else 0)
        yield "the predictions that should rise, taken together,", np.where(low, 1.0, 0.0)
        yield "the predictions that should fall, taken together,", np.where(low, 0.0, 1.0)

    def has_slope(self, wrong: list[Batch]) -> str | None:
        """A staircase has the gradient of its finite differences, and trains nothing."""
        moved = np.concatenate([batch.truth[self.of.gradient(batch) != 0] for batch in wrong])
        if not moved.size:
            return "the gradient is 0 for these wrong answers. Is there a round, argmax or cast?"
        if self.layout.kind == "binary" and moved.min() == moved.max():
            return (
                f"the gradient is 0 wherever the label is {1 - moved[0]:.0f}, so always answering "
                f"{moved[0]:.0f} is best. Is the term for those labels missing?"
            )
        return None
