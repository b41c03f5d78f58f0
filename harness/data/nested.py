"""Arrays in tuples and dictionaries, as `model.fit` takes them. This needs no Keras."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from harness.errors import InputError

_MOST_LISTED_INPUTS = 8
"""A longer list of arrays is a list of rows, such as images that were read one by one."""


def mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: mapped(function, each) for key, each in nested.items()}
    if isinstance(nested, tuple | list):
        return tuple(mapped(function, each) for each in nested)
    return None if nested is None else function(nested)


def by_path(nested: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields each array with the keys and positions that lead to it."""
    if isinstance(nested, Mapping | tuple | list):
        for step, each in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from (((step, *path), values) for path, values in by_path(each))
    elif nested is not None:
        yield (), nested


def arrays_in(nested: Any) -> Iterator[Any]:
    return (values for _, values in by_path(nested))


def unpacked(batch: Any) -> tuple[Any, Any, Any]:
    """Returns the inputs, the targets and the weights. Those that a batch lacks are None."""
    x, y, weights = (*batch, None, None)[:3] if isinstance(batch, tuple) else (batch, None, None)
    return x, y, weights


def row_count(batch: Any) -> int:
    return int(next(arrays_in(batch)).shape[0])


def take_rows(batch: Any, rows: Any, floatx: str) -> Any:
    """Returns these rows of each array, with floats in Keras's precision as `fit` makes them."""

    def taken(values: Any) -> Any:
        dense = values.take(rows, 0) if hasattr(values, "take") else values[rows].toarray()
        return np.asarray(dense, floatx if dense.dtype.kind == "f" else None)

    return mapped(taken, batch)


def row_shapes(nested: Any) -> Any:
    return mapped(lambda values: tuple(values.shape[1:]), nested)


def as_arrays(given: Any) -> Any:
    """Turns tensors, pandas's tables and lists of rows into arrays, and keeps their nesting."""
    if given is None or hasattr(given, "tocsr"):
        return given if given is None else given.tocsr()
    if isinstance(given, Mapping):
        return {key: as_arrays(each) for key, each in given.items()}
    if _holds_several(given):
        return tuple(map(as_arrays, given))
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(
            "has rows of different lengths. Pad them to one length, or return a tf.data set."
        ) from None
    if values.ndim == 0 or not len(values):
        raise InputError(f"holds {given!r:.60}, which is no array with rows.")
    if hasattr(given, "to_frame") and values.ndim == 1:
        # Keras takes a Series for one column.
        values = values[:, np.newaxis]
    if values.dtype.kind == "O" and not all(isinstance(v, str | bytes) for v in values[:1].flat):
        try:
            return values.astype(np.float64)
        except (TypeError, ValueError):
            raise InputError("mixes numbers with other values. Give each its own array.") from None
    return values.astype(object) if values.dtype.kind in "UST" else values


def _holds_several(given: Any) -> bool:
    def has_rows(each: Any) -> bool:
        if isinstance(each, list):
            return isinstance(given, tuple)
        return each is None or isinstance(each, Mapping | tuple) or np.ndim(each) > 0

    fits = isinstance(given, tuple) or (
        isinstance(given, list) and len(given) <= _MOST_LISTED_INPUTS
    )
    return fits and len(given) > 0 and all(map(has_rows, given))


def as_batch(part: Any) -> Any:
    """Returns `x`, `(x, y)` or `(x, y, sample_weight)` in the form that a model's step gets it."""
    batch = as_arrays(tuple(part) if isinstance(part, list) and len(part) <= 3 else part)
    if isinstance(batch, tuple) and len(batch) > 3:
        raise InputError(
            f"holds {len(batch)} things. Give x, (x, y) or (x, y, sample_weight), with several "
            "inputs in a tuple or a dictionary of their own."
        )
    x, y, weights = unpacked(batch)
    if len(counts := {values.shape[0] for values in arrays_in(batch)}) != 1:
        listed = " and ".join(f"{count:,}" for count in sorted(counts)) or "no"
        raise InputError(f"its arrays have {listed} rows. Check that all come from one split.")
    if weights is not None:
        return x, y, weights
    return (x, y) if y is not None else (x,) if isinstance(x, tuple) else x
