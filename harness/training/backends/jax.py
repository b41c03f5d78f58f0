"""All that is particular to JAX. There Keras's steps are pure functions of the model's state."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import keras
import numpy as np

from harness.data.dataset import Array
from harness.training.backends.adapter import (
    ALL_CORES,
    LANES,
    OTHER_LOGS,
    RUNS_PYTHON,
    Batch,
    Examples,
    Logs,
    Mode,
    Rows,
    Slab,
    tensors,
)
from harness.training.plan import Trace

TRACES_EACH_SIZE = True
FIT_MODE: Mode = "xla"
sharing = None

# Below this many multiplications an epoch, calls and launches cost more than the arithmetic of
# all lanes, padding included.
_WORK_FOR_VMAP = {"cpu": 1e6, "gpu": 1e8}


def configure(repeatable: bool, own_code: bool = True) -> None:
    """Threads and exact kernels are set in the environment, which XLA reads when it starts."""
    if repeatable:
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def use_threads(threads: int) -> None:
    if os.environ.get("PJRT_NPROC") != str(threads):
        flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_multi_thread_eigen=true"
        os.environ.update(PJRT_NPROC=str(threads), XLA_FLAGS=flags)


def gpu_name() -> str | None:
    device = jax.devices()[0]
    return str(device.device_kind) if device.platform == "gpu" else None


def wait(model: keras.Model) -> None:
    """Waits for the variables, which `fit` updates once a callback reads its model."""
    jax.block_until_ready(model.optimizer.variables[0].value)


def take_peak_memory() -> int | None:
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def settings_in_force() -> dict[str, str]:
    settings = {"threads": os.getenv("PJRT_NPROC") or ALL_CORES}
    if gpu_name():
        # By default JAX multiplies float32 matrices in TF32.
        precision = jax.config.jax_default_matmul_precision
        settings["TF32"] = "on" if precision is None else f"matmul precision {precision}"
    return settings


def choose_mode(model: keras.Model, example: Any, settings: Mapping[str, Any], work: int) -> Mode:
    if settings.get("run_eagerly"):
        return "eager"
    try:
        jax.eval_shape(partial(_predict_step, model), _weights(model), example)
    except Exception:
        # It has run eagerly on this example, so it is tracing that it cannot bear.
        return "eager"
    return "vmap" if work <= _WORK_FOR_VMAP["gpu" if gpu_name() else "cpu"] else "xla"


class _Batches(keras.utils.PyDataset):
    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self._rows = rows

    def __len__(self) -> int:
        return self._rows.steps

    def __getitem__(self, index: int) -> Batch:
        start = index * self._rows.size
        return self._rows.prepare(self._rows.rows[start : start + self._rows.size])


def as_data(model: keras.Model, rows: Rows) -> Any:
    if isinstance(rows.prepare(rows.rows[:1]), np.ndarray):
        # Keras puts a PyDataset's lone array in a tuple, where a step written for arrays gets none.
        for name in ("train_step", "test_step"):
            step = partial(getattr(type(model), name), model)
            setattr(model, name, lambda state, batch, step=step: step(state, batch[0]))
    return _Batches(rows)


def step_once(model: keras.Model, batch: Batch, training: bool) -> dict[str, Any]:
    inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(tensors(batch))
    outputs = model(inputs)
    given = [inputs, labels, outputs, *([] if weights is None else [weights])]
    model.compute_loss(*given)
    model.compute_metrics(*given)
    state = _state(model)
    step = partial(_train_step if training else _test_step, model)
    # Tracing finds the same faults as running would, and compiles nothing.
    logs, _ = step(state, batch) if model.run_eagerly else jax.eval_shape(step, state, batch)
    return dict(logs)


def fingerprint(
    model: keras.Model,
    units: list[keras.Variable],
    examples: Examples,
    rows: int | None,
    whole: bool,
) -> Trace:
    def steps(state: Any, unit_values: list[Any], given: Examples) -> Any:
        with _holding(units, unit_values):
            results = [_train_step(model, state, given.training)]
            if whole and given.scoring is not None:
                results.append(_test_step(model, state, given.scoring))
            if whole and given.inputs is not None:
                results.append(_predict_step(model, state[:2], given.inputs))
        return results

    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((rows or len(a), *a.shape[1:]), a.dtype), examples
    )
    lowered = jax.jit(steps, keep_unused=True).lower(_state(model), _values(units), shapes)
    text = lowered.as_text()
    logs = [sorted(logs) for logs, _ in lowered.out_info[:2]]
    python = re.search(r"custom_call @\w*python\w*callback", text) is not None
    others = any(names != sorted(model.get_metrics_result()) for names in logs)
    found = Trace(hashlib.sha256(text.encode()).hexdigest(), "", None, python)
    return replace(
        found, obstacle=RUNS_PYTHON if python else None, needs_fit=OTHER_LOGS if others else None
    )


def trace(
    model: keras.Model, units: list[keras.Variable], examples: Examples, mode: Mode
) -> "Program":
    return Program(model, units, mode)


def _values(variables: list[keras.Variable]) -> list[Any]:
    return [variable.value for variable in variables]


def _weights(model: keras.Model) -> tuple[list[Any], list[Any]]:
    return _values(model.trainable_variables), _values(model.non_trainable_variables)


def _state(model: keras.Model) -> tuple[list[Any], ...]:
    return *_weights(model), _values(model.optimizer.variables), _values(model.metrics_variables)


def _predict_step(model: keras.Model, weights: Any, inputs: Any) -> Any:
    return model.predict_step(tuple(weights), (inputs,))


def _train_step(model: keras.Model, state: Any, batch: Batch) -> Any:
    return model.train_step(state, batch)


def _test_step(model: keras.Model, state: Any, batch: Batch) -> Any:
    trainable, others, optimizer, metrics = state
    logs, (trainable, others, metrics) = model.test_step((trainable, others, metrics), batch)
    return logs, (trainable, others, optimizer, metrics)


@contextmanager
def _holding(variables: list[keras.Variable], values: list[Any]) -> Iterator[None]:
    """Lends values while tracing, or Keras would bake in any variable outside a step's state."""
    before = _values(variables)
    try:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)


