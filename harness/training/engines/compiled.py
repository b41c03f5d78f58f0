"""The fast engine: Keras's own steps in a loop that is traced once and serves many trials."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Split
from harness.results.records import TrialResult
from harness.suite.cells import Cell
from harness.training.backends import backend
from harness.training.backends.adapter import SLAB_VALUES, Logs, Slab
from harness.training.engines.recording import Recording, looks_between_epochs, state_kept
from harness.training.known_task import KnownTask
from harness.training.models.blueprint import Blueprint
from harness.training.models.joined_updates import join_updates
from harness.training.models.source import values_of
from harness.training.names import make_optimizer
from harness.training.plan import Draw
from harness.training.traces import build_logs

_KEPT_WEIGHT_BYTES = 1 << 25


class InitialWeights:
    """Holds a model's variables for each seed, drawn once for all optimizers."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._source = blueprint.source
        self._by_seed: dict[int, list[Array]] = {}

    def prepare(self, seeds: Collection[int]) -> None:
        for seed in seeds:
            self.of(seed, keep=seeds)

    def of(self, seed: int, keep: Collection[int] = ()) -> list[Array]:
        if seed not in self._by_seed:
            values = self._source.initial_values(seed)
            if sum(value.nbytes for value in values) * len(self._by_seed) > _KEPT_WEIGHT_BYTES:
                self._by_seed = {s: kept for s, kept in self._by_seed.items() if s in keep}
            self._by_seed[seed] = values
        return self._by_seed[seed]


