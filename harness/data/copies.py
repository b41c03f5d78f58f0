"""Finding rows whose inputs are identical, which a random split would put on both sides."""

import math

import numpy as np

from harness.data.dataset import Array
from harness.data.encoding import Encoding

_VALUES_AT_ONCE = 2_000_000
_SAMPLE_ROWS = 2000
_SAMPLE_FEATURES = 200


def find_copies(inputs: tuple[Array, ...], encoding: Encoding) -> Array | None:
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
    if len(first) == count or _repeat_by_chance(inputs, np.sort(first), encoding):
        return None
    return np.asarray(first[group], np.int32)


def _repeat_by_chance(inputs: tuple[Array, ...], distinct: Array, encoding: Encoding) -> bool:
    """Whether the features take so few values that independent rows would often coincide.

    Such rows are no leak: new data will repeat them too.
    """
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
