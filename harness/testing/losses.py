"""`check_loss`, and what is true of any sound loss."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

import numpy as np
from hypothesis import strategies as st

from harness.errors import InputError, blamed_on, cause, unknown
from harness.testing import strategies
from harness.testing.computing import (
    FLOAT32_STEP,
    as_loss,
    gradient_of,
    slopes,
    value_of,
    with_settings,
)
from harness.testing.examples import Batch, Kind, labels_of, show
from harness.testing.formulas import EPSILON, Floats
from harness.testing.search import Property, Search, require_positive, skipped

PROPERTIES = (
    "finite",
    "rows are paired",
    "flat or column labels",
    "order",
    "batch size",
    "reference",
    "non-negative",
    "minimum at the truth",
    "gradient",
    "has a slope",
    "reaches zero",
    "finite at the extremes",
    "finite at the truth",
)
_STEP = 2**-8
_SLOPE_TOLERANCE = 0.02
_MANY_ROWS = 512
_LEVEL = 0.2
"""Twice the rows change a sum by 0.5 of the larger value, and the root of a sum by 0.29."""
_DOUBTS = (0.3, 0.1, 0.01, 0.001, 0.0001)
"""A nearly perfect prediction leaves this much probability to the wrong classes."""


def check_loss(
    loss: Any,
    *,
    kind: Kind,
    reference: Callable[..., Any] | None = None,
    from_logits: bool | None = None,
    outputs: int | None = None,
    values: tuple[float, float] = strategies.VALUES,
    skip: str | Iterable[str] = (),
    tolerance: float = 1e-4,
    max_examples: int = 50,
    seed: int | None = 0,
) -> list[str]:
    """Raises `PropertyError`, with a small example, if the loss breaks a property.

    `loss` is whatever `model.compile` takes, and is called as that would call it. `reference` is
    the same formula in NumPy. Returns the names of the properties that were checked.
    """
    __tracebackhide__ = True
    if kind not in get_args(Kind):
        raise InputError(f"kind: {unknown('kind', str(kind), get_args(Kind))}")
    if outputs is not None and outputs < (least := strategies.default_outputs(kind)[0]):
        raise InputError(f"outputs: should be at least {least} for this kind, not {outputs}.")
    if np.shape(values) != (2,) or not -np.inf < values[0] < values[1] < np.inf:
        raise InputError(f"values: should be (low, high), not {values}.")
    if not callable(loss) and not isinstance(loss, str | dict):
        raise InputError(f"loss: should be a function, a Keras loss or its name, not {loss!r}.")
    require_positive(tolerance=tolerance, max_examples=max_examples)
    search = Search(skipped(skip, PROPERTIES), max_examples, seed)
    with blamed_on("loss"):
        keras_loss = as_loss(loss)
    if from_logits is None:
        settings = getattr(loss, "keywords", vars(keras_loss) | keras_loss.get_config())
        from_logits = bool(settings.get("from_logits"))
    if reference is not None:
        reference = with_settings(reference, {"from_logits": from_logits})
    of = _Properties(keras_loss, kind, from_logits, reference, tolerance)
    probes = _probes_taken(of, [outputs] if outputs else strategies.default_outputs(kind), values)
    of.unit = min(1, max(abs(of.value(probe)) for probe in probes) or 1)
    widths = [probe.y_pred.shape[1] for probe in probes]
    batches = partial(
        strategies.batches, kind, from_logits=from_logits, outputs=widths, values=values
    )
    # A reference says all that there is to say about the values.
    formula: dict[str, Property] = (
        {"reference": of.matches_reference}
        if reference
        else {"non-negative": of.non_negative, "minimum at the truth": of.least_at_truth}
    )
    checked = search.hold(
        batches(),
        {
            "finite": of.finite,
            "rows are paired": of.pairs_rows,
            "flat or column labels": of.flat_or_column,
            "order": of.order,
            "batch size": partial(of.batch_size, probes),
            **formula,
            "gradient": of.gradient,
        },
    )
    checked += search.hold(st.just(probes), {"has a slope": of.has_slope})
    if kind == "regression":
        checked += search.hold(batches(), {"finite at the truth": of.finite_at_truth})
    else:
        if reference is None:
            checked += search.hold(st.sampled_from(probes), {"reaches zero": of.reaches_zero})
        extremes = {"finite at the extremes": of.finite_at_extremes}
        checked += search.hold(batches(extreme=True), extremes)
    return checked


def _probe(kind: Kind, width: int, values: tuple[float, float]) -> Batch:
    """It has every class, and more rows than columns, so that no broadcast fits by chance."""
    rows = np.arange(width + 1)
    if kind == "regression":
        true = np.linspace(*values, len(rows) * width).reshape(-1, width)
        return Batch(true, true[::-1])
    if kind == "binary":
        true = np.add.outer(rows, np.arange(width)) % 2.0
        return Batch(true, np.full(true.shape, 0.5))
    return Batch(labels_of(kind, rows % width, width), np.full((len(rows), width), 1 / width))


def _probes_taken(
    of: "_Properties", widths: Iterable[int], values: tuple[float, float]
) -> list[Batch]:
    """Returns a batch for each number of outputs that the loss takes, which may be just one."""
    __tracebackhide__ = True
    taken, refused = [], []
    for probe in (_probe(of.kind, width, values) for width in widths):
        try:
            of.value(probe)
            if of.reference:
                with blamed_on("reference"):
                    of.expected(probe)
            taken.append(probe)
        except Exception as error:
            refused.append((probe, error))
    if taken:
        return taken
    probe, first = refused[0]
    if isinstance(first, InputError):
        raise first
    raise InputError(
        f"loss: raised {cause(first)}\n{probe!r}\n"
        "If it needs a certain number of outputs or classes, pass outputs=."
    ) from first


@dataclass
class _Properties:
    """Each method says what is wrong on a batch, or None."""

    loss: Any
    kind: Kind
    from_logits: bool
    reference: Callable[..., Any] | None
    tolerance: float
    unit: float = 1
    """This is the size of a typical loss, where that is below 1."""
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
