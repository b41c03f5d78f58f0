"""Rows as one model takes them: scaled, arranged, labelled and in an epoch's order."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Scaling, Split
from harness.suite.cells import Cell, Variant
from harness.training.backends.adapter import Batch, Examples
from harness.training.models.input_scaling import OwnScaling, observe_scaling
from harness.training.models.outputs import Layout
from harness.training.objective import Objective
from harness.training.plan import Plan

EXAMPLE_ROWS = 4
_EVALUATION_ROWS = 256
_EVALUATION_VALUES = 1 << 16


def epoch_order(rows: Array, seed: int, epoch: int) -> Array:
    """Returns the training rows in the order of an epoch, counted from 0."""
    return np.random.default_rng([seed, epoch]).permutation(rows)


class Inputs:
    """Scales a model's inputs as each split says, but for those that the model wants raw."""

    def __init__(self, plan: Plan, variant: Variant, model: keras.Model, split: Split) -> None:
        self._dataset = dataset = plan.dataset
        self._own: OwnScaling | None = None
        self.row_values = sum(map(math.prod, dataset.row_shapes))
        self.notes: list[str] = []
        self.warnings: list[str] = []
        task, scaling, label = plan.suite.task, split.input_scalings[0], variant.label
        unscaled = scaling.scale is None or task.scale == "none"
        if len(dataset.inputs) > 1 or unscaled or plan.suite.models[variant.name].keep_weights:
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
            self._own = found

    def scalings(self, split: Split) -> tuple[Scaling, ...]:
        """Returns each input's scaling for this model and this split."""
        own = self._own
        return tuple(map(own.lifted_from, split.input_scalings)) if own else split.input_scalings

    def scaled(self, split: Split, rows: Array) -> list[Array]:
        if self._own:
            split = replace(split, input_scalings=self.scalings(split))
        return split.inputs(self._dataset, rows)

    def arranged(self, split: Split, rows: Array) -> Any:
        return self._dataset.arrange(self.scaled(split, rows))


class Batches:
    """Joins a model's inputs to the labels that its losses take.

    With `any_size`, no score depends on the size of a batch, which only Keras's code promises.
    """

    def __init__(
        self,
        inputs: Inputs,
        objectives: Mapping[str, Objective],
        layout: Layout,
        split: Split,
        any_size: bool,
    ) -> None:
        self._inputs = inputs
        self._objectives = objectives
        self._layout = layout
        self._split = split
        self._any_size = any_size
        self.row_values = inputs.row_values
        self.inputs = inputs.arranged

    def of(self, split: Split, rows: Array, weighted: bool = False) -> Batch:
        true = {n: each.target.values.take(rows, axis=0) for n, each in self._objectives.items()}
        return self._inputs.arranged(split, rows), *self.labels(true, split, weighted)

    def labels(self, true: Mapping[str, Array], split: Split, weighted: bool) -> list[Any]:
        """Returns the labels for these values of the targets and, if `weighted`, any weights."""
        parts = [{name: each.labels(true[name], split) for name, each in self._objectives.items()}]
        if weighted and (weights := split.target_weights):
            parts.append(
                {
                    name: weights[name][values].astype(np.float32)
                    if name in weights
                    else np.ones(len(values), np.float32)
                    for name, values in true.items()
                }
            )
        return list(map(self._layout.pack, parts))

    def examples(self, cell: Cell | None = None) -> Examples:
        rows = self._split.train[:EXAMPLE_ROWS]
        scoring = self.of(self._split, rows)
        return Examples(self.of(self._split, rows, weighted=True), scoring, scoring[0])

    def evaluation_size(self, cell: Cell) -> int:
        """Returns a large size where no score depends on it."""
        if not self._any_size:
            return cell.batch_size
        within_cache = min(_EVALUATION_ROWS, _EVALUATION_VALUES // self._inputs.row_values)
        return max(within_cache, min(cell.batch_size, 32))
