"""What is true of a sound loss on the steps of a sequence or the pixels of an image."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from harness.testing.examples import Batch, show
from harness.testing.layout import Layout
from harness.testing.measured_loss import MeasuredLoss

_ROUNDING = 1e-5
"""The same float32 numbers, summed in another order, differ by less than this share."""


@dataclass(frozen=True)
class PositionProperties:
    """Each property says what is wrong on the layout's typical batch, or None."""

    of: MeasuredLoss
    layout: Layout

    def _same(self, batch: Batch, changed: Batch) -> bool:
        return math.isclose(self.of.value(batch), self.of.value(changed), rel_tol=_ROUNDING)

    def paired(self, batch: Batch) -> str | None:
        """A broadcast along an axis meets every label with every prediction, in any order."""
        right = self.layout.perfect(batch, doubt=0.1)
        for axis in range(1, batch.y_pred.ndim - 1):
            moved = right.predicting(np.roll(right.y_pred, 1, axis))
            if not np.array_equal(moved.y_pred, right.y_pred) and self._same(right, moved):
                return (
                    f"right answers cost {self.of.value(right):.6g}, and the same when they are "
                    f"moved by one place along axis {axis}. Is that axis broadcast, or reduced "
                    "before labels and predictions meet?"
                )
        return None

    def class_axis(self, batch: Batch) -> str | None:
        """A softmax is blind to a shift of all the scores along its own axis, and to no other."""
        layout = self.layout
        classes = layout.lowered(batch, np.linspace(0.5, 3, layout.width))
        amounts = np.random.default_rng(0).uniform(0.5, 3, (*batch.y_pred.shape[:-1], 1))
        if self._same(batch, classes) and not self._same(batch, layout.lowered(batch, amounts)):
            return (
                f"the loss stays {self.of.value(batch):.6g} when some classes' scores are lowered "
                "everywhere. Is the softmax or the normalisation over another axis than the last?"
            )
        return None

    def stripes(self, batch: Batch) -> Batch:
        """Returns masks whose last two axes of positions differ in length and in content."""
        true = batch.y_true.reshape(len(batch), math.prod(self.layout.positions), -1)
        true = np.take_along_axis(true, true[..., :1].argsort(axis=1), axis=1)
        striped = replace(batch, y_true=true.reshape(batch.y_true.shape))
        height, width = self.layout.positions[-2:]
        axis = batch.y_pred.ndim - 2
        narrow = Batch(*(np.delete(each, -1, axis) for each in (striped.y_true, striped.y_pred)))
        return narrow if height == width > 1 and self.of.takes(narrow) else striped

    def height_and_width(self, batch: Batch) -> str | None:
        first = batch.y_pred.ndim - 3
        turned = Batch(*(each.swapaxes(first, first + 1) for each in (batch.y_true, batch.y_pred)))
        if not self.of.takes(turned) or not math.isfinite(self.of.value(batch)):
            return None
        complaint = self.of.differs(batch, turned, f"with axes {first} and {first + 1} exchanged")
        return complaint and f"{complaint} Does a sum or a mean run over just one of them?"

    def _tails(self, batch: Batch) -> NDArray[np.bool_]:
        """Marks the end of each row but the last. Where a row is one position, it marks row 0."""
        size, rows = math.prod(self.layout.positions), np.arange(len(batch))
        lengths = np.maximum(size * (rows + 1) // len(batch), 1) if size > 1 else rows
        return (np.arange(size) >= lengths[:, None]).reshape(batch.y_pred.shape[:-1])

    def padded(self, batch: Batch) -> Batch:
        return self.layout.padded(batch, self._tails(batch))

    def ignores_padding(self, padded: Batch) -> str | None:
        if complaint := self.of.not_finite(padded):
            return f"{complaint} Replace the padding before it is computed with."
        other = self.layout.lowered(padded, np.linspace(3, 0.5, self.layout.width)).y_pred
        changed = np.where(self._tails(padded)[..., None], other, padded.y_pred)
        how = f"with other predictions where the label is {show(self.layout.padding or 0)}"
        return self.of.differs(padded, padded.predicting(changed), how)

    def empty_masks(self, batch: Batch) -> list[Batch]:
        """Returns rows that hold only padding, or else only background.

        Predictions that the loss cannot bear on any labels are left to the other properties.
        """
        layout, row = self.layout, batch.rows([0])
        if layout.padding is not None:
            pairs = [(batch, layout.padded(row, np.ones(row.y_pred.shape[:-1], bool)))]
        else:
            empty = replace(row, y_true=layout.row("empty", "mixed", 0)[0][None])
            pairs = [(batch, empty), (layout.perfect(batch), layout.perfect(empty))]
        return [emptied for mixed, emptied in pairs if self._bears(mixed)]

    def _bears(self, batch: Batch) -> bool:
        try:
            return not self.of.not_finite(batch)
        except Exception:
            return False

    def finite_when_empty(self, empty: Batch) -> str | None:
        complaint = self.of.not_finite(empty)
        return complaint and f"{complaint} Is there a division by a sum that can be 0?"
