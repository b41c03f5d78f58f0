"""Finding rows that are overlapping windows of a series, and where in the series each lies.

A window follows another if it starts with the other's last steps. Data that holds no windows is
told from a sample of its rows, and from the first few steps of the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from harness.data.copies import find_copies
from harness.data.dataset import Array, Dataset
from harness.data.targets import Quantities

_VALUES_AT_ONCE = 1_000_000
_SAMPLE_ROWS = 256
_FEATURES_COMPARED = 64
_MOST_LAG_COLUMNS = 500
_LONGEST_SHIFT = 4096
"""Of windows that do not lie next to each other."""
_FEWEST_OVERLAPS = 8
_MOST_ALIKE = 8
_SHARE_IN_ORDER = 0.75
_SHARE_SHUFFLED = 0.4


@dataclass(frozen=True)
class Windows:
    series: Array
    """For each row, a number that it shares with the other windows of its series."""
    starts: Array
    """For each row, the step at which it starts. Steps of different series lie far apart."""
    span: int
    """How many steps a window covers, with those that its target may take from after it."""

    def overlap(self, rows: Array, others: Array) -> Array:
        """Returns which of `rows` share a step with any of `others`."""
        theirs, ours = np.sort(self.starts[others]), self.starts[rows]
        first = np.searchsorted(theirs, ours - self.span, side="right")
        return np.asarray(first < np.searchsorted(theirs, ours + self.span))


@dataclass(frozen=True)
class _Links:
    following: Array
    """For each row, a later window that overlaps it, or else the row itself."""
    shifts: Array
    """How many steps later that window starts."""

    @classmethod
    def none(cls, count: int) -> "_Links":
        return cls(np.arange(count), np.zeros(count, np.int64))


def find_windows(dataset: Dataset) -> Windows | None:
    if len(dataset) <= _FEWEST_OVERLAPS:
        return None
    quantities = (each for each in dataset.targets.values() if isinstance(each, Quantities))
    horizon = max(((*target.values.shape, 1)[1] for target in quantities), default=0)
    for steps in _as_steps(dataset):
        in_order = _link_neighbours(steps)
        copies = dataset.copies if len(dataset.inputs) == 1 else find_copies((steps,))
        for links in (_link_by_content(steps, copies, in_order), in_order):
            if links and (windows := _laid_out(links, steps.shape[1] + horizon)):
                return windows
    return None


def _as_steps(dataset: Dataset) -> Iterator[Array]:
    """Yields each way to read an input as (rows, steps, features)."""
    for values in dataset.inputs:
        views = [values.reshape(*values.shape[:2], -1)]
        if values.ndim == 3:
            views.append(values.swapaxes(1, 2))
        elif values.ndim == 2 and (lags := _lag_columns(values, dataset)) is not None:
            views.insert(0, lags[..., np.newaxis])
        for view in views:
            if view.shape[1] > 1:
                yield view[..., :: -(-view.shape[2] // _FEATURES_COMPARED)]


def _lag_columns(values: Array, dataset: Dataset) -> Array | None:
    """Returns the longest run of columns in which each holds the next one's value a row later."""
    width = values.shape[1]
    if width > _MOST_LAG_COLUMNS:
        return None
    # The target is the newest value of all, which tells which way the rows run.
    target, newest = next(iter(dataset.targets.values()), None), values[:, :0]
    if isinstance(target, Quantities) and target.values.ndim == 1 and values.dtype.kind == "f":
        newest = target.values.astype(values.dtype)[:, np.newaxis]
    rows = _sample(len(values) - 1, width * width // 64)
    above, below = (np.hstack([values[each], newest[each]]) for each in (rows, rows + 1))
    changed = above != below
    # Flags that take turns, as those of weekdays do, are no lags.
    changed &= np.count_nonzero(np.diff(np.sort(below, axis=0), axis=0), axis=0) > 1
    same = below[:, :, None] == above[:, None, :]
    # A lag holds in the rows that do not change too, unlike a sorted column plus a constant.
    agreeing = (same & changed[:, :, None]).sum(axis=0) * (same.mean(axis=0) >= _SHARE_IN_ORDER)
    needed = np.maximum(_SHARE_IN_ORDER * changed.sum(axis=0), _FEWEST_OVERLAPS)
    newer = {int(i): int(agreeing[i].argmax()) for i in np.flatnonzero(agreeing.max(1) >= needed)}
    runs = [[column] for column in newer.keys() - newer.values()]
    for run in runs:
        while run[-1] in newer and newer[run[-1]] not in run:
            run.append(newer[run[-1]])
    if not runs:
        return None
    longest = max(sorted(runs), key=len)
    ordered = longest[::-1] if longest[0] == width else longest
    return np.column_stack([newest if i == width else values[:, i] for i in ordered])


def _link_neighbours(steps: Array) -> _Links | None:
    """Links the rows where they lie in the order of their series, rising or falling."""
    count = len(steps)
    sample = _sample(count - 1, steps[0].size)
    for first, second in ((0, 1), (1, 0)):
        if stride := _stride(steps[sample + first], steps[sample + second]):
            links, rows = _Links.none(count), np.arange(count - 1)
            rows = rows[_follow(steps, rows + first, rows + second, stride)]
            links.following[rows + first], links.shifts[rows + first] = rows + second, stride
            return links
    return None


def _stride(earlier: Array, later: Array) -> int | None:
    """Returns the least shift by which most of the later rows continue the earlier ones."""
    powers = np.cumprod(np.full(earlier.shape[1], _odd_numbers(1)[0]))
    # These are polynomial hashes of every prefix, from which those of the suffixes follow.
    ours, theirs = (np.cumsum(_hashes(rows) * powers, axis=1) for rows in (earlier, later))
    heads = theirs[:, -2::-1]
    # Rows that start alike, as constant or padded ones do, would match without being windows.
    changed = heads != ours[:, -2::-1]
    matched = changed & (ours[:, -1:] - ours[:, :-1] == heads * powers[:-1])
    needed = np.maximum(_SHARE_IN_ORDER * changed.sum(axis=0), _FEWEST_OVERLAPS)
    for index in np.flatnonzero(matched.sum(axis=0) >= needed):
        overlaps = heads[matched[:, index], index]
        if len(np.unique(overlaps)) >= max(_FEWEST_OVERLAPS, len(overlaps) / 4):
            return int(index) + 1
    return None


def _link_by_content(steps: Array, copies: Array | None, known: _Links | None) -> _Links | None:
    """Adds links between rows that lie apart: shuffled, interleaved, or beyond a missing row."""
    rows = np.arange(len(steps))
    distinct = rows if copies is None else rows[copies == rows]
    openings = _Openings.of(steps, distinct)
    if openings is None:
        return None
    if known:
        links = _Links(known.following.copy(), known.shifts.copy())
        return openings.link(rows[known.following == rows], links)
    sample = distinct[_sample(len(distinct), 0)]
    found = openings.link(sample, _Links.none(len(steps)))
    overlaps = (steps[row, found.shifts[row] :] for row in sample if found.shifts[row])
    # Beyond its opening, an overlap that never changes is padding.
    rests = (overlap[openings.length - 1 :] for overlap in overlaps)
    telling = sum(bool(np.any(rest != rest[0])) for rest in rests)
    if telling < max(_FEWEST_OVERLAPS, _SHARE_SHUFFLED * len(sample)):
        return None
    unlinked = _Links.none(len(steps))
    if copies is not None:
        unlinked.following[:] = copies
    return openings.link(distinct, unlinked)


@dataclass(frozen=True)
class _Openings:
    """Finds a row by its first steps."""

    steps: Array
    length: int
    keys: Array
    """The sorted hashes of the openings of `rows`, less those that many rows share."""
    rows: Array

    @classmethod
    def of(cls, steps: Array, rows: Array) -> "_Openings | None":
        """Takes as few steps as tell the rows apart, and gives up where most stay alike."""
        lengths = [n for n in (1, 2, 4, 8, 16, 32) if 2 * n < steps.shape[1]]
        for length in lengths:
            keys = _keys(steps[:, :length], rows)
            _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
            if np.sum(counts == 1) > (0.5 if length == lengths[-1] else 0.95) * len(rows):
                kept = np.flatnonzero(counts[inverse] <= _MOST_ALIKE)
                kept = kept[np.argsort(keys[kept], kind="stable")]
                return cls(steps, length, keys[kept], rows[kept])
        return None

    def link(self, rows: Array, links: _Links) -> _Links:
        """Links each row to the nearest window that it overlaps by at least two openings."""
        for shift in range(1, min(self.steps.shape[1] - 2 * self.length, _LONGEST_SHIFT) + 1):
            keys = _keys(self.steps[:, shift : shift + self.length], rows)
            first = np.searchsorted(self.keys, keys)
            counts = np.searchsorted(self.keys, keys, side="right") - first
            for index in range(counts.max()):
                ours, others = rows[counts > index], self.rows[first[counts > index] + index]
                found = (ours != others) & _follow(self.steps, ours, others, shift)
                links.following[ours[found]], links.shifts[ours[found]] = others[found], shift
            if not len(rows := rows[links.shifts[rows] == 0]):
                break
        return links


def _laid_out(links: _Links, span: int) -> Windows | None:
    """Follows the links to each series' end. A series that repeats exactly has none."""
    ends, distances = links.following, links.shifts
    for _ in range(len(ends).bit_length()):
        ends, distances = ends[ends], distances + distances[ends]
    if np.any(links.following[ends] != ends):
        return None
    return Windows(ends.astype(np.int32), ends * (distances.max() + span) - distances, span)


def _follow(steps: Array, earlier: Array, later: Array, shift: int) -> Array:
    """Returns for each pair whether the later row starts `shift` steps into the earlier."""
    found = np.zeros(len(earlier), bool)
    for block in _blocks(steps, len(earlier)):
        same = _bits(steps[earlier[block], shift:]) == _bits(steps[later[block], :-shift])
        found[block] = same.all(axis=(1, 2))
    return found


def _keys(steps: Array, rows: Array) -> Array:
    """Returns one hash for each of the rows."""
    keys = np.zeros(len(rows), np.uint64)
    for block in _blocks(steps, len(rows)):
        keys[block] = _hashes(steps[rows[block]].reshape(-1, steps[0].size))
    return keys


def _hashes(values: Array) -> Array:
    """Returns one hash of the last axis."""
    bits = _bits(values).astype(np.uint64)
    # A product carries a difference upward only, and round numbers differ in their highest bits.
    mixed = (bits ^ (bits >> np.uint64(32))) @ _odd_numbers(values.shape[-1])
    return np.asarray(mixed ^ (mixed >> np.uint64(29)))


def _bits(values: Array) -> Array:
    """Returns the values as whole numbers, among which a gap equals a gap."""
    sized = values if values.itemsize <= 8 else values.astype(np.float64)
    return sized.view(f"u{sized.itemsize}")


@cache
def _odd_numbers(count: int) -> Array:
    return np.random.default_rng(0).integers(1 << 64, size=count, dtype=np.uint64) | np.uint64(1)


def _blocks(steps: Array, count: int) -> Iterator[slice]:
    size = max(1, _VALUES_AT_ONCE // steps[0].size)
    return (slice(start, start + size) for start in range(0, count, size))


def _sample(count: int, row_values: int) -> Array:
    size = np.clip(_VALUES_AT_ONCE // max(1, row_values), 4 * _FEWEST_OVERLAPS, _SAMPLE_ROWS)
    return np.random.default_rng(0).choice(count, min(count, size), replace=False)
