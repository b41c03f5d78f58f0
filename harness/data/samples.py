"""What results may show of the data: rows of public data, and otherwise counts in coarse bins."""

import math

import numpy as np

from harness.data.dataset import Array, Dataset
from harness.results.records import Bins
from harness.suite.task import Task

LEAST_ROWS = 3
"""A bin with fewer rows is left out, since it would say where one person's row lies."""
_FEWEST_BINS, _MOST_BINS = 3, 12


def keeps_samples(task: Task, dataset: Dataset) -> bool:
    # Only the built-in data, which is public, has a credit.
    return bool(dataset.credit) if task.samples is None else task.samples


def edges_of(values: Array) -> list[float]:
    """Returns round numbers at even steps, which span the bulk of the values and not their ends.

    The outer bins take in whatever lies beyond, so no edge tells of an extreme row.
    """
    ordered = np.sort(values[np.isfinite(values)]).astype(float)
    if len(ordered) < 2 * LEAST_ROWS:
        return []
    trimmed = max(LEAST_ROWS - 1, len(ordered) // 50)
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    bins = np.clip(math.sqrt(len(ordered) / LEAST_ROWS), _FEWEST_BINS, _MOST_BINS)
    least = (high - low) / bins
    if not 0 < least < math.inf:
        return []
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= least)
    places = range(math.floor(low / step), math.floor(high / step) + 2)
    return [float(f"{place * step:.15g}") for place in places]


def binned(
    x: Array, y: Array, x_edges: list[float], y_edges: list[float], groups: Array | None = None
) -> Bins:
    """Counts the rows of each group in each bin, and keeps the counts that hide a row."""
    known = np.isfinite(x) & np.isfinite(y) & bool(x_edges and y_edges)
    across, up = np.digitize(x[known], x_edges[1:-1]), np.digitize(y[known], y_edges[1:-1])
    group = np.zeros_like(across) if groups is None else groups[known].astype(np.int64)
    shape = len(x_edges) + 1, len(y_edges) + 1, int(group.max(initial=0)) + 1
    counts = np.bincount(np.ravel_multi_index((across, up, group), shape))
    kept = np.flatnonzero(counts >= LEAST_ROWS)
    rows = np.column_stack([*np.unravel_index(kept, shape), counts[kept]]).tolist()
    return Bins(x_edges=x_edges, y_edges=y_edges, counts=rows, rows=len(x))
