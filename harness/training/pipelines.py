"""Data that gives batches by itself: `tf.data` sets, `PyDataset`s and generators."""

import itertools
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import GeneratorType
from typing import Any

import keras
import numpy as np

from harness.data.nested import arrays_in, mapped, row_count
from harness.errors import InputError
from harness.training.backends import tf_data


def is_pipeline(data: object) -> bool:
    torch = sys.modules.get("torch.utils.data")
    kinds = (keras.utils.PyDataset, GeneratorType, *([torch.DataLoader] if torch else []))
    return isinstance(data, kinds) or tf_data.is_stream(data)


def is_endless(pipeline: Any) -> bool:
    """A generator counts as endless, since it cannot start again for the next epoch."""
    if tf_data.is_stream(pipeline):
        return tf_data.is_endless(pipeline)
    return isinstance(pipeline, GeneratorType) or getattr(pipeline, "num_batches", 0) is None


def one_pass(pipeline: Any, steps: int | None = None) -> Iterator[Any]:
    """Yields the batches as arrays, without the hooks that a `PyDataset` has between epochs."""

    def as_array(values: Any) -> Any:
        # A ragged or a sparse tensor is only counted here, so its padding does no harm.
        if hasattr(values, "to_tensor"):
            values = values.to_tensor()
        elif hasattr(values, "dense_shape"):
            values = sys.modules["tensorflow"].sparse.to_dense(values)
        values = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        return values.astype(object) if values.dtype.kind in "US" else values

    for batch in itertools.islice(pipeline, steps):
        yield mapped(as_array, batch)


def with_batch_size(pipeline: Any, size: int, own_size: int | None) -> Any:
    """Returns the same rows in the same order, in batches of `size` instead of `own_size`."""
    if size == own_size and not (
        tf_data.is_stream(pipeline) and tf_data.gives_single_rows(pipeline)
    ):
        return pipeline
    if tf_data.is_stream(pipeline):
        return tf_data.with_batch_size(pipeline, size)
    if isinstance(pipeline, keras.utils.PyDataset) and own_size and not is_endless(pipeline):
        return _Resized(pipeline, size, own_size)
    raise InputError(
        f"its batches have {own_size} rows, and matrix.batch_size asks for {size}. Give the "
        "loader a batch_size parameter, or leave that axis out."
    )


class _Resized(keras.utils.PyDataset):
    def __init__(self, given: keras.utils.PyDataset, size: int, own_size: int) -> None:
        super().__init__()
        self._given = given
        self._size = size
        self._own_size = own_size
        self._batch = lru_cache(2)(given.__getitem__)
        last = given.num_batches - 1
        self._rows: int = last * own_size + row_count(given[last])

    def __len__(self) -> int:
        return -(-self._rows // self._size)

    def __getitem__(self, index: int) -> Any:
        start, end = index * self._size, min((index + 1) * self._size, self._rows)
        first, offset = divmod(start, self._own_size)
        batches = [self._batch(each) for each in range(first, -(-end // self._own_size))]
        if any(row_count(batch) != self._own_size for batch in batches[:-1]):
            raise InputError("its PyDataset's batches differ in size. Leave matrix.batch_size out.")
        arrays = zip(*map(arrays_in, batches), strict=True)
        joined = (np.concatenate(each)[offset : offset + end - start] for each in arrays)
        return mapped(lambda _: next(joined), batches[0])

    def on_epoch_begin(self) -> None:
        self._given.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self._given.on_epoch_end()
        self._batch.cache_clear()
