"""All that is particular to TensorFlow."""

import math
import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.data.dataset import Array
from harness.training.backends.adapter import (
    ALL_CORES,
    Batch,
    Examples,
    Logs,
    Mode,
    Rows,
    Slab,
    switch,
    tensors,
)
from harness.training.backends.tensorflow_fingerprint import fingerprint as fingerprint
from harness.training.backends.tensorflow_loop import Loop, signature_of, traced
from harness.training.backends.tensorflow_modes import arrange, in_mode, nodes_of, rewriting
from harness.training.backends.tensorflow_modes import gpu_name as gpu_name
from harness.training.backends.tensorflow_shared import Sharing, standing_for

TRACES_EACH_SIZE = False
FIT_MODE: Mode = "graph"
sharing: Sharing | None = Sharing()

# For small operations Grappler and oneDNN's rewriting cost more than they gain, so `lean` does
# without them. These operations, and large models, are much faster with them.
_ONEDNN_OPERATIONS = ("Conv", "Pool", "BatchMatMul", "Einsum")
_MOST_LEAN_PARAMETERS = 250_000


def configure(repeatable: bool, own_code: bool = True) -> None:
    tf.get_logger().setLevel("ERROR")
    if repeatable:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        # One is quicker, but a `py_function` that calls a `tf.function` waits for a second.
        # The number changes no rounding.
        tf.config.threading.set_inter_op_parallelism_threads(2 if own_code else 1)
        if gpu_name():
            tf.config.experimental.enable_op_determinism()


def use_threads(threads: int) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(threads)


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


def as_data(model: keras.Model, rows: Rows) -> Any:
    """Python prepares many batches at once, and `tf.data` cuts them apart."""
    size, count = rows.size, len(rows.rows)

    def batches(*slab: Any) -> Any:
        def batch(start: Any) -> Batch:
            cut = keras.tree.map_structure(lambda values: values[start : start + size], slab)
            # As for arrays, the size is part of a step's trace where all batches have it.
            for values in keras.tree.flatten(cut) if count % size == 0 else ():
                values.set_shape([size, *values.shape[1:]])
            return cut if isinstance(example, tuple) else cut[0]

        length = tf.shape(keras.tree.flatten(slab)[0], tf.int64)[0]
        return tf.data.Dataset.range(0, length, size).map(_unconverted(batch))

    example = rows.prepare(rows.rows[:1])
    data = tf.data.Dataset.from_generator(rows.slabs, output_signature=signature_of(example))
    steps = tf.data.experimental.assert_cardinality(rows.steps)
    return standing_for(rows, data.flat_map(_unconverted(batches)).apply(steps))


_unconverted = tf.autograph.experimental.do_not_convert


def step_once(model: keras.Model, batch: Batch, training: bool) -> dict[str, Any]:
    return dict((model.train_step if training else model.test_step)(tensors(batch)))


def trace(
    model: keras.Model, units: list[keras.Variable], examples: Examples, mode: Mode
) -> "Program":
    return Program(model, [*model.variables, *model.optimizer.variables, *units], examples, mode)


def choose_mode(model: keras.Model, example: Any, settings: Mapping[str, Any], work: int) -> Mode:
    if settings.get("run_eagerly") or tf.config.functions_run_eagerly():
        return "eager"
    try:
        forward = traced(lambda inputs: model.predict_step((inputs,)), signature_of(example))
    except Exception:
        # It has run eagerly on this example, so it is tracing that it cannot bear.
        return "eager"
    # On a GPU, trials use deterministic kernels, and with those Keras turns XLA off.
    if settings.get("jit_compile") and not gpu_name():
        return "xla"
    if gpu_name() or model.count_params() > _MOST_LEAN_PARAMETERS:
        return "graph"
    names = (node.op for node in nodes_of(forward))
    return "graph" if any(word in op for op in names for word in _ONEDNN_OPERATIONS) else "lean"


class Program:
    """A compiled model's steps, traced once. Its weights and the batch size can change."""

    def __init__(
        self, model: keras.Model, state: list[keras.Variable], examples: Examples, mode: Mode
    ) -> None:
        self.model = model
        self._examples = examples
        self._state = state
        given = [example for example in examples[:2] if example is not None]
        steps = [in_mode(model, step, mode) for step in (model.train_step, model.test_step)]
        self._loop, self.mode, self.executing = arrange(
            partial(Loop, model, examples=examples), steps[: len(given)], signature_of(given), mode
        )
        # One argument for each dtype, since TensorFlow spends 40 microseconds on each.
        self._by_dtype: dict[str, list[int]] = {}
        for place, variable in enumerate(self._state):
            self._by_dtype.setdefault(variable.dtype, []).append(place)

        def load(*joined: Any) -> None:
            for places, values in zip(self._by_dtype.values(), joined, strict=True):
                variables = [self._state[place] for place in places]
                parts = tf.split(values, [math.prod(variable.shape) for variable in variables])
                for variable, part in zip(variables, parts, strict=True):
                    variable.assign(tf.reshape(part, variable.shape))

        with self.executing():
            self._load = traced(load, *(tf.TensorSpec((None,), dtype) for dtype in self._by_dtype))

    def load(self, states: list[list[Array]]) -> None:
        groups = ([states[0][place] for place in places] for places in self._by_dtype.values())
        self._load(*(tf.constant(np.concatenate(group, axis=None)) for group in groups))

    def run(
        self, epochs: int, training: Slab | None, scoring: Slab | None
    ) -> list[tuple[list[Logs], list[Logs]]]:
        return [([trained], [scored]) for trained, scored in self._loop(epochs, training, scoring)]

    def show(self, lane: int) -> None:
        """Does nothing, since the only lane trains in the Keras variables themselves."""

    def evaluate_shown(self, rows: Slab) -> Logs:
        return self._loop(1, None, rows)[0][1]

    def predict_shown(self, inputs: Any) -> Any:
        with rewriting(self.mode != "lean"):
            outputs = self._predict(keras.tree.map_structure(tf.constant, inputs))
        return keras.tree.map_structure(np.asarray, outputs)

    @cached_property
    def _predict(self) -> Any:
        step = in_mode(self.model, self.model.predict_step, self.mode)
        return traced(lambda inputs: step((inputs,)), signature_of(self._examples.inputs))
