"""Finding rows whose inputs are identical, which a random split would put on both sides."""

import numpy as np

from harness.data.dataset import Array

_VALUES_AT_ONCE = 2_000_000
_SAMPLE_ROWS = 2000
_SAMPLE_FEATURES = 200


def find_copies(inputs: tuple[Array, ...]) -> Array | None:
    """For each row, the first row with the same inputs. None if no row is a copy of another."""
    count = len(inputs[0])
    hashes = np.zeros(count, np.int64)
    for values in inputs:
        step = max(1, _VALUES_AT_ONCE // values[0].size)
        for start in range(0, count, step):
            block = values[start : start + step]
            pairs = zip(hashes[start : start + step].tolist(), block, strict=True)
            hashes[start : start + step] = [hash((old, row.tobytes())) for old, row in pairs]
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first) == count or _repeat_by_chance(inputs, np.sort(first), count):
        return None
    return np.asarray(first[group], np.int32)


def _repeat_by_chance(inputs: tuple[Array, ...], distinct: Array, count: int) -> bool:
    """Whether the features take so few values that independent rows would often coincide.

    Such rows are no leak: new data will repeat them too.
    """
    rows = distinct[:: -(-len(distinct) // _SAMPLE_ROWS)]
    chance = 1.0
    for values in inputs:
        size = values[0].size
        features = np.linspace(0, size - 1, min(size, _SAMPLE_FEATURES)).astype(int)
        for feature in values.reshape(count, -1)[np.ix_(rows, features)].T:
            shares = np.unique(feature, return_counts=True)[1] / len(rows)
            chance *= float(shares @ shares)
    return chance * len(distinct) > 0.1
