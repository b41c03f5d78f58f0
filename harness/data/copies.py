"""Finding rows whose inputs are identical, which a random split would put on both sides."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from harness.data.dataset import PART_WORDS, Array, Encoding

_VALUES_AT_ONCE = 2_000_000
_SAMPLE_ROWS = 2000
_SAMPLE_FEATURES = 200


def find_copies(inputs: tuple[Array, ...]) -> Array | None:
    """Returns for each row the first with the same inputs, or None if no row repeats."""
    count = len(inputs[0])
    hashes = np.zeros(count, np.int64)
    for values in inputs:
        step = max(1, _VALUES_AT_ONCE // values[0].size)
        for start in range(0, count, step):
            block = values[start : start + step]
            pairs = zip(hashes[start : start + step].tolist(), block, strict=True)
            hashes[start : start + step] = [hash((old, row.tobytes())) for old, row in pairs]
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return None if len(first) == count else np.asarray(first[group], np.int32)


def repeat_by_chance(inputs: tuple[Array, ...], copies: Array, encoding: Encoding) -> bool:
    """Tells whether the features take so few values that independent rows often coincide.

    Such rows are no leak: new data will repeat them too.
    """
    distinct = np.unique(copies)
    rows = distinct[:: -(-len(distinct) // _SAMPLE_ROWS)]
    features = (
        [numbers for _, numbers in encoding.by_column(inputs[0][rows])] if encoding.columns else []
    )
    for values in () if features else inputs:
        size = values[0].size
        spread = np.linspace(0, size - 1, min(size, _SAMPLE_FEATURES)).astype(int)
        features += list(values.reshape(-1, size)[np.ix_(rows, spread)].T)
    shares = (np.unique(feature, return_counts=True)[1] / len(rows) for feature in features)
    return math.prod(float(each @ each) for each in shares) * len(distinct) > 0.1


def shared_beyond_chance(copies: Array, target: Array, parts: Mapping[str, Array]) -> Iterator[str]:
    """Yields a doubt for each part that repeats another more than that repeats itself."""
    labels = find_copies((target.reshape(len(target), -1),))
    if labels is None:
        return
    keys = copies.astype(np.int64) * len(copies) + labels
    for (other, other_rows), (part, rows) in combinations(parts.items(), 2):
        theirs, ours = np.sort(keys[other_rows]), np.sort(keys[rows])
        counts = np.unique(theirs, return_counts=True)[1]
        expected = len(ours) * counts[counts > 1].sum() / len(theirs)
        # Both counts vary, and rows repeat in pairs; the 1 is for counts near none or all.
        deviation = math.sqrt(
            expected * (1 - expected / len(ours)) * (1 + 2 * len(ours) / len(theirs)) + 1
        )
        count = np.isin(ours, theirs).sum()
        name = PART_WORDS[other]
        if np.array_equal(ours, theirs):
            yield f"The {part} rows are the {name} rows again, which flatters the {part} scores."
        elif count > expected + 4 * deviation:
            yield (
                f"{count:,} of the {len(ours):,} {part} rows repeat {name} rows, where chance "
                f"would give about {expected:,.0f}. That flatters the {part} scores."
            )
