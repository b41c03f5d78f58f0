"""What a loss is given: the shapes and values of its labels and predictions."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from harness.testing.examples import Batch, Kind, labels_of
from harness.testing.formulas import EPSILON, Floats

Shape = tuple[int, ...]
Pattern = Literal["empty", "full", "spot", "mixed"]
"""A row holds the first choice everywhere, the second everywhere or in one place, or any choice."""

VALUES = (-10.0, 10.0)
_PROBABILITIES = (0.5, 0.25, 0.75, 0.4, 0.6, 0.1, 0.9, 0.3, 0.7, 0.2, 0.8, 0.05, 0.95, 0.02, 0.98)
_SHARES = (1, 2, 3, 4, 5, 8, 13)
_HUGE_LOGITS = (0, 100, -100, 20, -20, 1e4, -1e4)
_FEW_OUTPUTS = 32


def spaced(low: float, high: float) -> list[float]:
    """Puts whole numbers and those near zero first, since Hypothesis shrinks towards the first."""
    return sorted(np.linspace(low, high, 81).tolist(), key=lambda x: (x % 1 != 0, abs(x), x < 0))


@dataclass(frozen=True)
class Layout:
    """Describes one row. The last axis of `shape` holds the classes or channels.

    A position is a place on the other axes, such as a step or a pixel.
    """

    kind: Kind
    shape: Shape
    from_logits: bool = False
    values: tuple[float, float] = VALUES
    label_shape: Shape | None = None
    padding: float | None = None

    @property
    def positions(self) -> Shape:
        return self.shape[:-1]

    @property
    def width(self) -> int:
        return self.shape[-1]

    @property
    def has_one_class(self) -> bool:
        """Tells whether each position belongs to exactly one class."""
        return self.kind in ("categorical", "sparse")

    @property
    def is_small(self) -> bool:
        """Tells whether a row is a few numbers that can each be drawn and varied by itself."""
        plain = self.padding is None and self.label_shape is None
        return plain and not self.positions and self.width <= _FEW_OUTPUTS

    @property
    def usual_label_shape(self) -> Shape:
        return self.positions if self.kind == "sparse" else self.shape

    @property
    def other_label_shape(self) -> Shape | None:
        """Returns the usual shape with a last axis of 1 added or dropped, if Keras allows that."""
        if self.kind == "sparse":
            return (*self.positions, 1)
        return self.positions if self.width == 1 else None

    def label_choices(self) -> list[float]:
        if self.kind == "categorical":
            return list(range(self.width))
        classes = range(self.width if self.kind == "sparse" else 2)
        choices = spaced(*self.values) if self.kind == "regression" else classes
        return [choice for choice in choices if choice != self.padding]

    def prediction_choices(self, extreme: bool = False) -> list[float]:
        """Probabilities of classes are these numbers divided by their sum."""
        if self.kind == "regression":
            return spaced(*self.values)
        if self.from_logits:
            return list(_HUGE_LOGITS) if extreme else spaced(-5, 5)
        if self.kind == "binary":
            return list((0, 1, 0.5) if extreme else _PROBABILITIES)
        return list((0, 1) if extreme else _SHARES)

    def row(
        self, labels: Pattern, predictions: Pattern, seed: int, extreme: bool = False
    ) -> tuple[Floats, Floats]:
        """Returns one row's labels and predictions."""
        generator = np.random.default_rng(seed)
        drawn = self.positions if self.has_one_class else self.shape
        true = _filled(self.label_choices(), drawn, labels, generator)
        given = _filled(self.prediction_choices(extreme), self.shape, predictions, generator)
        if self.has_one_class and not self.from_logits:
            given[..., 0] += ~given.any(axis=-1)
            given /= given.sum(axis=-1, keepdims=True)
        return self._labelled(true[None])[0], given

    def _labelled(self, drawn: Floats) -> Floats:
        true = labels_of(self.kind, drawn, self.width) if self.has_one_class else drawn
        shape = self.usual_label_shape if self.label_shape is None else self.label_shape
        return true.reshape(len(drawn), *shape)

    def typical(self) -> Batch:
        """Returns fixed rows that each mix the labels evenly.

        No axis is as long as the number of rows, so that no broadcast fits by chance.
        """
        count = min(set(range(2, len(self.shape) + 3)).difference(self.shape))
        rows = [self.row("mixed", "mixed", seed) for seed in range(count)]
        true, given = map(np.array, zip(*rows, strict=True))
        if self.kind == "regression":
            return Batch(true, given)
        channels = 1 if self.has_one_class else self.width
        turns = np.indices((count, math.prod(self.positions), channels)).sum(axis=0)
        turns = np.random.default_rng(0).permuted(turns, axis=1)
        choices = np.array(self.label_choices(), np.float64)
        return Batch(self._labelled(choices[turns % len(choices)]), given)

    def probe(self) -> Batch:
        """Returns wrong answers. Small rows have every class, and outnumber their columns."""
        if not self.is_small:
            return self.typical()
        width, rows = self.width, np.arange(self.width + 1)
        if self.kind == "regression":
            true = np.linspace(*self.values, len(rows) * width).reshape(-1, width)
            return Batch(true, true[::-1])
        if self.kind == "binary":
            true = np.add.outer(rows, np.arange(width)) % 2.0
            return Batch(true, np.full(true.shape, 0.5))
        true = labels_of(self.kind, rows % width, width)
        return Batch(true, np.full((len(rows), width), 1 / width))

    def perfect(self, batch: Batch, doubt: float = 0) -> Batch:
        """Returns the batch with the right answers, which leave `doubt` to the wrong classes."""
        if self.kind == "regression":
            return batch.predicting(batch.truth)
        wrong = 1 if self.kind == "binary" else batch.y_pred.shape[-1] - 1
        doubt = max(doubt, EPSILON) if self.from_logits else doubt
        chances = np.where(batch.truth == 1, 1 - doubt, doubt / wrong)
        if not self.from_logits:
            return batch.predicting(chances)
        return batch.predicting(np.log(chances / (1 - chances if self.kind == "binary" else 1)))

    def lowered(self, batch: Batch, by: Floats) -> Batch:
        """Subtracts from logits and numbers. For probabilities, it subtracts from their logs."""
        if self.from_logits:
            return batch.predicting(batch.y_pred - by)
        floor = self.values[0] if self.kind == "regression" else 0
        return batch.predicting(floor + (batch.y_pred - floor) * np.exp(-by))

    def padded(self, batch: Batch, where: NDArray[np.bool_]) -> Batch:
        """Returns the batch with the padding as the label of these positions."""
        assert self.padding is not None
        true = np.where(where[..., None], self.padding, batch.y_true.reshape(*where.shape, -1))
        return replace(batch, y_true=true.reshape(batch.y_true.shape))


def _filled(
    choices: list[float], shape: Shape, pattern: Pattern, generator: np.random.Generator
) -> Floats:
    if pattern == "mixed":
        return np.array(generator.choice(choices, shape), np.float64)
    first, second = choices[0], choices[1 % len(choices)]
    values = np.full(shape, second if pattern == "full" else first, np.float64)
    if pattern == "spot":
        values.flat[generator.integers(values.size)] = second
    return values
