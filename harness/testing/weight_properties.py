"""What is true of a loss that is given sample weights."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from harness.errors import cause
from harness.testing.examples import Batch
from harness.testing.formulas import Floats
from harness.testing.layout import Layout, Shape
from harness.testing.measured_loss import MeasuredLoss

Weights = Literal["rows", "positions"]


@dataclass(frozen=True)
class WeightProperties:
    """Each property says what is wrong on the batch that `example` returns, or None."""

    of: MeasuredLoss
    layout: Layout
    weights: Weights

    @property
    def unit(self) -> str:
        return self.weights.removesuffix("s")

    def example(self) -> Batch:
        """Returns a typical batch in which half of the weights are 1, and the others 0."""
        batch = self.layout.typical()
        shape = batch.y_pred.shape[:-1] if self.weights == "positions" else self._row_shape(batch)
        kept = np.random.default_rng(0).permutation(np.resize([0.0, 1.0], math.prod(shape)))
        return replace(batch, sample_weight=kept.reshape(shape))

    def _row_shape(self, batch: Batch) -> Shape:
        """Keras lines weights up with the last axes, so a loss for each step needs (n, 1)."""
        ranks = range(batch.y_pred.ndim if self.layout.positions else 1)
        shapes = [(len(batch), *[1] * rank) for rank in ranks]
        taken = (each for each in shapes if self.of.takes(_weighted(batch, np.ones(each))))
        return next(taken, shapes[0])

    def _elsewhere(self, batch: Batch) -> Floats:
        """Returns quite different predictions throughout."""
        by = np.linspace(3, 0.5, self.layout.width)
        return self.layout.lowered(self.layout.perfect(batch, doubt=0.1), by).y_pred

    def _changed(self, batch: Batch, where: Floats, to: Floats | None = None) -> Batch:
        mask = where.reshape(where.shape + (1,) * (batch.y_pred.ndim - where.ndim)) == 1
        other = self._elsewhere(batch) if to is None else to
        return batch.predicting(np.where(mask, other, batch.y_pred))

    def pools(self, batch: Batch) -> bool:
        """Tells whether what one part of the batch costs depends on the rest of the batch.

        If it does not, the loss is a mean over the parts, and could give each its own value.
        """
        kept, plain = _weights_of(batch), _weighted(batch, None)
        twice = plain.repeated(2)
        if self.of.takes(twice) and self.of.differs(plain, twice, ""):
            return True
        right = self.layout.perfect(batch, doubt=0.1).y_pred
        for to in (right, self._elsewhere(batch), self.layout.lowered(batch, np.array(3.0)).y_pred):
            neither, one, other, both = (
                self.of.value(self._changed(plain, where, to))
                for where in (0 * kept, kept, 1 - kept, 0 * kept + 1)
            )
            if not self.of.close(neither + both, one + other):
                return True
        return False

    def takes_weights(self, batch: Batch) -> str | None:
        kept, plain = _weights_of(batch), _weighted(batch, None)
        try:
            self.of.value(batch)
        except Exception as error:
            return (
                f"with weights of shape {kept.shape}, it raised {cause(error)}\nTo be weighted, "
                f"a loss must give one value for each {self.unit}."
            )
        how = f"with weights of shape {kept.shape} that are all 1"
        if complaint := self.of.differs(plain, _weighted(batch, 0 * kept + 1), how):
            return complaint
        cases = batch, self._changed(batch, kept), _weighted(batch, 1 - kept)
        if all(self.of.close(self.of.value(c), self.of.value(_weighted(c, None))) for c in cases):
            return f"the loss is {self.of.value(plain):.6g} with these weights and without them."
        return None

    def zero_weight(self, batch: Batch) -> str | None:
        kept = _weights_of(batch)
        for weights in (kept, 1 - kept):
            weighted = _weighted(batch, weights)
            how = f"with other predictions for the {self.weights} whose weight is 0"
            if complaint := self.of.differs(weighted, self._changed(weighted, 1 - weights), how):
                return (
                    f"{complaint} Return one value for each {self.unit}, and leave the mean over "
                    f"{self.weights} to Keras, which applies the weights first."
                )
        complaint = self.of.not_finite(_weighted(batch, 0 * kept))
        return complaint and f"when all the weights are 0, {complaint}"

    def scales(self, batch: Batch) -> str | None:
        """A loss may be divided by the number of its parts, or by the sum of their weights."""
        kept = _weights_of(batch)
        # Two copies with opposite weights make halves of equal size, whatever the loss masks.
        copies = np.concatenate([batch.y_pred, self._elsewhere(batch)])
        twice, half = batch.repeated(2).predicting(copies), np.concatenate([kept, 1 - kept])
        if not self.of.takes(_weighted(twice, half)):
            return None
        one, other, found = (
            self.of.value(_weighted(twice, weights))
            for weights in (half, 1 - half, half / 2 + 3 * (1 - half))
        )
        total = one / 2 + 3 * other
        if self.of.close(found, total) or self.of.close(found, total / 3.5):
            return None
        return (
            f"two halves of a batch cost {one:.6g} and {other:.6g} alone. With weights of 0.5 and "
            f"3 they cost {found:.6g}, and not {total:.6g} or {total / 3.5:.6g}."
        )

    def uneven(self, batch: Batch) -> Batch:
        kept = _weights_of(batch)
        return _weighted(batch, kept * (2 + np.arange(kept.size).reshape(kept.shape) % 3))


def _weighted(batch: Batch, weights: Floats | None) -> Batch:
    return replace(batch, sample_weight=weights)


def _weights_of(batch: Batch) -> Floats:
    assert batch.sample_weight is not None
    return batch.sample_weight
