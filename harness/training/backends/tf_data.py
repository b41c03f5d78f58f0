"""Reading `tf.data` sets, which a loader may return under any backend."""

import sys
from collections.abc import Iterator
from typing import Any

import keras


def is_stream(data: object) -> bool:
    return "tensorflow" in sys.modules and isinstance(data, sys.modules["tensorflow"].data.Dataset)


def is_endless(stream: Any) -> bool:
    return bool(stream.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY)


def _first_sizes(stream: Any) -> set[int | None]:
    shapes = (spec.shape for spec in keras.tree.flatten(stream.element_spec) if spec is not None)
    return {0 if shape.rank == 0 else shape[0] if shape.rank else None for shape in shapes}


def gives_single_rows(stream: Any) -> bool:
    """Tells whether its elements cannot be batches: one is a scalar, or their lengths differ."""
    sizes = _first_sizes(stream)
    return 0 in sizes or len(sizes - {None}) > 1


def with_batch_size(stream: Any, size: int) -> Any:
    if gives_single_rows(stream):
        return stream.batch(size)
    # Batches of one known size are what `drop_remainder` gives, and a model may rely on that.
    return stream.rebatch(size, drop_remainder=None not in _first_sizes(stream))


def batches_of(stream: Any, size: int, passes: int) -> Iterator[tuple[int, Any]]:
    """Passes over a set of `(x, y)`, batched or not: batches of `size`, numbered within each pass.

    One iterator serves all passes, since under a seed each new one would repeat the same draws.
    """
    import tensorflow as tf

    shapes = [spec.shape for spec in keras.tree.flatten(stream.element_spec)]
    leading = _first_sizes(stream)
    if leading == {None} or (len(leading) == 1 and (shapes[0].rank or 0) > 1):
        stream = stream.unbatch()
    options = tf.data.Options()
    # `fit` reads this from a worker's only thread, for which the pipeline would wait for ever.
    options.threading.private_threadpool_size = 1
    yield from (
        stream.batch(size).enumerate().repeat(passes).with_options(options).as_numpy_iterator()
    )
