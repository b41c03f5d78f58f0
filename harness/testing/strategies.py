"""Hypothesis strategies. Numbers come from short lists, so that a shrunk example reads well."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from harness.testing.examples import Batch, Descent, Kind, labels_of
from harness.testing.formulas import Floats

__all__ = ["Batch", "Descent", "batches", "descents"]

VALUES = (-10.0, 10.0)
_PROBABILITIES = (0.5, 0.25, 0.75, 0.4, 0.6, 0.1, 0.9, 0.3, 0.7, 0.2, 0.8, 0.05, 0.95, 0.02, 0.98)
_SHARES = (1, 2, 3, 4, 5, 8, 13)
_HUGE_LOGITS = (0, 100, -100, 20, -20, 1e4, -1e4)
_WEIGHTS = (1, 2, 0, 0.5, 7)


def _spaced(low: float, high: float) -> list[float]:
    """Puts whole numbers and those near zero first, since Hypothesis shrinks towards the first."""
    return sorted(np.linspace(low, high, 81).tolist(), key=lambda x: (x % 1 != 0, abs(x), x < 0))


def _vectors(choices: Iterable[float], size: int) -> st.SearchStrategy[Floats]:
    entries = st.lists(st.sampled_from(list(choices)), min_size=size, max_size=size)
    return entries.map(lambda values: np.array(values, np.float64))


def default_outputs(kind: Kind) -> tuple[int, ...]:
    return (1, 3) if kind in ("regression", "binary") else (2, 3)


def _row(
    kind: Kind, width: int, from_logits: bool, extreme: bool, values: tuple[float, float]
) -> st.SearchStrategy[tuple[Any, Floats]]:
    if kind == "regression":
        return st.tuples(*[_vectors(_spaced(*values), width)] * 2)
    if from_logits:
        predicted = _vectors(_HUGE_LOGITS if extreme else _spaced(-5, 5), width)
    elif kind == "binary":
        predicted = _vectors((0, 1, 0.5) if extreme else _PROBABILITIES, width)
    else:
        shares = _vectors((0, 1), width).filter(np.any) if extreme else _vectors(_SHARES, width)
        predicted = shares.map(lambda row: row / row.sum())
    if kind == "binary":
        return st.tuples(_vectors((0, 1), width), predicted)
    labels = st.integers(0, width - 1).map(lambda label: labels_of(kind, [label], width)[0])
    return st.tuples(labels, predicted)


def batches(
    kind: Kind,
    *,
    from_logits: bool = False,
    extreme: bool = False,
    weighted: bool = False,
    outputs: int | Sequence[int] | None = None,
    values: tuple[float, float] = VALUES,
    max_rows: int = 4,
) -> st.SearchStrategy[Batch]:
    """Draws batches for a loss of this kind.

    `extreme` gives probabilities of 0 and 1, or logits of up to 10,000. `outputs` is the number
    of columns that are predicted, or several such. `values` is a regression's range.
    """

    def assemble(rows: list[tuple[tuple[Any, Floats], float]]) -> Batch:
        pairs, weights = zip(*rows, strict=True)
        true, predicted = map(np.array, zip(*pairs, strict=True))
        return Batch(true, predicted, np.array(weights, np.float64) if weighted else None)

    widths = [outputs] if isinstance(outputs, int) else outputs or default_outputs(kind)
    weight = st.sampled_from(_WEIGHTS) if weighted else st.just(1)
    rows = (st.tuples(_row(kind, width, from_logits, extreme, values), weight) for width in widths)
    return st.one_of([st.lists(row, min_size=1, max_size=max_rows) for row in rows]).map(assemble)


def descents(
    *, size: int = 2, max_steps: int = 5, tiny: bool = False
) -> st.SearchStrategy[Descent]:
    """Draws `size` weights and their gradients. `tiny` ones show where a rule puts its epsilon."""
    gradients = (0, 1e-7, -1e-7, 1e-6, 1e-4, -1e-4) if tiny else _spaced(*VALUES)
    steps = st.lists(_vectors(gradients, size), min_size=1, max_size=max_steps)
    return st.builds(Descent, _vectors((0,) if tiny else _spaced(-2, 2), size), steps.map(np.array))