def _slabs(
    blueprint: Blueprint,
    lanes: list[tuple[Split, Array]],
    batch_size: int,
    weighted: bool = False,
    whole: bool = False,
) -> Iterator[Slab]:
    """Prepares each lane's rows, a slab at a time or `whole`."""
    if not (count := len(lanes[0][1])):
        return
    batches = max(1, SLAB_VALUES // (blueprint.batches.row_values * batch_size))
    size = count if whole else batch_size * batches
    for start in range(0, count, size):
        end = start + size
        rows = [blueprint.batches.of(split, its[start:end], weighted) for split, its in lanes]
        yield Slab(rows, batch_size, is_first=start == 0, is_last=end >= count)


class _Lane:
    """One trial in a program. Once it has ended its lane runs on, unread."""

    def __init__(
        self, blueprint: Blueprint, engine: "CompiledEngine", number: int, cell: Cell, draw: Draw
    ) -> None:
        self._blueprint = blueprint
        self._engine = engine
        self.model = engine.model
        self._number = number
        self._split = draw.split
        self._size = blueprint.batches.evaluation_size(cell)
        self._recording = Recording(blueprint, cell, draw, self)
        self._ended = False
        self.result: TrialResult | None = None

    def add_epoch(self, train: dict[str, Any], validation: dict[str, Any], last: bool) -> None:
        if not self._ended:
            self._recording.add_epoch(train, validation)
            self._ended = last or self._recording.finished
            if self._ended:
                self.result = self._recording.result("compiled", self._engine.program.mode)

    def show(self) -> None:
        """Puts this trial's weights in the engine's model."""
        self._engine.program.show(self._number)
        if self._ended:
            # With use_ema, this puts the averaged weights in place, as `fit` does when it ends.
            model = self._engine.model
            model.optimizer.finalize_variable_values(model.trainable_weights)

    def evaluate(self, rows: Array, size: int | None = None) -> dict[str, Any]:
        self.show()
        slabs = _slabs(self._blueprint, [(self._split, rows)], min(size or self._size, len(rows)))
        with state_kept(self.model):
            return [self._engine.program.evaluate_shown(slab) for slab in slabs][-1]

    def predict(self, rows: Array) -> Any:
        self.show()
        batches = (rows[start : start + self._size] for start in range(0, len(rows), self._size))
        inputs = (self._blueprint.batches.inputs(self._split, batch) for batch in batches)
        with state_kept(self.model):
            outputs = [self._engine.program.predict_shown(batch) for batch in inputs]
        return keras.tree.map_structure(lambda *each: np.concatenate(each), *outputs)


class CompiledEngine:
    """Trains the trials that share one `Job.program`, one group after another."""

    def __init__(
        self, blueprint: Blueprint, weights: InitialWeights, cell: Cell, split: Split
    ) -> None:
        self._blueprint = blueprint
        self._weights = weights
        self.model = model = blueprint.compiled_model(cell, split, rearranged=True)
        self._model_variables = list(model.variables)
        self._new_optimizer = values_of(model.optimizer.variables)
        self._rate_position = next(
            (i for i, v in enumerate(model.optimizer.variables) if v.name == "learning_rate"), None
        )
        self._optimizer_is_constant = not (
            cell.optimizer.is_custom or self._is_built_whole(cell)
        ) and self._starts_alike_for_all_trials(cell)
        if self._optimizer_is_constant and self._may_join_updates():
            join_updates(model)
            self._new_optimizer = values_of(model.optimizer.variables)
        self._built: dict[tuple[str, int], list[Array]] = {}
        examples = blueprint.batches.examples(cell)
        build_logs(model, examples)
        self.program = backend.trace(model, blueprint.task.unit_variables, examples, blueprint.mode)

    def _may_join_updates(self) -> bool:
        """Graph rewriting rounds by shapes, and a custom task's export keeps the optimizer."""
        blueprint = self._blueprint
        is_all_keras = not blueprint.has_code or blueprint.configuration is not None
        return blueprint.mode == "lean" and is_all_keras and isinstance(blueprint.task, KnownTask)

    def _is_built_whole(self, cell: Cell) -> bool:
        """Tells whether only the builder knows the state in which the cell's trials start."""
        return bool(self._blueprint.source.axes or {"optimizer", "learning_rate"} & set(cell.own))

    def prepare(self, trials: Sequence[tuple[Cell, Draw]]) -> None:
        """Seeding empties TensorFlow's cache of programs, so this builds a whole job at once."""
        whole = [(cell, draw.split) for cell, draw in trials if self._is_built_whole(cell)]
        self._weights.prepare(
            {draw.split.seed for c, draw in trials if not self._is_built_whole(c)}
        )
        for cell, split in whole:
            if (cell.id, split.seed) not in self._built:
                model = self._blueprint.compiled_model(cell, split)
                state = [*model.variables, *model.optimizer.variables]
                self._built[cell.id, split.seed] = values_of(state)

    def train(self, trials: Sequence[tuple[Cell, Draw]]) -> list[TrialResult]:
        """Trains at most `Blueprint.lanes` trials, which are alike in `lockstep_key`."""
        cell = trials[0][0]
        states = [self._state(*trial) for trial in trials]
        lanes = [
            _Lane(self._blueprint, self, number, *trial) for number, trial in enumerate(trials)
        ]
        with self.program.executing():
            self.program.load(states)
            epochs = self._epochs(cell, [draw.split for _, draw in trials])
            for epoch, (trained, validated) in enumerate(epochs, start=1):
                for lane, train, valid in zip(lanes, trained, validated, strict=False):
                    lane.add_epoch(train, valid, last=epoch == cell.epochs)
                if all(lane.result for lane in lanes):
                    break
        self.show_first_trial = lanes[0].show
        return [lane.result for lane in lanes if lane.result]

    def _epochs(self, cell: Cell, splits: list[Split]) -> Iterator[tuple[list[Logs], list[Logs]]]:
        """Yields each lane's training and validation logs. Several short epochs make one call."""
        blueprint, run = self._blueprint, self.program.run
        rows, held_out = len(splits[0].train), len(splits[0].validation)
        fitting = SLAB_VALUES // (blueprint.batches.row_values * (rows + held_out))
        # Lanes would multiply the rows' memory, and they share each call already.
        one_by_one = not fitting or looks_between_epochs(blueprint) or blueprint.lanes > 1
        at_once, slabs = 1 if one_by_one else fitting, partial(_slabs, blueprint, whole=fitting > 0)
        scoring_size = min(blueprint.batches.evaluation_size(cell), held_out)
        validation = partial(slabs, [(split, split.validation) for split in splits], scoring_size)
        kept = list(validation()) if fitting or not held_out else None
        for first in range(0, cell.epochs, at_once):
            epochs = range(first, min(first + at_once, cell.epochs))
            orders = [
                (
                    split,
                    np.concatenate([blueprint.order(split.train, split.seed, e) for e in epochs]),
                )
                for split in splits
            ]
            scoring = iter(validation() if kept is None else kept)
            for slab in slabs(orders, min(cell.batch_size, rows), weighted=True):
                logs = run(len(epochs), slab, next(scoring, None) if slab.is_last else None)
            for slab in scoring:
                logs = [(logs[0][0], run(1, None, slab)[0][1])]
            yield from logs

    def _state(self, cell: Cell, draw: Draw) -> list[Array]:
        units = self._blueprint.task.unit_values(draw.split)
        if self._is_built_whole(cell):
            return self._built.pop((cell.id, draw.split.seed)) + units
        weights = self._weights.of(draw.split.seed)
        return weights + self._optimizer_state(cell, weights) + units

    def _optimizer_state(self, cell: Cell, weights: list[Array]) -> list[Array]:
        if not self._optimizer_is_constant:
            return self._new_optimizer_state(cell, cell.learning_rate, weights)
        return self._with_rate(self._new_optimizer, cell.learning_rate)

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
        return values_of(optimizer.variables)

    def _starts_alike_for_all_trials(self, cell: Cell) -> bool:
        """Returns False if a new optimizer copies the weights, or makes state out of its rate."""
        rate = cell.learning_rate / 2
        other_weights = [value + value.dtype.type(1) for value in values_of(self._model_variables)]
        other = self._new_optimizer_state(cell, rate, other_weights)
        expected = self._with_rate(self._new_optimizer, rate)
        return all(map(np.array_equal, other, expected))
