"""A task whose targets are classes or quantities, fitted to one model."""

from collections.abc import Mapping
from typing import Any

import keras

from harness.data.dataset import Array, Split
from harness.results.records import Meaning
from harness.suite.cells import Variant
from harness.training.models.batches import EXAMPLE_ROWS, Batches, Inputs
from harness.training.models.outputs import probe_output, require_scorable
from harness.training.models.structure import is_plain_chain, overrides, summarise_layers
from harness.training.objective import Objective
from harness.training.plan import Plan
from harness.training.scoring import Learner, Scorer

_SCORING = ("test_step", "predict_step", "compute_metrics")


class KnownTask:
    """Holds how the model gets its rows, is compiled and is scored. It ruins the weights.

    `own` holds the arguments that the model's builder gave to Keras's `compile`, if it called that.
    """

    def __init__(
        self, plan: Plan, variant: Variant, model: keras.Model, own: Mapping[str, Any], split: Split
    ) -> None:
        self.plan = plan
        spec, scaled = plan.suite.models[variant.name], split.target_scaling is not None
        if spec.builder is not None:
            require_scorable(model, scaled)
        self.inputs = Inputs(plan, variant, model, split)
        example = self.inputs.arranged(split, split.train[:EXAMPLE_ROWS])
        output = probe_output(model, example, plan, scaled)
        self.is_chain = not plan.suite.task.has_custom_scoring and (
            not spec.is_custom or (spec.builder is not None and is_plain_chain(model))
        )
        """Whether it is Keras's own layers, one after another, and scored by Keras's own code."""
        self.has_own_scoring = bool(overrides(model, _SCORING))
        self.values_a_row = sum(layer.values for layer in summarise_layers(model))
        self._adds_to_loss = bool(model.losses or overrides(model, ("test_step", "compute_loss")))
        self.objective = objective = Objective(plan, output, scaled)
        self.batches = Batches(self.inputs, objective, split, self.is_chain)
        self.meaning: Meaning = output.meaning
        self.unit_variables = objective.unit_variables
        self.directed = objective.directed
        self.added_metrics = objective.exact
        """The metrics that a trial reports beside those that Keras logs."""
        self.scores_whole_sets = bool(objective.exact or objective.whole)
        self.notes, self.warnings = list(self.inputs.notes), list(self.inputs.warnings)

    @property
    def val_loss_is_comparable(self) -> bool:
        """Returns whether Keras's val_loss is the suite's loss alone, whatever the batch size."""
        return self.objective.loss_is_row_by_row and not self._adds_to_loss

    def compile_arguments(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a trial's new loss and metrics. `own` is what its builder compiled with."""
        return {"loss": self.objective.loss(), "metrics": self.objective.metrics()}

    def unit_values(self, split: Split) -> list[Array]:
        return self.objective.unit_values(split)

    def scorer(self, split: Split, learner: Learner) -> Scorer:
        return Scorer(self, split, learner)