class Program:
    """XLA compiles each of its functions once for each batch size and number of rows."""

    def __init__(self, model: keras.Model, units: list[keras.Variable], mode: Mode) -> None:
        self.mode = mode
        self._model = model
        self._units = units
        self._loaded = [*model.variables, *model.optimizer.variables, *units]
        self._groups = (
            *(model.trainable_variables, model.non_trainable_variables),
            *(model.optimizer.variables, model.metrics_variables, units),
        )
        model.reset_metrics()
        self._reset_metrics = [variable.numpy() for variable in model.metrics_variables]
        self._names: list[str] = []
        self._train = self._jit(_train_step, across_lanes=mode == "vmap")
        self._evaluate_one = self._jit(_test_step, across_lanes=False)
        self._evaluate = self._jit(_test_step, True) if mode == "vmap" else self._evaluate_one
        self._predict = jax.jit(partial(_predict_step, model))

    def executing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load(self, states: list[list[Array]]) -> None:
        values = dict(zip(map(id, self._loaded), self._stacked(states), strict=True))
        reset = self._stacked([self._reset_metrics])
        values |= dict(zip(map(id, self._model.metrics_variables), reset, strict=True))
        self._state = jax.device_put([[values[id(v)] for v in group] for group in self._groups])

    def run(
        self, epochs: int, training: Slab | None, scoring: Slab | None
    ) -> list[tuple[list[Logs], list[Logs]]]:
        return [
            (self._pass(self._train, training, epoch, epochs), self._pass(self._evaluate, scoring))
            for epoch in range(epochs)
        ]

    def _pass(self, loop: Any, slab: Slab | None, epoch: int = 0, epochs: int = 1) -> list[Logs]:
        if slab is None:
            return [{}] * LANES
        lanes = slab.lanes
        if epochs > 1:
            lanes = jax.tree.map(lambda a: a.reshape(epochs, -1, *a.shape[1:])[epoch], lanes)
        self._state, logs = loop(self._state, self._stacked(lanes), slab.is_first, slab.batch_size)
        by_lane = np.asarray(logs).reshape(-1, len(self._names))[: len(slab.lanes)]
        return [dict(zip(self._names, figures, strict=True)) for figures in by_lane]

    def show(self, lane: int) -> None:
        for group, values in zip(self._groups, self._state, strict=True):
            for variable, value in zip(group, values, strict=True):
                variable.assign(np.asarray(value)[lane] if self.mode == "vmap" else value)

    def evaluate_shown(self, rows: Slab) -> Logs:
        if rows.is_first:
            self._shown = [_values(group) for group in self._groups]
        [batch], size, restart, _ = rows
        self._shown, logs = self._evaluate_one(self._shown, batch, restart, size)
        return dict(zip(self._names, np.asarray(logs), strict=True))

    def predict_shown(self, inputs: Any) -> Any:
        outputs, others = self._predict(_weights(self._model), inputs)
        # Inference moves these on if it draws Dropout's masks.
        for variable, value in zip(self._groups[1], others, strict=True):
            variable.assign(value)
        return jax.tree.map(np.asarray, outputs)

    def _stacked(self, lanes: list[Any]) -> Any:
        if self.mode != "vmap":
            return lanes[0]
        padded = lanes + lanes[:1] * (LANES - len(lanes))
        return jax.tree.map(lambda *each: np.stack(each), *padded)

    def _jit(self, step: Callable[..., Any], across_lanes: bool) -> Any:
        def run(state: Any, rows: Batch, restart: Any, size: int) -> Any:
            one = partial(self._loop, partial(step, self._model), size, restart)
            return (jax.vmap(one) if across_lanes else one)(state, rows)

        return jax.jit(run, static_argnames="size")

    def _loop(
        self, step: Callable[..., Any], size: int, restart: Any, state: Any, rows: Batch
    ) -> Any:
        *weights, metrics, units = state
        metrics = jax.tree.map(partial(jax.numpy.where, restart), self._reset_metrics, metrics)
        carried = (*weights, metrics)
        whole, rest = divmod(len(jax.tree.leaves(rows)[0]), size)
        batches = jax.tree.map(lambda a: a[: whole * size].reshape(whole, size, *a.shape[1:]), rows)

        def advance(before: Any, batch: Batch) -> tuple[Any, None]:
            return tuple(map(list, step(before, batch)[1])), None

        with _holding(self._units, units):
            if whole:
                carried, _ = jax.lax.scan(advance, carried, batches)
            if rest:
                carried, _ = advance(carried, jax.tree.map(lambda a: a[whole * size :], rows))
        mapping = list(zip(self._model.metrics_variables, carried[-1], strict=True))
        with keras.StatelessScope(mapping):
            logs = self._model.get_metrics_result()
        self._names = list(logs)
        return [*carried, units], jax.numpy.stack(list(logs.values())).astype("float32")
