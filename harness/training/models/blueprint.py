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
from harness.training.models.batches import EXAMPLE_ROWS, Batches, Inputs
from harness.training.models.outputs import probe_output, require_scorable
from harness.training.models.pooling_first import with_pooling_first
from harness.training.models.source import ModelSource
from harness.training.models.structure import (
    compiled_with,
    configuration,
    is_plain_chain,
    multiplications,
    overrides,
    summarise_layers,
)
from harness.training.names import make_optimizer
from harness.training.objective import Objective
from harness.training.plan import Plan

_COMPILE_SETTINGS = {"jit_compile", "steps_per_execution", "run_eagerly"}
_SCORING = ("test_step", "predict_step", "compute_metrics")


class Blueprint:
    """Builds a model once, and holds what that showed and the parts that serve its trials."""

    def __init__(self, plan: Plan, variant: Variant, split: Split) -> None:
        self.plan = plan
        dataset, rows = plan.dataset, split.train[:EXAMPLE_ROWS]
        self.judges_training_rows = plan.suite.judges_training_rows
        self.source = ModelSource(plan, variant, dataset.arrange(split.inputs(dataset, rows)))
        self.source.refuse_absurd_size()
        spec, scaled = self.source.spec, split.target_scaling is not None
        self.has_code = is_own(spec) or bool(shared_code(plan.suite))
        """Whether the user's code or file may bear on the model's steps."""
        model = self.source.build(seed=0)
        self.configuration = configuration(model) if self.has_code else None
        self.compiled_with = compiled_with(model)
        with blamed_on(self.source.place):
            if not model.trainable_weights:
                raise InputError("has no weights to train. Add a layer that has some.")
            if spec.builder is not None:
                self.source.note_shared(model, self.source.build(seed=1))
                require_scorable(model, scaled)
            self.inputs = Inputs(plan, variant, model, split)
            example = self.inputs.arranged(split, rows)
            output = probe_output(model, example, plan, scaled)
        self._is_chain = not plan.suite.task.has_custom_scoring and (
            not spec.is_custom or (spec.builder is not None and is_plain_chain(model))
        )
        """Whether it is Keras's own layers, one after another, and scored by Keras's own code."""
        self.has_own_scoring = bool(overrides(model, _SCORING))
        self._adds_to_loss = bool(model.losses or overrides(model, ("test_step", "compute_loss")))
        self.layers = summarise_layers(model)
        self.parameters: int = model.count_params()
        self.multiplications = max(self.parameters, sum(map(multiplications, self.layers)))
        work = self.multiplications * len(dataset)
        self.mode, self.settings = _execution(model, spec, example, work)
        self.objective = Objective(plan, output, scaled)
        self.batches = Batches(self.inputs, self.objective, split, self._is_chain)

    @property
    def val_loss_is_comparable(self) -> bool:
        """Returns whether Keras's val_loss is the suite's loss alone, whatever the batch size."""
        return self.objective.loss_is_row_by_row and not self._adds_to_loss

    @property
    def lanes(self) -> int:
        """Returns how many trials the compiled engine trains at once."""
        return LANES if self.mode == "vmap" else 1

    def compiled_model(self, cell: Cell, split: Split, rearranged: bool = False) -> keras.Model:
        """Returns a new model, at the start of the trial of `cell` with this split's seed."""
        model = self.source.build(split.seed)
        if rearranged and self._is_chain and (self.source.spec.layers or is_plain_chain(model)):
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
