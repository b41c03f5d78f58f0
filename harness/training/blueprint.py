"""One model of a suite, ready to be built and compiled for any trial."""

from functools import cached_property
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Split
from harness.errors import InputError, blamed_on
from harness.plan import Plan
from harness.suite.cells import Cell, Variant
from harness.training.adapter import LANES, Batch
from harness.training.backend import backend
from harness.training.models import ModelSource, multiplications, summarise_layers
from harness.training.objective import Objective
from harness.training.optimizers import make_optimizer
from harness.training.outputs import probe_output
from harness.training.plain_models import is_plain
from harness.training.pooling_first import with_pooling_first

_COMPILE_SETTINGS = {"jit_compile", "steps_per_execution", "run_eagerly"}
_EXAMPLE_ROWS = 4
_EVALUATION_ROWS = 256
_EVALUATION_VALUES = 1 << 16


class Blueprint:
    def __init__(self, plan: Plan, variant: Variant, split: Split) -> None:
        self.plan = plan
        self._split = split
        self._example_rows = split.train[:_EXAMPLE_ROWS]
        self.example_inputs = self.inputs(split, self._example_rows)
        self.source = ModelSource(plan, variant, self.example_inputs)
        self.source.refuse_absurd_size()
        scaled = split.target_scaling is not None
        model = self.source.build(seed=0)
        with blamed_on(self.source.place):
            if not model.trainable_weights:
                raise InputError("has no weights to train. Add a layer that has some.")
            self.is_plain = not self.source.spec.is_custom
            """Whether the model is known to run none of the user's code in a step."""
            if self.source.spec.builder is not None:
                _require_own_weights(model, other := self.source.build(seed=1))
                self.is_plain = is_plain(model, other)
                _require_scorable(model, scaled)
            output = probe_output(model, self.example_inputs, plan.dataset, scaled)
        spec = self.source.spec
        # Of Keras's own layers, one after another, and scored by Keras's own code.
        self._is_chain = not self.is_custom or (
            self.is_plain
            and type(model) is keras.Sequential
            and hasattr(model, "input_shape")
            and not any(isinstance(layer, keras.Model) for layer in model.layers)
            and not plan.suite.task.has_custom_scoring
        )
        self.came_compiled: bool = model.compiled
        self.settings = {key: getattr(model, key) for key in _COMPILE_SETTINGS if model.compiled}
        self.settings |= spec.model_dump(include=_COMPILE_SETTINGS, exclude_none=True)
        self.layers = summarise_layers(model)
        self.parameters: int = model.count_params()
        self.multiplications = max(self.parameters, sum(map(multiplications, self.layers)))
        work = self.multiplications * len(plan.dataset)
        self.mode = backend.choose_mode(model, self.example_inputs, self.settings, work)
        if self.mode == "eager":
            self.settings |= {"run_eagerly": True, "jit_compile": False}
        self.objective = Objective(plan, output, scaled)

    @cached_property
    def is_custom(self) -> bool:
        """Whether the user's code takes part in a step, the optimizer aside."""
        return self.source.spec.is_custom or self.plan.suite.task.has_custom_scoring

    @property
    def lanes(self) -> int:
        """How many trials the compiled engine trains at once."""
        return LANES if self.mode == "vmap" else 1

    @cached_property
    def row_values(self) -> int:
        return sum(values[0].size for values in self.plan.dataset.inputs)

    def example(self, weighted: bool) -> Batch:
        return self.batch(self._split, self._example_rows, weighted)

    def inputs(self, split: Split, rows: Array) -> Any:
        return self.plan.dataset.arrange(split.inputs(self.plan.dataset, rows))

    def batch(self, split: Split, rows: Array, weighted: bool = False) -> Batch:
        target = self.plan.dataset.target.take(rows, axis=0)
        return self.labelled(self.inputs(split, rows), target, split, weighted)

    def labelled(self, inputs: Any, target: Array, split: Split, weighted: bool) -> Batch:
        batch = inputs, self.objective.labels(target, split)
        if weighted and split.class_weights is not None:
            return (*batch, split.class_weights[target].astype(np.float32))
        return batch

    def evaluation_batch_size(self, cell: Cell) -> int:
        """Large where the batch cannot change a score, which only Keras's own code promises."""
        if not self._is_chain or "reduction" in self.objective.loss_spec.arguments:
            return cell.batch_size
        within_cache = min(_EVALUATION_ROWS, _EVALUATION_VALUES // self.row_values)
        return max(within_cache, min(cell.batch_size, 32))

    def compiled_model(self, cell: Cell, split: Split, rearranged: bool = False) -> keras.Model:
        """A new model, at the start of the trial of `cell` with this split's seed."""
        model = self.source.build(split.seed)
        if rearranged and self._is_chain:
            sequential = isinstance(model, keras.Sequential)
            model = with_pooling_first(model, model.layers[0 if sequential else 1 :])
        objective = self.objective
        model.compile(
            optimizer=make_optimizer(cell.optimizer, cell.learning_rate, self.plan.folder),
            loss=objective.loss(),
            metrics=objective.metrics(),
            **self.settings,
        )
        # ScheduleFreeAdamW copies the weights when it is built, which must not be inside a trace.
        model.optimizer.build(model.trainable_variables)
        values = objective.unit_values(split)
        for variable, value in zip(objective.unit_variables, values, strict=True):
            variable.assign(value)
        return model


def _require_own_weights(model: keras.Model, other: keras.Model) -> None:
    if set(map(id, model.trainable_weights)) & set(map(id, other.trainable_weights)):
        raise InputError(
            "its builder gives the same trainable layers each time, so one trial would start from "
            "another's training. Make or load them inside the builder."
        )


def _require_scorable(model: keras.Model, scaled: bool) -> None:
    """Metrics that a model keeps for itself are beyond the harness's reach."""
    # `compile` puts a tracker of the loss first, and gathers its metrics in one.
    own = [metric for metric in model.metrics if metric.name != "compile_metrics"]
    if len(own) == int(model.compiled):
        return
    kind = type(model)
    if kind.train_step is not keras.Model.train_step and kind.test_step is keras.Model.test_step:
        raise InputError(
            "has its own train_step and metrics but no test_step, so Keras would report them as 0 "
            "on validation rows. Add a test_step that updates them."
        )
    if scaled:
        raise InputError(
            "keeps metrics of its own, which would be in the standardised target's units. "
            "Set scale_target = false in [task]."
        )


def epoch_order(split: Split, epoch: int) -> Array:
    """The training rows in the order of an epoch (counted from 0), whatever the cell or engine."""
    return np.random.default_rng([split.seed, epoch]).permutation(split.train)
