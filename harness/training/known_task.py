"""A task whose targets are classes, labels or quantities, fitted to one model."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import keras

from harness.data.dataset import Array, Split
from harness.data.labels import listed
from harness.data.target_tasks import tasks_of
from harness.errors import located
from harness.results.records import Meaning
from harness.suite.cells import Variant
from harness.suite.target_names import figure_prefixes, output_keys
from harness.training.metrics import MeanLoss
from harness.training.models.batches import EXAMPLE_ROWS, Batches, Inputs
from harness.training.models.outputs import layout_of, probe, require_scorable, require_shape
from harness.training.models.structure import is_plain_chain, overrides, summarise_layers
from harness.training.objective import Objective
from harness.training.own_scoring import by_target
from harness.training.plan import Plan
from harness.training.scoring import Learner, Scorer

_SCORING = ("test_step", "predict_step", "compute_metrics")
_WAY_OUT = (
    ' If the model is right, set kind = "custom" in [task], which gives Keras the targets as they '
    "are."
)


class KnownTask:
    """Holds how the model gets its rows, is compiled and is scored. It ruins the weights.

    `own` holds the arguments that the model's builder gave to Keras's `compile`, if it called that.
    """

    def __init__(
        self, plan: Plan, variant: Variant, model: keras.Model, own: Mapping[str, Any], split: Split
    ) -> None:
        self.plan = plan
        spec, targets = plan.suite.models[variant.name], plan.dataset.targets
        if spec.builder is not None:
            require_scorable(model)
        self.inputs = Inputs(plan, variant, model, split)
        example = self.inputs.arranged(split, split.train[:EXAMPLE_ROWS])
        way_out = _WAY_OUT * (plan.dataset.encoding.get("source") == "arrays")
        self.layout = layout_of(model, example, list(targets), way_out)
        self.prefixes = figure_prefixes(targets)
        """What stands before the name of each target's figures."""
        seen, kept = probe(model, example, self.layout), by_target(own, self.layout)
        self.objectives: dict[str, Objective] = {}
        for name, task in tasks_of(plan.suite.task, targets).items():
            with located(f'target "{name}"') if len(targets) > 1 else nullcontext():
                require_shape(targets[name], seen[name].shape[1:], bool(spec.layers), way_out)
                self.objectives[name] = Objective(
                    plan, name, task, kept[name], model, seen[name], split
                )
        objectives = self.objectives.values()
        is_plain = not any(each.is_custom for each in objectives) and (
            not spec.is_custom or (spec.builder is not None and is_plain_chain(model))
        )
        self.is_chain = is_plain and len(targets) == 1
        """Whether it is Keras's own layers, one after another, and scored by Keras's own code."""
        self.has_own_scoring = bool(overrides(model, _SCORING))
        self.values_a_row = sum(layer.values for layer in summarise_layers(model))
        self._adds_to_loss = bool(model.losses or overrides(model, ("test_step", "compute_loss")))
        any_size = is_plain and all(each.loss_is_row_by_row for each in objectives)
        self.batches = Batches(self.inputs, self.objectives, self.layout, split, any_size)
        self.meaning: Meaning = next(iter(objectives)).output.meaning
        self.unit_variables = [variable for each in objectives for variable in each.unit_variables]
        self.directed = next(iter(objectives)).directed if len(targets) == 1 else {"loss"}
        self.added_metrics = [
            self.prefixes[each.name] + metric for each in objectives for metric in each.exact
        ]
        """The metrics that a trial reports beside those that Keras logs."""
        self.scores_whole_sets = any(each.exact or each.whole for each in objectives)
        self.notes = [*self.inputs.notes, *self._notes(variant.label, bool(spec.layers))]
        self.warnings = list(self.inputs.warnings)
        self.warnings += (f"{variant.label} {text}" for each in objectives for text in each.doubts)

    @property
    def val_loss_is_comparable(self) -> bool:
        """Returns whether Keras's val_loss is the suite's loss alone, whatever the batch size."""
        plain = (
            o.loss_is_row_by_row and o.weight == o.rank_weight for o in self.objectives.values()
        )
        return all(plain) and not self._adds_to_loss

    @property
    def loss_label(self) -> str:
        """Returns a text that models share if their losses can be compared."""
        several = len(self.objectives) > 1
        return " + ".join(
            f"{each.rank_weight:g} * " * (each.rank_weight != 1)
            + each.loss_label
            + f" of {'standardised ' * each.is_scaled}{self.prefixes[name][:-1]}" * several
            for name, each in self.objectives.items()
        )

    def compile_arguments(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a trial's new loss and metrics. `own` is what its builder compiled with."""
        kept = by_target(own, self.layout)
        parts = {name: each.compile_arguments(kept[name]) for name, each in self.objectives.items()}
        if len(parts) == 1:
            return next(iter(parts.values()))
        for name, part in parts.items():
            part["weighted_metrics"].append(MeanLoss(part["loss"]))
            if self.layout.logged[name] is None:
                # Keras would log the figures of outputs that have no names all alike.
                prefix = self.prefixes[name]
                part["loss"] = _named(part["loss"], prefix[:-1])
                for metric in (*part["metrics"], *part["weighted_metrics"]):
                    metric.name = prefix + metric.name
            part["loss_weights"] = part["loss_weights"] or self.objectives[name].weight
        return {
            key: self.layout.pack({name: part[key] for name, part in parts.items()})
            for key in next(iter(parts.values()))
        }

    def name_of(self, logged: str) -> str:
        """Returns the name of the figure that Keras logs under this one."""
        starts = {f"{key}_": self.prefixes[n] for n, key in self.layout.logged.items() if key}
        if len(self.objectives) > 1:
            if logged.endswith(MeanLoss.NAME):
                logged = logged.removesuffix(MeanLoss.NAME) + "loss"
            # The longest comes first, since dense_1_loss also starts with dense_.
            for start in sorted(starts, key=len, reverse=True):
                if logged.startswith(start):
                    return starts[start] + logged.removeprefix(start)
        return logged

    def unit_values(self, split: Split) -> list[Array]:
        return [value for each in self.objectives.values() for value in each.unit_values(split)]

    def scorer(self, split: Split, learner: Learner) -> Scorer:
        return Scorer(self, split, learner)

    def _notes(self, label: str, is_layers: bool) -> Iterator[str]:
        several = len(self.objectives) > 1
        for name, each in self.objectives.items():
            yield from (f"{label}{f', for {listed([name])},' * several} {n}" for n in each.notes)
        if not several:
            return
        keys = output_keys(self.objectives)
        if is_layers:
            heads = (
                f'Dense({each.target.units}, {each.target.activation or "linear"}) for "{name}"'
                for name, each in self.objectives.items()
            )
            yield f"Models given as layers are trunks, which get these heads: {', '.join(heads)}."
        elif by_order := [
            f'output {place + 1} as "{name}"'
            for name, place in self.layout.places.items()
            if isinstance(place, int) and self.layout.logged[name] != keys[name]
        ]:
            yield f"{label} returns a list, whose order is read so: {', '.join(by_order)}."
        figures = ", ".join(f'val_{prefix}loss for "{n}"' for n, prefix in self.prefixes.items())
        yield f"Each target has figures of its own, in its own units: {figures}."
        if any(each.is_scaled for each in self.objectives.values()):
            yield "val_loss is the sum that is trained on, in which quantities are standardised."


def _named(loss: Any, name: str) -> Any:
    loss = partial(loss) if inspect.isfunction(loss) else copy.copy(loss)
    loss.name = name
    return loss
