"""All that is particular to TensorFlow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from harness.data.dataset import Array
from harness.errors import InputError

Mode = Literal["lean", "graph", "xla", "eager"]
"""How a model's steps are executed.

`lean` runs the graph's operations one after another, without Grappler or oneDNN's rewriting: for
small operations those cost more than they gain. Convolutions need oneDNN, and so take `graph`.
"""

_ONEDNN_OPERATIONS = ("Conv", "Pool")


def configure(single_threaded: bool) -> None:
    """Call this before TensorFlow runs anything."""
    tf.config.set_visible_devices([], "GPU")
    tf.get_logger().setLevel("ERROR")
    if single_threaded:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)


def tensors(arrays: Any) -> Any:
    return keras.tree.map_structure(tf.constant, arrays)


def is_stream(data: object) -> bool:
    return isinstance(data, tf.data.Dataset)


def stream_batches(stream: Any, size: int) -> Iterator[Any]:
    """One pass over a `tf.data` set of `(x, y)`, batched or not, as arrays of `size` rows."""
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
    yield from stream.batch(size).with_options(options).as_numpy_iterator()


def _signature(example: Any) -> Any:
    return keras.tree.map_structure(lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), example)


def _trace(function: Callable[..., Any], *signature: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def choose_mode(model: keras.Model, example: Any, settings: Mapping[str, Any]) -> Mode:
    """By the model's definition, never by a stopwatch: modes round differently."""
    if settings.get("run_eagerly"):
        return "eager"
    try:
        forward = _trace(lambda inputs: model.predict_step((inputs,)), _signature(example))
    except Exception:
        # It has run eagerly on this example, so it is tracing that it cannot bear.
        return "eager"
    if settings.get("jit_compile"):
        return "xla"
    names = (node.op for node in _nodes(forward))
    return "graph" if any(word in op for op in names for word in _ONEDNN_OPERATIONS) else "lean"


def _nodes(traced: Any) -> list[Any]:
    graph = traced.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def _is_sequential(traced: Any) -> bool:
    """A branch or a call waits for a second thread, which `lean` does not have: it would hang."""
    return not any(
        "PyFunc" in node.op
        or (
            "While" not in node.op
            and any(a.HasField("func") or a.list.func for a in node.attr.values())
        )
        for node in _nodes(traced)
    )


@contextmanager
def _executing(mode: Mode) -> Iterator[None]:
    if mode != "lean":
        yield
        return
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@cache
def _scalar(value: int) -> Any:
    return tf.constant(value, tf.int32)


class Loop:
    """Takes a step on each batch of the rows that it is given, and returns the metrics so far."""

    def __init__(
        self, model: keras.Model, step: Callable[[Any], Any], example: tuple[Any, ...]
    ) -> None:
        def reset(count: Any) -> tuple[Any]:
            model.reset_metrics()
            return (count - 1,)

        def run(batch_size: Any, restart: Any, *arrays: Any) -> Any:
            def take_step(start: Any) -> tuple[Any]:
                end = start + batch_size
                step(keras.tree.pack_sequence_as(example, [array[start:end] for array in arrays]))
                return (end,)

            # A loop of one turn or none, because `lean` cannot run a branch.
            tf.while_loop(lambda count: count > 0, reset, (restart,))
            rows = tf.shape(arrays[0])[0]
            tf.while_loop(lambda start: start < rows, take_step, (0,), parallel_iterations=1)
            logs = model.get_metrics_result()
            self._names = list(logs)
            return tf.stack([tf.cast(value, tf.float32) for value in logs.values()])

        scalar = tf.TensorSpec((), tf.int32)
        self.traced = _trace(run, scalar, scalar, *keras.tree.flatten(_signature(example)))

    def __call__(self, batch: Any, batch_size: int, restart: bool) -> dict[str, Any]:
        arrays = map(tf.constant, keras.tree.flatten(batch))
        values = self.traced(_scalar(batch_size), _scalar(int(restart)), *arrays)
        return dict(zip(self._names, values.numpy(), strict=True))


class Program:
    """A compiled model's steps, traced once. Its weights and the batch size can change."""

    def __init__(
        self, model: keras.Model, state: list[keras.Variable], example: tuple[Any, ...], mode: Mode
    ) -> None:
        self.model = model
        self._example = example
        self._state = state
        self.mode = mode
        self._trace_all()
        if mode == "lean" and not all(
            _is_sequential(f.traced) for f in (self.train, self.evaluate)
        ):
            self.mode = "graph"
            self._trace_all()

    def _trace_all(self) -> None:
        def load(*values: Any) -> None:
            for variable, value in zip(self._state, values, strict=True):
                variable.assign(value)

        model = self.model
        with self.executing():
            self._load = _trace(load, *(tf.TensorSpec(v.shape, v.dtype) for v in self._state))
            self.train = Loop(model, self._step(model.train_step), self._example)
            self.evaluate = Loop(model, self._step(model.test_step), self._example[:2])

    def executing(self) -> Any:
        """The context in which to call this program."""
        return _executing(self.mode)

    def load(self, values: list[Array]) -> None:
        """Set each variable of `state`."""
        self._load(*map(tf.constant, values))

    def predict(self, inputs: Any) -> Array:
        return np.asarray(self._predict(tensors(inputs)))

    @cached_property
    def _predict(self) -> Any:
        step = self._step(self.model.predict_step)
        return _trace(lambda inputs: step((inputs,)), _signature(self._example[0]))

    def _step(self, step: Callable[[Any], Any]) -> Any:
        jit = self.mode == "xla" and self.model.jit_compile
        return tf.function(step, jit_compile=True, autograph=False) if jit else step
