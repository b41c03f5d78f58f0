"""What the engines need of TensorFlow or JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import keras

from harness.data.dataset import Array
from harness.training.plan import Trace

Batch = Any
"""What a model's step gets: its inputs, alone or in a tuple with labels and perhaps weights."""

Logs = dict[str, Any]

Mode = Literal["lean", "graph", "xla", "vmap", "eager"]
"""How a model's steps are executed. Modes round differently: see docs/engines.md."""


class Examples(NamedTuple):
    """Holds a batch for each of a model's three steps, or None for a step that is never taken."""

    training: Batch
    scoring: Batch | None
    inputs: Any | None


@dataclass
class Rows:
    """Makes batches of rows, whose order may change between epochs."""

    rows: Array
    size: int
    row_values: int
    prepare: Callable[[Array], Batch]

    @property
    def steps(self) -> int:
        return -(-len(self.rows) // self.size)

    def slabs(self) -> Iterator[Batch]:
        """Yields the rows in their present order, many batches at once."""
        order, at_once = self.rows, self.size * max(1, SLAB_VALUES // (self.row_values * self.size))
        for start in range(0, len(order), at_once):
            yield self.prepare(order[start : start + at_once])


class Slab(NamedTuple):
    """Holds the rows of a pass, or the next of them where they are too many for one call."""

    lanes: list[Batch]
    batch_size: int
    is_first: bool
    """Whether the metrics start anew."""
    is_last: bool


class Program(Protocol):
    """Runs a compiled model's traced steps, for one trial or for several side by side in lanes."""

    mode: Mode

    def executing(self) -> AbstractContextManager[None]:
        """Returns the context in which to call this program."""

    def load(self, states: list[list[Array]]) -> None:
        """Sets each lane's values of the model's, the optimizer's and the units' variables."""

    def run(
        self, epochs: int, training: Slab | None, scoring: Slab | None
    ) -> list[tuple[list[Logs], list[Logs]]]:
        """Trains and then scores, for each epoch, and returns each lane's logs of both.

        `training` holds each epoch's rows in turn. The logs of a part that is None mean nothing.
        """

    def show(self, lane: int) -> None:
        """Puts a lane's state in the Keras variables, which the next two methods ask."""

    def evaluate_shown(self, rows: Slab) -> Logs: ...

    def predict_shown(self, inputs: Any) -> Any: ...


class Batches(NamedTuple):
    """Holds consecutive batches of a pipeline, which may differ in their shapes."""

    values: Sequence[Any]
    """For each array of a batch, this holds the values of all the batches in one row."""
    shapes: Array
    """Each row holds one batch's shapes, one after another."""


class SharedLoop(Protocol):
    """Runs one traced step over batches, on the variables of any model that it is lent to."""

    mode: Mode

    def lend_to(self, state: Sequence[keras.Variable]) -> None: ...

    def __call__(self, batches: Batches, first: int, end: int) -> Logs:
        """Takes a step on each of these batches, and returns the last one's logs."""


class Sharing(Protocol):
    """What a backend needs so that `model.fit` can run on steps that another trial traced."""

    def signature(self, source: Any, size: int | None) -> Any:
        """Describes the batches of an iterator or `Rows`, with `size` rows or any number."""

    def stand_in(self, rows: Rows) -> Any:
        """Returns data with as many steps that costs `fit` nothing. Its `rows` are these."""

    def pull(self, iterator: Any, most: int) -> tuple[Batches, bool]:
        """Returns a slab of at most so many batches, and whether the iterator has ended."""

    def batch(self, batches: Batches, number: int, signature: Any) -> Batch: ...

    def fingerprint(
        self, step: Callable[[Batch], Logs], signature: Any, state: Callable[[], list[Any]]
    ) -> tuple[Trace, list[str]]:
        """Returns the step's trace and its logs' names. Tracing builds what the model lacks."""

    def trace(
        self,
        model: keras.Model,
        step: Callable[[Batch], Logs],
        signature: Any,
        state: Sequence[keras.Variable],
        mode: Mode,
        logged: list[str],
    ) -> SharedLoop:
        """Returns a loop whose logs hold the `logged` names."""


class Adapter(Protocol):
    sharing: Sharing | None
    TRACES_EACH_SIZE: bool
    """Whether a program is made for one batch size, and so may depend on it."""
    FIT_MODE: Mode
    """How `model.fit` executes steps by default."""

    def configure(self, repeatable: bool, own_code: bool = True) -> None:
        """Must run first. A repeatable process has one thread, and a GPU's exact kernels."""

    def use_threads(self, threads: int) -> None:
        """Gives each operation so many, in place of one. It must precede the first operation."""

    def gpu_name(self) -> str | None:
        """Returns the card that this process computes on."""

    def wait(self, model: keras.Model) -> None:
        """Returns when the device has finished the steps that `model.fit` has given it."""

    def take_peak_memory(self) -> int | None:
        """Returns the most bytes used on the GPU: since the last call, if the backend can tell."""

    def settings_in_force(self) -> dict[str, str]:
        """Returns what this process computes with, of all that changes a step's time."""

    def choose_mode(
        self, model: keras.Model, example: Any, settings: Mapping[str, Any], work: int
    ) -> Mode:
        """Chooses by rule, not by a stopwatch. `work` is an epoch's multiplications, roughly."""

    def as_data(self, model: keras.Model, rows: Rows) -> Any:
        """Returns what the model's `fit`, `evaluate` and `predict` take in place of arrays."""

    def step_once(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, Any]:
        """Returns Keras's logs of one step. This builds the model's loss and metrics."""

    def fingerprint(
        self,
        model: keras.Model,
        units: list[keras.Variable],
        examples: Examples,
        rows: int | None,
        whole: bool,
    ) -> Trace:
        """Traces the training step on batches of `rows`, or with `whole` all the steps."""

    def trace(
        self, model: keras.Model, units: list[keras.Variable], examples: Examples, mode: Mode
    ) -> Program: ...


ALL_CORES = "one a core"
RUNS_PYTHON = "its steps call back into Python"
OTHER_LOGS = "its steps report other figures than its metrics"

SLAB_VALUES = 1 << 21
"""Rows are prepared a slab at a time: small enough for the processor's cache, so that data of any
size streams through, and large enough that a call for each costs next to nothing."""

LANES = 32
"""Under `vmap`. Unused lanes are padded: another number would change a trial's rounding."""


def tensors(arrays: Any) -> Any:
    return keras.tree.map_structure(keras.ops.convert_to_tensor, arrays)


def switch(value: object) -> str:
    return "on" if value else "off"
