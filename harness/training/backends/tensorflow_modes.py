"""Executing a loop of TensorFlow steps in a mode, or in the nearest one that the steps allow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import keras
import tensorflow as tf

from harness.training.backends.adapter import Batch, Mode

Step = Callable[[Batch], Any]


class HasTrace(Protocol):
    traced: Any


L = TypeVar("L", bound=HasTrace)


class Arranged(NamedTuple, Generic[L]):
    loop: L
    mode: Mode
    executing: Callable[[], AbstractContextManager[None]]
    """Returns the context in which to call the loop."""


@cache
def gpu_name() -> str | None:
    for card in tf.config.list_physical_devices("GPU"):
        return str(tf.config.experimental.get_device_details(card).get("device_name", card.name))
    return None


def nodes_of(function: Any) -> list[Any]:
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def in_mode(model: keras.Model, step: Step, mode: Mode) -> Step:
    jit = mode == "xla" and model.jit_compile
    return cast(Step, tf.function(step, jit_compile=True, autograph=False)) if jit else step


def arrange(
    trace_loop: Callable[[Sequence[Step]], L],
    steps: Sequence[Step],
    signatures: Sequence[Any],
    mode: Mode,
) -> Arranged[L]:
    """Has `trace_loop` trace a loop around the steps, whose batches have these signatures."""

    def traced_in(
        executing: Callable[[], AbstractContextManager[None]], steps: Sequence[Step], mode: Mode
    ) -> Arranged[L]:
        with executing():
            return Arranged(trace_loop(steps), mode, executing)

    if mode == "lean":
        lean = traced_in(_lean, steps, mode)
        if _is_sequential(lean.loop.traced):
            return lean
        mode = "graph"
    elif mode == "graph" and not gpu_name():
        with _in_one_thread():
            calls = list(map(_as_a_call, steps, signatures))
        if all(_is_sequential(call, loops=False) for call in calls):
            # A one-thread loop hands each step to a thread of the pool, and waits. The usual
            # executor runs it in the loop's own, which is quicker where the pool has no other.
            alone = tf.config.threading.get_inter_op_parallelism_threads() == 1
            steps = [partial(_call_in_one_thread, call) for call in calls]
            arranged = traced_in(nullcontext if alone else _in_one_thread, steps, mode)
            # Each call is rewritten by itself. Rewriting the loop too would do that work twice.
            return arranged._replace(executing=partial(rewriting, False) if alone else _lean)
    return traced_in(nullcontext, steps, mode)


def _is_sequential(function: Any, loops: bool = True) -> bool:
    """Rules out branches and calls, on which the single-threaded executor could hang."""
    return not any(
        "PyFunc" in node.op
        or (
            not (loops and "While" in node.op)
            and any(a.HasField("func") or a.list.func for a in node.attr.values())
        )
        for node in nodes_of(function)
    )


def _in_one_thread() -> AbstractContextManager[None]:
    """This executor spends a fraction of the usual one's time between operations."""
    return cast(
        "AbstractContextManager[None]",
        tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"),
    )


@contextmanager
def _lean() -> Iterator[None]:
    with rewriting(False), _in_one_thread():
        yield


@contextmanager
def rewriting(on: bool) -> Iterator[None]:
    """Turns Grappler on or off for the functions that are called meanwhile."""
    was_off = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_off})


def _as_a_call(step: Step, signature: Any) -> Any:
    """Makes the step a call: oneDNN's kernels do not reach the body of a one-thread loop."""

    def without_logs(batch: Batch) -> None:
        step(batch)

    function = tf.function(
        without_logs, autograph=False, experimental_attributes={"_noinline": True}
    )
    return function.get_concrete_function(signature)


def _call_in_one_thread(step: Any, batch: Batch) -> None:
    with _in_one_thread():
        step(batch)
