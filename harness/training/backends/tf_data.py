"""Reading `tf.data` sets, which a loader may return under any backend."""

import sys
from collections.abc import Iterator
from typing import Any

import keras

from harness.errors import InputError


def is_stream(data: object) -> bool:
    return "tensorflow" in sys.modules and isinstance(data, sys.modules["tensorflow"].data.Dataset)


def batches_of(stream: Any, size: int, passes: int) -> Iterator[tuple[int, Any]]:
    """Passes over a set of `(x, y)`, batched or not: batches of `size`, numbered within each pass.

    One iterator serves all passes, since under a seed each new one would repeat the same draws.
    """
    import tensorflow as tf

    if stream.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("its tf.data set never ends. Remove repeat().")
    if not isinstance(stream.element_spec, tuple) or len(stream.element_spec) != 2:
        raise InputError("its tf.data set should give pairs of inputs and labels.")
    shapes = [spec.shape for spec in keras.tree.flatten(stream.element_spec)]
    leading = {shape[0] if shape.rank else 0 for shape in shapes}
    if leading == {None} or (len(leading) == 1 and (shapes[0].rank or 0) > 1):
        stream = stream.unbatch()
    options = tf.data.Options()
    # `fit` reads this from a worker's only thread, for which the pipeline would wait for ever.
    options.threading.private_threadpool_size = 1
    yield from (
        stream.batch(size).enumerate().repeat(passes).with_options(options).as_numpy_iterator()
    )
