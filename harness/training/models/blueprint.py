"""One model of a suite, ready to be built and compiled for any trial."""

import math
from functools import partial
from typing import Any

import keras

from harness.data.custom import CustomData
from harness.data.dataset import Array, Split
from harness.data.nested import unpacked
from harness.errors import InputError, MissingAxisError, blamed_on
from harness.suite.cells import Cell, Variant
from harness.suite.code import is_own, shared_code
from harness.training.backends import backend
from harness.training.backends.adapter import LANES, Mode
from harness.training.custom_task import CustomTask
from harness.training.known_task import KnownTask
from harness.training.models.batches import EXAMPLE_ROWS, epoch_order
from harness.training.models.optimizers import rate_of
from harness.training.models.pooling_first import with_pooling_first
from harness.training.models.source import ModelSource
from harness.training.models.structure import (
    all_layers,
    can_score,
    compiled_with,
    configuration,
    held_optimizers,
    is_plain_chain,
    is_stateful,
    multiplications,
    summarise_layers,
)
from harness.training.names import make_optimizer
from harness.training.plan import Plan

_COMPILE_SETTINGS = {"jit_compile", "steps_per_execution", "run_eagerly"}


class Blueprint:
    """Builds a model once, and holds what that showed and the parts that serve its trials."""

    def __init__(self, plan: Plan, variant: Variant, split: Split) -> None:
        self.plan = plan
        dataset, rows = plan.dataset, split.train[:EXAMPLE_ROWS]
        self.judges_training_rows = plan.suite.judges_training_rows
        if isinstance(dataset, CustomData):
            inputs = unpacked(dataset.batch(rows, keras.config.floatx()))[0]
        else:
            inputs = dataset.arrange(split.inputs(dataset, rows))
        self.source = ModelSource(plan, variant, inputs)
        self.source.refuse_absurd_size()
        spec = self.source.spec
        self.has_code = is_own(spec) or bool(shared_code(plan.suite))
        """Whether the user's code or file may bear on the model's steps."""
        model = self.source.build(seed=0)
        self.configuration = configuration(model) if self.has_code else None
        self.compiled_with, own = compiled_with(model), self.source.compiled_with(model)
        rates = map(rate_of, held_optimizers(model).values())
        self.has_schedule = not all(isinstance(rate, float) for rate in rates)
        self.can_score = can_score(model) or bool(len(split.validation))
        shuffle = plan.suite.task.shuffle
        self.shuffles = not (spec.is_custom and is_stateful(model)) if shuffle is None else shuffle
        self.task: KnownTask | CustomTask
        with blamed_on(self.source.place):
            if model.built and not (model.trainable_weights or spec.train):
                raise InputError("has no weights to train. Add a layer that has some.")
            other = self.source.build(seed=1) if spec.builder is not None else None
            self.shares_weights = other is not None and self.source.note_shared(model, other)
            """Whether its builder uses trainable layers that it does not make itself."""
            if isinstance(dataset, CustomData):
                self.task = CustomTask(plan, dataset, model, split)
            else:
                self.task = KnownTask(plan, variant, model, own, split)
        self.batches = self.task.batches
        self.layers = summarise_layers(model)
        self.parameters = sum(math.prod(weight.shape) for weight in model.weights)
        self.multiplications = max(self.parameters, sum(map(multiplications, self.layers)))
        self.mode, self.settings = self._execution(model)
        is_custom = isinstance(dataset, CustomData)
        self.weighs_by_traced_size = (
            is_custom and not backend.TRACES_EACH_SIZE and self.source.outputs_of(model) > 1
        )
        """Keras weighs each output's loss by the batch size that it traced, if it knew that."""

    def _execution(self, model: keras.Model) -> tuple[Mode, dict[str, Any]]:
        """Returns the mode in which the model's steps run, and the settings to compile it with."""
        settings = {key: getattr(model, key) for key in _COMPILE_SETTINGS if model.compiled}
        named = self.source.spec.model_dump(include=_COMPILE_SETTINGS, exclude_none=True)
        settings |= named
        inputs, work = unpacked(self.batches.examples().training)[0], len(self.plan.dataset)
        mode = backend.choose_mode(model, inputs, settings, self.multiplications * work)
        if isinstance(self.task, CustomTask):
            # It runs as it was compiled, and may have no `call` of which a trace could tell.
            return backend.FIT_MODE if mode == "eager" and not settings.get(
                "run_eagerly"
            ) else mode, named
        if mode == "eager":
            settings |= {"run_eagerly": True, "jit_compile": False}
        return mode, settings

    @property
    def lanes(self) -> int:
        """Returns how many trials the compiled engine trains at once."""
        return LANES if self.mode == "vmap" else 1

    @property
    def reason_for_fit(self) -> str | None:
        """Says why its trials need `model.fit` itself, whatever a trace would show."""
        data = self.plan.dataset
        if isinstance(data, CustomData) and data.reloaded:
            return data.reloaded.reason
        return "it has a train function" if self.source.spec.train else None

    @property
    def has_code_between_steps(self) -> bool:
        """Tells whether the user's code may change a trial's model after it is built."""
        return bool(self.source.spec.train or any(c.is_custom for c in self.plan.suite.callback))

    def order(self, rows: Array, seed: int, epoch: int) -> Array:
        return epoch_order(rows, seed, epoch) if self.shuffles else rows

    def compiled_model(self, cell: Cell, split: Split, rearranged: bool = False) -> keras.Model:
        """Returns a new model, at the start of the trial of `cell` with this split's seed."""
        model, spec = self.source.build(split.seed, cell), self.source.spec
        own = self.source.compiled_with(model)
        arguments = self.task.compile_arguments(own)
        if (optimizer := self._optimizer(model, cell)) is None:
            return model
        if rearranged and self.task.is_chain and (spec.layers or is_plain_chain(model)):
            sequential = isinstance(model, keras.Sequential)
            model = with_pooling_first(model, model.layers[0 if sequential else 1 :])
        if arguments or not model.compiled:
            # A `compile` of the user's own has run, and may take other arguments than Keras's.
            compile_ = partial(keras.Model.compile, model) if model.compiled else model.compile
            compile_(**arguments | self.settings | {"optimizer": optimizer})
        else:
            for key, value in self.settings.items():
                setattr(model, key, value)
        # ScheduleFreeAdamW copies the weights when it is built, which must not be inside a trace.
        is_whole = isinstance(self.task, KnownTask) or all(x.built for x in all_layers(model))
        if is_whole and len(held_optimizers(model)) == 1 and not (spec.train or optimizer.built):
            model.optimizer.build(model.trainable_variables)
        for variable, value in zip(
            self.task.unit_variables, self.task.unit_values(split), strict=True
        ):
            variable.assign(value)
        return model

    def _optimizer(self, model: keras.Model, cell: Cell) -> keras.Optimizer | None:
        """Returns None for a model that its `train` function is left to compile."""
        if model.compiled:
            return model.optimizer
        if "optimizer" not in cell.own:
            rate = None if "learning_rate" in cell.own else cell.learning_rate
            return make_optimizer(cell.optimizer, rate, self.plan.folder)
        if self.source.spec.train is None:
            raise MissingAxisError(
                f"matrix.optimizer is missing. Add it: {self.source.place} does not come compiled, "
                "and so has none of its own."
            )
        return None
