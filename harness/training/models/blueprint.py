"""One model of a suite, ready to be built and compiled for any trial."""

from typing import Any

import keras

from harness.data.dataset import Split
from harness.errors import InputError, blamed_on
from harness.suite.cells import Cell, Variant
from harness.suite.code import is_own, shared_code
from harness.suite.schema import ModelSpec
from harness.training.backends import backend
from harness.training.backends.adapter import LANES, Mode
from harness.training.known_task import KnownTask
from harness.training.models.batches import EXAMPLE_ROWS
from harness.training.models.pooling_first import with_pooling_first
from harness.training.models.source import ModelSource
from harness.training.models.structure import (
    compiled_with,
    configuration,
    is_plain_chain,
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
        self.source = ModelSource(plan, variant, dataset.arrange(split.inputs(dataset, rows)))
        self.source.refuse_absurd_size()
        spec = self.source.spec
        self.has_code = is_own(spec) or bool(shared_code(plan.suite))
        """Whether the user's code or file may bear on the model's steps."""
        model = self.source.build(seed=0)
        self.configuration = configuration(model) if self.has_code else None
        self.compiled_with = compiled_with(model)
        own = self.source.compiled_with(model)
        with blamed_on(self.source.place):
            if not model.trainable_weights:
                raise InputError("has no weights to train. Add a layer that has some.")
            if spec.builder is not None:
                self.source.note_shared(model, self.source.build(seed=1))
            self.task = KnownTask(plan, variant, model, own, split)
        self.batches = self.task.batches
        self.layers = summarise_layers(model)
        self.parameters: int = model.count_params()
        self.multiplications = max(self.parameters, sum(map(multiplications, self.layers)))
        work = self.multiplications * len(dataset)
        self.mode, self.settings = _execution(model, spec, self.batches.example(False)[0], work)

    @property
    def lanes(self) -> int:
        """Returns how many trials the compiled engine trains at once."""
        return LANES if self.mode == "vmap" else 1

    def compiled_model(self, cell: Cell, split: Split, rearranged: bool = False) -> keras.Model:
        """Returns a new model, at the start of the trial of `cell` with this split's seed."""
        model = self.source.build(split.seed)
        scoring = self.task.compile_arguments(self.source.compiled_with(model))
        if rearranged and self.task.is_chain and (self.source.spec.layers or is_plain_chain(model)):
            sequential = isinstance(model, keras.Sequential)
            model = with_pooling_first(model, model.layers[0 if sequential else 1 :])
        model.compile(
            optimizer=make_optimizer(cell.optimizer, cell.learning_rate, self.plan.folder),
            **scoring,
            **self.settings,
        )
        # ScheduleFreeAdamW copies the weights when it is built, which must not be inside a trace.
        model.optimizer.build(model.trainable_variables)
        values = self.task.unit_values(split)
        for variable, value in zip(self.task.unit_variables, values, strict=True):
            variable.assign(value)
        return model


def _execution(
    model: keras.Model, spec: ModelSpec, example: Any, work: int
) -> tuple[Mode, dict[str, Any]]:
    """Returns the mode in which the model's steps run, and the settings to compile it with."""
    settings = {key: getattr(model, key) for key in _COMPILE_SETTINGS if model.compiled}
    settings |= spec.model_dump(include=_COMPILE_SETTINGS, exclude_none=True)
    mode = backend.choose_mode(model, example, settings, work)
    if mode == "eager":
        settings |= {"run_eagerly": True, "jit_compile": False}
    return mode, settings
