"""Hypothesis strategies. Numbers come from short lists, so that a shrunk example reads well."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np
from hypothesis import strategies as st

from harness.testing.examples import Batch, Descent, Kind, labels_of
from harness.testing.formulas import Floats
from harness.testing.layout import VALUES, Layout, Pattern, spaced

__all__ = ["Batch", "Descent", "batches", "descents"]

_WEIGHTS = (1, 2, 0, 0.5, 7)
_SEEDS = 1000


def _vectors(choices: Iterable[float], size: int) -> st.SearchStrategy[Floats]:
    entries = st.lists(st.sampled_from(list(choices)), min_size=size, max_size=size)
    return entries.map(lambda values: np.array(values, np.float64))


def default_outputs(kind: Kind) -> tuple[int, ...]:
    return (1, 3) if kind in ("regression", "binary") else (2, 3)


def _row(layout: Layout, extreme: bool) -> st.SearchStrategy[tuple[Any, Floats]]:
    if not layout.is_small:
        # Hypothesis cannot draw thousands of numbers, so it draws the pattern that they follow.
        patterns = st.sampled_from(get_args(Pattern)) | st.just("mixed")
        return st.builds(layout.row, patterns, patterns, st.integers(0, _SEEDS), st.just(extreme))
    kind, width = layout.kind, layout.width
    predicted = _vectors(layout.prediction_choices(extreme), width)
    if not layout.has_one_class:
        return st.tuples(_vectors(layout.label_choices(), width), predicted)
    if not layout.from_logits:
        predicted = predicted.filter(np.any).map(lambda row: row / row.sum())
    labels = st.integers(0, width - 1).map(lambda label: labels_of(kind, [label], width)[0])
    return st.tuples(labels, predicted)


def batches(
    kind: Kind,
    *,
    from_logits: bool = False,
    extreme: bool = False,
    weighted: bool = False,
    outputs: int | Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    values: tuple[float, float] = VALUES,
    max_rows: int = 4,
) -> st.SearchStrategy[Batch]:
    """Draws batches for a loss of this kind.

    `extreme` gives probabilities of 0 and 1, or logits of up to 10,000. `outputs` is the number
    of columns that are predicted, or several such. `shape` takes its place for a row that is an
    image or a sequence. `values` is a regression's range. `weighted` gives each row a weight.
    """
    widths = [outputs] if isinstance(outputs, int) else outputs or default_outputs(kind)
    shapes = [tuple(shape)] if shape else [(width,) for width in widths]
    layouts = [Layout(kind, each, from_logits, values) for each in shapes]
    return batches_in(layouts, extreme=extreme, weighted=weighted, max_rows=max_rows)


def batches_in(
    layouts: Iterable[Layout], *, extreme: bool = False, weighted: bool = False, max_rows: int = 4
) -> st.SearchStrategy[Batch]:
    def assemble(rows: list[tuple[tuple[Any, Floats], float]]) -> Batch:
        pairs, weights = zip(*rows, strict=True)
        true, predicted = map(np.array, zip(*pairs, strict=True))
        return Batch(true, predicted, np.array(weights, np.float64) if weighted else None)

    weight = st.sampled_from(_WEIGHTS) if weighted else st.just(1)
    rows = (st.tuples(_row(layout, extreme), weight) for layout in layouts)
    return st.one_of([st.lists(row, min_size=1, max_size=max_rows) for row in rows]).map(assemble)


def descents(
    *, size: int = 2, max_steps: int = 5, tiny: bool = False
) -> st.SearchStrategy[Descent]:
    """Draws `size` weights and their gradients. `tiny` ones show where a rule puts its epsilon."""
    gradients = (0, 1e-7, -1e-7, 1e-6, 1e-4, -1e-4) if tiny else spaced(*VALUES)
    steps = st.lists(_vectors(gradients, size), min_size=1, max_size=max_steps)
    return st.builds(Descent, _vectors((0,) if tiny else spaced(-2, 2), size), steps.map(np.array))
