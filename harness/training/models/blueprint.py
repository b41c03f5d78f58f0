"""One model of a suite, ready to be built and compiled for any trial."""

import dataclasses
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Scaling, Split
from harness.errors import InputError, blamed_on
from harness.suite.cells import Cell, Variant
from harness.suite.code import is_own, shared_code
from harness.suite.fields import with_arguments
from harness.training.backends import backend
from harness.training.backends.adapter import LANES, Batch
from harness.training.models.input_scaling import OwnScaling, observe_scaling
from harness.training.models.outputs import probe_output
from harness.training.models.plain import configuration
from harness.training.models.pooling_first import with_pooling_first
from harness.training.models.source import ModelSource, multiplications, overrides, summarise_layers
from harness.training.names import make_optimizer
from harness.training.objective import Objective
from harness.training.plan import Plan

_COMPILE_SETTINGS = {"jit_compile", "steps_per_execution", "run_eagerly"}
_SCORING = ("test_step", "predict_step", "compute_metrics")
_EXAMPLE_ROWS = 4
_EVALUATION_ROWS = 256
_EVALUATION_VALUES = 1 << 16


class Blueprint:
    def __init__(self, plan: Plan, variant: Variant, split: Split) -> None:
        self.plan = plan
        self._split = split
        self._example_rows = split.train[:_EXAMPLE_ROWS]
        self._own_scaling: OwnScaling | None = None
        self.judges_training_rows = plan.suite.judges_training_rows
        self.source = ModelSource(plan, variant, self.inputs(split, self._example_rows))
        self.source.refuse_absurd_size()
        self.has_code = is_own(self.source.spec) or bool(shared_code(plan.suite))
        """Whether the user's code or file may bear on the model's steps."""
        scaled = split.target_scaling is not None
        model = self.source.build(seed=0)
        self.configuration = configuration(model) if self.has_code else None
        self.compiled_with = _compiled_with(model)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        with blamed_on(self.source.place):
            if not model.trainable_weights:
                raise InputError("has no weights to train. Add a layer that has some.")
            if self.source.spec.builder is not None:
                self.source.note_shared(model, self.source.build(seed=1))
                _require_scorable(model, scaled)
            self._observe_scaling(model, variant.label)
            self.example_inputs = self.inputs(split, self._example_rows)
            output = probe_output(model, self.example_inputs, plan, scaled)
        spec = self.source.spec
        self._is_chain = not plan.suite.task.has_custom_scoring and (
            not spec.is_custom or (spec.builder is not None and _is_plain_chain(model))
        )
        """Whether it is Keras's own layers, one after another, and scored by Keras's own code."""
        self.has_own_scoring = bool(overrides(model, _SCORING))
        self._adds_to_loss = bool(model.losses or overrides(model, ("test_step", "compute_loss")))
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

    def _observe_scaling(self, model: keras.Model, label: str) -> None:
        dataset, task = self.plan.dataset, self.plan.suite.task
        scaling = self._split.input_scalings[0]
        unscaled = scaling.scale is None or task.scale == "none"
        if len(dataset.inputs) > 1 or unscaled or self.source.spec.keep_weights:
            return
        found = observe_scaling(model, dataset, scaling)
        if found.scales_itself and task.scale:
            self.warnings.append(
                f'{label} scales its inputs itself, and scale = "{task.scale}" scales them first. '
                "Remove scale from [task]."
            )
            found = OwnScaling(found.codes)
        if found.scales_itself:
            self.notes.append(f"{label} scales its inputs itself, so it gets them unscaled.")
        elif found.codes is not None:
            self.notes.append(f"{label} looks up codes, so it gets those inputs unscaled.")
        if found.scales_itself or found.codes is not None:
            self._own_scaling = found

    def scalings(self, split: Split) -> tuple[Scaling, ...]:
        """Returns each input's scaling for this model and this split."""
        own = self._own_scaling
        return tuple(map(own.lifted_from, split.input_scalings)) if own else split.input_scalings

    @property
    def val_loss_is_comparable(self) -> bool:
        """Whether Keras's val_loss is the suite's loss alone, whatever the batch size."""
        return self.objective.loss_is_row_by_row and not self._adds_to_loss

    @property
    def lanes(self) -> int:
        """How many trials the compiled engine trains at once."""
        return LANES if self.mode == "vmap" else 1

    @cached_property
    def row_values(self) -> int:
        return sum(values[0].size for values in self.plan.dataset.inputs)

    def example(self, weighted: bool) -> Batch:
        return self.batch(self._split, self._example_rows, weighted)

    def scaled(self, split: Split, rows: Array) -> list[Array]:
        if self._own_scaling:
            split = dataclasses.replace(split, input_scalings=self.scalings(split))
        return split.inputs(self.plan.dataset, rows)

    def inputs(self, split: Split, rows: Array) -> Any:
        return self.plan.dataset.arrange(self.scaled(split, rows))

    def batch(self, split: Split, rows: Array, weighted: bool = False) -> Batch:
        target = self.objective.target.values.take(rows, axis=0)
        return self.labelled(self.inputs(split, rows), target, split, weighted)

    def labelled(self, inputs: Any, target: Array, split: Split, weighted: bool) -> Batch:
        batch = inputs, self.objective.labels(target, split)
        if weighted and split.class_weights is not None:
            return (*batch, split.class_weights[target].astype(np.float32))
        return batch

    def evaluation_batch_size(self, cell: Cell) -> int:
        """Large where the batch cannot change a score, which only Keras's own code promises."""
        if not (self._is_chain and self.objective.loss_is_row_by_row):
            return cell.batch_size
        within_cache = min(_EVALUATION_ROWS, _EVALUATION_VALUES // self.row_values)
        return max(within_cache, min(cell.batch_size, 32))

    def compiled_model(self, cell: Cell, split: Split, rearranged: bool = False) -> keras.Model:
        """A new model, at the start of the trial of `cell` with this split's seed."""
        model = self.source.build(split.seed)
        if rearranged and self._is_chain and (self.source.spec.layers or _is_plain_chain(model)):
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


def _is_plain_chain(model: keras.Model) -> bool:
    return (
        type(model) is keras.Sequential
        and hasattr(model, "input_shape")
        and not any(isinstance(layer, keras.Model) for layer in model.layers)
        and configuration(model) is not None
    )


def _compiled_with(model: keras.Model) -> dict[str, str] | None:
    if not model.compiled:
        return None
    config: dict[str, Any] = {}
    # Keras warns of a lambda, and cannot describe every object.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        config = model.get_compile_config() or {}
    parts = ("optimizer", "loss", "loss_weights", "metrics")
    return {part: _described(config[part]) for part in parts if config.get(part) is not None}


def _described(config: Any) -> str:
    """Spells a serialised Keras object as `Adam(learning_rate=0.1,...)`."""
    if isinstance(config, list | tuple):
        return f"[{', '.join(map(_described, config))}]"
    if not isinstance(config, dict):
        return f"{config:.6g}" if isinstance(config, float) else str(config)
    kind, inner = config.get("class_name", ""), config.get("config", config)
    if kind == "__lambda__":
        return "lambda"
    if not isinstance(inner, dict):
        return _described(inner)
    shown = {key: each for key, each in inner.items() if key != "name" and each is not None}
    return with_arguments(kind, {key: _described(each) for key, each in shown.items()})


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
