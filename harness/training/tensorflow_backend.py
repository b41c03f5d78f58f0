"""All that is particular to TensorFlow."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.data.dataset import Array
from harness.training.adapter import ALL_CORES, Batch, Mode, switch, tensors

# For small operations Grappler and oneDNN's rewriting cost more than they gain, so `lean` does
# without them. These operations, and large models, are much faster with them.
_ONEDNN_OPERATIONS = ("Conv", "Pool", "BatchMatMul", "Einsum")
_MOST_LEAN_PARAMETERS = 250_000


def configure(repeatable: bool) -> None:
    tf.get_logger().setLevel("ERROR")
    if repeatable:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        if gpu_name():
            tf.config.experimental.enable_op_determinism()


@cache
def gpu_name() -> str | None:
    for card in tf.config.list_physical_devices("GPU"):
        return str(tf.config.experimental.get_device_details(card).get("device_name", card.name))
    return None


def wait(model: keras.Model) -> None:
    # On a CPU a step has ended when its call returns.
    if gpu_name():
        tf.test.experimental.sync_devices()


def take_peak_memory() -> int | None:
    if not gpu_name():
        return None
    peak = tf.config.experimental.get_memory_info("GPU:0")["peak"]
    tf.config.experimental.reset_memory_stats("GPU:0")
    return int(peak)


def settings_in_force() -> dict[str, str]:
    threading = tf.config.threading
    within = threading.get_intra_op_parallelism_threads() or os.getenv("TF_NUM_INTRAOP_THREADS")
    between = threading.get_inter_op_parallelism_threads() or os.getenv("TF_NUM_INTEROP_THREADS")
    threads = f"{within or ALL_CORES} intra-op, {between or ALL_CORES} inter-op"
    settings = {
        "threads": threads if within or between else ALL_CORES,
        "TF_XLA_FLAGS": os.getenv("TF_XLA_FLAGS", ""),
    }
    if gpu_name():
        return settings | {
            "TF32": switch(tf.config.experimental.tensor_float_32_execution_enabled())
        }
    return settings | {"oneDNN": switch(_uses_onednn())}


def _uses_onednn() -> bool:
    """Its default depends on the processor, and no public function tells: see what runs."""
    old = tf.compat.v1
    with tf.Graph().as_default(), old.Session() as session:
        given = old.placeholder(tf.float32, (1, 4, 4, 1))
        pooled, ran = tf.nn.avg_pool2d(given, 2, 2, "VALID"), old.RunMetadata()
        options = old.RunOptions(output_partition_graphs=True)
        session.run(pooled, {given: np.zeros(given.shape)}, options, ran)
    return any("Mkl" in node.op for graph in ran.partition_graphs for node in graph.node)


def step_once(model: keras.Model, batch: Batch, training: bool) -> dict[str, Any]:
    return dict((model.train_step if training else model.test_step)(tensors(batch)))


def trace(model: keras.Model, units: list[keras.Variable], example: Batch, mode: Mode) -> "Program":
    return Program(model, [*model.variables, *model.optimizer.variables, *units], example, mode)


def _signature(example: Any) -> Any:
    return keras.tree.map_structure(lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), example)


def _trace(function: Callable[..., Any], *signature: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def choose_mode(model: keras.Model, example: Any, settings: Mapping[str, Any], work: int) -> Mode:
    if settings.get("run_eagerly"):
        return "eager"
    try:
        forward = _trace(lambda inputs: model.predict_step((inputs,)), _signature(example))
    except Exception:
        # It has run eagerly on this example, so it is tracing that it cannot bear.
        return "eager"
    # On a GPU, trials use deterministic kernels, and with those Keras turns XLA off.
    if settings.get("jit_compile") and not gpu_name():
        return "xla"
    if gpu_name() or model.count_params() > _MOST_LEAN_PARAMETERS:
        return "graph"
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

    def __init__(self, model: keras.Model, step: Callable[[Any], Any], example: Batch) -> None:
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
        self, model: keras.Model, state: list[keras.Variable], example: Batch, mode: Mode
    ) -> None:
        self.model = model
        self._example = example
        self._state = state
        self.mode = mode
        self._trace_all()
        if mode == "lean" and not all(
            _is_sequential(f.traced) for f in (self._train, self._evaluate)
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
            self._train = Loop(model, self._step(model.train_step), self._example)
            self._evaluate = Loop(model, self._step(model.test_step), self._example[:2])

    def executing(self) -> AbstractContextManager[None]:
        return _executing(self.mode)

    def load(self, states: list[list[Array]]) -> None:
        self._load(*map(tf.constant, states[0]))

    def train(self, rows: list[Batch], size: int, restart: bool) -> list[dict[str, Any]]:
        return [self._train(rows[0], size, restart)]

    def evaluate(self, rows: list[Batch], size: int, restart: bool) -> list[dict[str, Any]]:
        return [self._evaluate(rows[0], size, restart)]

    def show(self, lane: int) -> None:
        """The only lane trains in the Keras variables themselves."""

    def evaluate_shown(self, rows: Batch, size: int, restart: bool) -> dict[str, Any]:
        return self._evaluate(rows, size, restart)

    def predict_shown(self, inputs: Any) -> Array:
        return np.asarray(self._predict(keras.tree.map_structure(tf.constant, inputs)))

    @cached_property
    def _predict(self) -> Any:
        step = self._step(self.model.predict_step)
        return _trace(lambda inputs: step((inputs,)), _signature(self._example[0]))

    def _step(self, step: Callable[[Any], Any]) -> Any:
        jit = self.mode == "xla" and self.model.jit_compile
        return tf.function(step, jit_compile=True, autograph=False) if jit else step
