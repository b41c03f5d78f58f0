"""The fast engine: Keras's own steps in a loop that is traced once and serves many trials."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Split
from harness.plan import Draw
from harness.results import TrialResult
from harness.suite.cells import Cell
from harness.training import tensorflow_backend as backend
from harness.training.blueprint import Blueprint, epoch_order
from harness.training.optimizers import make_optimizer
from harness.training.recording import Recording

# Rows are prepared a slab at a time: small enough for the processor's cache, so that data of any
# size streams through, and large enough that calling the program costs next to nothing.
_SLAB_VALUES = 1 << 20
_KEPT_WEIGHT_BYTES = 1 << 28


def _values(variables: list[keras.Variable]) -> list[Array]:
    return [variable.numpy() for variable in variables]


class InitialWeights:
    """A model's variables for each seed, drawn once for all optimizers."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._source = blueprint.source
        self._by_seed: dict[int, list[Array]] = {}

    def of(self, seed: int) -> list[Array]:
        if seed not in self._by_seed:
            # Unlike get_weights(), `variables` includes the state of Dropout's generator.
            values = _values(self._source.build(seed).variables)
            size = sum(value.nbytes for value in values)
            if size * len(self._by_seed) > _KEPT_WEIGHT_BYTES:
                self._by_seed.popitem()
            self._by_seed[seed] = values
        return self._by_seed[seed]


class CompiledEngine:
    """Trains the cells that share one `Cell.program`, one trial after another."""

    def __init__(
        self, blueprint: Blueprint, weights: InitialWeights, cell: Cell, split: Split
    ) -> None:
        self._blueprint = blueprint
        self._weights = weights
        self.model = model = blueprint.compiled_model(cell, split, rearranged=True)
        self._model_variables = list(model.variables)
        self._fresh_optimizer = _values(model.optimizer.variables)
        self._rate_position = next(
            (i for i, v in enumerate(model.optimizer.variables) if v.name == "learning_rate"), None
        )
        self._optimizer_is_constant = self._starts_alike_for_all_trials(cell)
        # This builds the loss and the metrics, which cannot be done inside the loop.
        model.test_step(backend.tensors(blueprint.example(weighted=False)))
        state = self._model_variables + model.optimizer.variables
        self._program = backend.Program(
            model,
            state + blueprint.objective.unit_variables,
            blueprint.example(weighted=True),
            blueprint.mode,
        )

    def train(self, cell: Cell, draw: Draw) -> TrialResult:
        self._split = split = draw.split
        self._evaluation_size = self._blueprint.evaluation_batch_size(cell)
        weights = self._weights.of(split.seed)
        units = self._blueprint.objective.unit_values(split)
        state = weights + self._optimizer_state(cell, weights) + units
        recording = Recording(self._blueprint, cell, draw, self)
        with self._program.executing():
            self._program.load(state)
            for epoch in range(cell.epochs):
                rows = epoch_order(split, epoch)
                logs = self._pass(self._program.train, rows, cell.batch_size, weighted=True)
                recording.add_epoch(logs, self.evaluate(split.validation))
                if recording.finished:
                    break
            # With use_ema, this puts the averaged weights in place, as `fit` does when it ends.
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
            return recording.result("compiled", self._program.mode)

    def evaluate(self, rows: Array) -> Mapping[str, Any]:
        return self._pass(self._program.evaluate, rows, self._evaluation_size, weighted=False)

    def predict(self, rows: Array) -> Array:
        size = self._evaluation_size
        batches = (rows[start : start + size] for start in range(0, len(rows), size))
        inputs = (self._blueprint.inputs(self._split, batch) for batch in batches)
        return np.concatenate([self._program.predict(batch) for batch in inputs])

    def _pass(
        self, loop: Callable[..., Mapping[str, Any]], rows: Array, batch_size: int, weighted: bool
    ) -> Mapping[str, Any]:
        batch_size = min(batch_size, len(rows))
        for index, slab in enumerate(self._slabs(rows, batch_size)):
            logs = loop(self._blueprint.batch(self._split, slab, weighted), batch_size, index == 0)
        return logs

    def _slabs(self, rows: Array, batch_size: int) -> Iterator[Array]:
        size = batch_size * max(1, _SLAB_VALUES // (self._blueprint.row_values * batch_size))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _optimizer_state(self, cell: Cell, weights: list[Array]) -> list[Array]:
        if not self._optimizer_is_constant:
            return self._new_optimizer_state(cell, cell.learning_rate, weights)
        return self._with_rate(self._fresh_optimizer, cell.learning_rate)

    def _with_rate(self, state: list[Array], rate: float) -> list[Array]:
        position = self._rate_position
        return [np.asarray(rate, v.dtype) if i == position else v for i, v in enumerate(state)]

    def _new_optimizer_state(self, cell: Cell, rate: float, weights: list[Array]) -> list[Array]:
        for variable, value in zip(self._model_variables, weights, strict=True):
            variable.assign(value)
        optimizer = make_optimizer(cell.optimizer, rate, self._blueprint.plan.folder)
        if type(optimizer) is not type(self.model.optimizer):
            # Under mixed_float16, `compile` wrapped it.
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        optimizer.build(self.model.trainable_variables)
        return _values(optimizer.variables)

    def _starts_alike_for_all_trials(self, cell: Cell) -> bool:
        """False where a new optimizer copies the weights, or makes state out of its rate."""
        rate = cell.learning_rate / 2
        other_weights = [value + value.dtype.type(1) for value in _values(self._model_variables)]
        other = self._new_optimizer_state(cell, rate, other_weights)
        expected = self._with_rate(self._fresh_optimizer, rate)
        return all(map(np.array_equal, other, expected))
