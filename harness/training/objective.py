"""One target's loss and metrics, fitted to what the model gives and to the target's units."""

import inspect
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import losses

from harness.data.dataset import Array, Scaling, Split
from harness.data.targets import Labels, Quantities
from harness.errors import InputError, blamed_on
from harness.suite.fields import Spec, code_name, with_arguments
from harness.suite.task import Task
from harness.training import names
from harness.training.metrics import AdaptedMetric, Adapter, adapters_for
from harness.training.models.outputs import output_of, why_not_scaled
from harness.training.own_scoring import (
    ACCURACY,
    OwnScoring,
    as_metric,
    settings_within,
    spec_of_metric,
)
from harness.training.plan import Plan

EXACT_METRICS = ("auc", "pr_auc")
"""Computed from all predictions at once, where Keras's AUC would bin them."""

_ROW_BY_ROW = (
    *(losses.MeanSquaredError, losses.MeanAbsoluteError, losses.MeanAbsolutePercentageError),
    *(losses.MeanSquaredLogarithmicError, losses.Huber, losses.LogCosh, losses.Poisson),
    *(losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy, losses.KLDivergence),
    *(losses.CategoricalCrossentropy, losses.CategoricalFocalCrossentropy),
    *(losses.SparseCategoricalCrossentropy, losses.Hinge, losses.SquaredHinge),
)
"""The losses whose value for a batch is the mean of its rows' own, unless told otherwise."""
_POOLING_ARGUMENTS = {"reduction", "axis", "ignore_class"}
_CROSS_ENTROPIES = (
    *(losses.BinaryCrossentropy, losses.CategoricalCrossentropy),
    losses.SparseCategoricalCrossentropy,
)


class Objective:
    """Makes the loss and the metrics for one of a model's outputs.

    They are the builder's, `own`, where it compiled with some and the task names none. `seen`
    holds the output's probed answers.
    """

    def __init__(
        self,
        plan: Plan,
        name: str,
        task: Task,
        own: OwnScoring,
        model: keras.Model,
        seen: Array,
        split: Split,
    ) -> None:
        self.name = name
        self._folder = plan.folder
        self.target = target = plan.dataset.targets[name]
        alone = len(plan.dataset.targets) == 1
        self._own = own
        self.keeps_loss = task.loss is None and own.loss is not None and not own.leaves_form_open
        self.keeps_metrics = task.metrics is None and bool(own.metrics or own.weighted_metrics)
        if self.keeps_loss:
            task = task.model_copy(update={"loss": Spec.model_validate(own.live_loss())})
        self.output = output = output_of(seen, target, task)
        self.loss_spec = target.loss(task, output.units)
        self._loss_degree = task.loss_degree or 0
        self.is_scaled = name in split.target_scalings and self._scales(task, model, seen, alone)
        builders = own.weight if self.keeps_loss or own.leaves_form_open else None
        self.weight = float(
            (task.loss_weights or {}).get(name, 1 if builders is None else builders)
        )
        self.rank_weight = 1.0 if alone else self.weight
        """Its weight in the loss that ranks cells. A lone weight changes only that loss's size."""
        self.metric_specs = target.metrics(task)
        if self.keeps_metrics:
            self.metric_specs = list(map(spec_of_metric, own.metrics + own.weighted_metrics))
        self.is_custom = any(spec.is_custom for spec in (self.loss_spec, *self.metric_specs))
        self.exact = [spec.label for spec in self.metric_specs if spec.label in EXACT_METRICS]
        if self.exact and isinstance(target, Quantities):
            raise InputError(f"task.metrics: {self.exact[0]} needs classes. Use mae or mse.")
        self.one_hot = target.takes_one_hot(task, output.units)
        if self.keeps_loss and (known := _takes_one_hot(own.live_loss())) is not None:
            self.one_hot = known and output.units > 1
        # Variables, not constants, so that one traced program serves every seed's scaling.
        self.unit_variables = [
            keras.Variable(np.zeros(shape, np.float32), trainable=False)
            for shape in (output.shape, ())
            if self.is_scaled
        ]
        # Keras numbers a metric that has no name, so these are made first, as in a trial.
        made = self._metrics(own)
        self.whole = [metric.name for spec, metric in made if self._needs_whole_set(spec)]
        """The metrics that a mean over batches might get wrong."""
        self.directed = {"loss", *(each.name for _, each in made if hasattr(each, "_direction"))}
        """The metrics of which Keras's callbacks know whether higher is better."""
        self.notes = list(self._notes([metric.name for _, metric in made], split))
        self.doubts = list(self._doubts())

    def _scales(self, task: Task, model: keras.Model, seen: Array, alone: bool) -> bool:
        """Tells whether this model trains on the standardised target, which the split offers."""
        obstacle = why_not_scaled(model, seen, alone)
        if self.keeps_loss and task.scale_target is None:
            # Among several losses, standardising one would change the balance that the user chose.
            return alone and bool(self._loss_degree) and obstacle is None
        if not self._loss_degree:
            obstacle = (
                f"its builder compiles with {self.loss_spec.name}, and task.scale_target needs "
                "mse or mae. Remove scale_target."
            )
        if obstacle:
            raise InputError(obstacle)
        return True

    def _notes(self, metrics: list[str], split: Split) -> Iterator[str]:
        """Yields what is kept of the builder's `compile`, as a sentence without its subject."""
        own, said = self._own, []
        if self.keeps_loss:
            said.append(f"keeps its builder's loss, {self.loss_spec.label}")
            if self.name in split.target_scalings:
                said[-1] += f", on the target {'standardised' if self.is_scaled else 'as it is'}"
        elif own.loss is not None and not own.leaves_form_open:
            said.append(f"takes the suite's loss, {self.loss_spec.label}, in place of its own")
        if self.keeps_metrics:
            said.append(f"keeps its builder's metrics ({', '.join(metrics)})")
        elif own.metrics or own.weighted_metrics:
            said.append("takes the suite's metrics in place of its own")
        if said:
            yield f"{', and '.join(said)}."

    def _doubts(self) -> Iterator[str]:
        """Yields what is wrong with the builder's loss, which is kept all the same."""
        if not self.keeps_loss or self.loss_spec.is_custom or self.output.meaning == "values":
            return
        takes_logits = self.loss_spec.arguments.get("from_logits", False)
        if "crossentropy" in self.loss_spec.name and takes_logits == self.output.bounded:
            yield (
                f"gives {self.output.meaning}, and its builder's loss reads them as "
                f"{'logits' if takes_logits else 'probabilities'}. "
                f"Compile it with from_logits={not takes_logits}."
            )

    @cached_property
    def _loss_class(self) -> Any:
        if self.keeps_loss and not self.loss_spec.is_custom:
            return names.find("loss", self.loss_spec, self._folder)
        return type(self.loss(self._own))

    @cached_property
    def loss_is_row_by_row(self) -> bool:
        pools = _POOLING_ARGUMENTS & self.loss_spec.arguments.keys()
        return self._loss_class in _ROW_BY_ROW and not pools

    @property
    def loss_label(self) -> str:
        """Returns the same text for every spelling of a loss, and every form of its labels."""
        if self.loss_spec.is_custom:
            held = settings_within(self._own.loss) if self.keeps_loss else {}
            return with_arguments(self.loss_spec.label, held)
        found = names.find("loss", self.loss_spec, self._folder)
        given = self.loss_spec.arguments.items()
        arguments = {k: v for k, v in sorted(given) if k not in ("from_logits", "name", "dtype")}
        name = "crossentropy" if found in _CROSS_ENTROPIES else code_name(found)
        return with_arguments(name, arguments)

    def _needs_whole_set(self, spec: Spec) -> bool:
        if spec.is_custom or "axis" in spec.arguments:
            return True
        named = spec.label not in ACCURACY
        return named and inspect.isfunction(names.find("metric", spec, self._folder))

    def whole_metrics(self) -> dict[str, keras.metrics.Metric]:
        """Returns new objects for the metrics in `whole`. They must be the suite's."""
        made = self._metrics(self._own) if self.whole else []
        chosen = (metric for spec, metric in made if self._needs_whole_set(spec))
        return dict(zip(self.whole, chosen, strict=True))

    def scaling(self, split: Split) -> Scaling | None:
        return split.target_scalings[self.name] if self.is_scaled else None

    def unit_values(self, split: Split) -> list[Array]:
        """Returns the values that `unit_variables` take for a seed."""
        if (scaling := self.scaling(split)) is None:
            return []
        offset = np.asarray(scaling.offset, np.float32).reshape(self.output.shape)
        return [offset, np.asarray(scaling.scale, np.float32)]

    def loss_factor(self, split: Split) -> float:
        """Returns what turns the loss on a standardised target into one in its own units."""
        values = self.unit_values(split)
        return float(values[1]) ** self._loss_degree if values else 1.0

    def labels(self, true: Array, split: Split) -> Array:
        """Returns some of the target's values as the loss takes them."""
        return self.target.labels(true, self.scaling(split), self.output.shape, self.one_hot)

    def answers(self, outputs: Array, split: Split) -> Array:
        return self.target.decode(outputs, self.output.meaning, self.scaling(split))

    def compile_arguments(self, own: OwnScoring) -> dict[str, Any]:
        """Returns new objects, or those that the builder has made for this trial's model."""
        loss, metrics = self.loss(own), [metric for _, metric in self._metrics(own)]
        plain = len(own.metrics) if self.keeps_metrics else len(metrics)
        return {
            "loss": loss,
            "loss_weights": None if self.weight == 1 else self.weight,
            "metrics": metrics[:plain],
            "weighted_metrics": metrics[plain:],
        }

    def loss(self, own: OwnScoring) -> Any:
        if self.keeps_loss:
            return own.live_loss()
        spec = self.loss_spec
        with blamed_on("task.loss"):
            maker = names.find("loss", spec, self._folder)
            if inspect.isfunction(maker):
                return partial(maker, **spec.arguments) if spec.arguments else maker
            return names.create("loss", spec, self._folder, **self.loss_settings())

    def loss_settings(self) -> dict[str, bool]:
        """Returns the arguments that one of Keras's losses needs for this model's output."""
        if self.loss_spec.is_custom or self.keeps_loss:
            return {}
        maker = names.find("loss", self.loss_spec, self._folder)
        name, meaning = self.loss_spec.name, self.output.meaning
        if "categorical" in name and (meaning == "values" or self.output.units == 1):
            remedy = "mse" if meaning == "values" else "binary_crossentropy"
            raise InputError(f"{name} needs one output a class. Use {remedy}.")
        if "sparse" in name and isinstance(self.target, Labels):
            raise InputError(f"{name} needs one class a row. Use binary_crossentropy.")
        logits = meaning == "logits"
        if "from_logits" in names.parameters(maker):
            if meaning == "values":
                if not (self.output.bounded or "from_logits" in self.loss_spec.arguments):
                    raise InputError(
                        f"{name} needs probabilities, and a model's outputs are not between 0 and "
                        "1. End the model in sigmoid, or give the loss from_logits = true."
                    )
                return {}
            if self.loss_spec.arguments.get("from_logits", logits) != logits:
                raise InputError(f"a model gives {meaning}. Remove from_logits: it is worked out.")
            return {"from_logits": logits}
        if logits and "hinge" not in name:
            raise InputError(f"{name} needs probabilities. End the model in sigmoid or softmax.")
        return {}

    def _metrics(self, own: OwnScoring) -> list[tuple[Spec, keras.metrics.Metric]]:
        made, builders = [], own.metrics + own.weighted_metrics
        for index, spec in enumerate(self.metric_specs):
            if spec.label not in EXACT_METRICS:
                with blamed_on("its metrics" if self.keeps_metrics else f"task.metrics[{index}]"):
                    live = self.keeps_metrics and spec.is_custom
                    metric, steps = (
                        (as_metric(builders[index]), []) if live else self.unadapted(spec)
                    )
                if steps or self.unit_variables:
                    metric = AdaptedMetric(metric, steps, self.unit_variables)
                made.append((spec, metric))
        return made

    def unadapted(self, spec: Spec) -> tuple[keras.metrics.Metric, list[Adapter]]:
        """Returns a new metric, and the steps that fit the labels and outputs to it."""
        full = self.spelt_out(spec)
        maker = names.find("metric", full, self._folder)
        if inspect.isfunction(maker):
            metric = keras.metrics.MeanMetricWrapper(maker, **full.arguments)
        else:
            metric = names.create("metric", full, self._folder)
        # The user's own metric was written for their model and their loss.
        steps = (
            [] if spec.is_custom else adapters_for(metric, self.output, self.target, self.one_hot)
        )
        return metric, steps

    def spelt_out(self, spec: Spec) -> Spec:
        """Returns the metric with the type and the name that Keras is to give it."""
        if spec.label in ACCURACY:
            if isinstance(self.target, Quantities):
                raise InputError("accuracy needs classes, and this is a regression. Use mae.")
            form = "Categorical" if self.one_hot else "SparseCategorical"
            if self.output.units == 1 or isinstance(self.target, Labels):
                form = "Binary"
            return Spec(type=f"{form}Accuracy", name=spec.label)
        maker = names.find("metric", spec, self._folder)
        name = {}
        if maker is keras.metrics.AUC and not spec.is_custom:
            name = {"name": "binned_auc"}
        elif inspect.isfunction(maker) or (not spec.is_custom and code_name(spec.type).islower()):
            name = {"name": spec.name}
        return Spec(type=spec.type, **name | spec.arguments)


def _takes_one_hot(loss: Any) -> bool | None:
    """Tells which labels a loss of Keras's takes, also where the user has subclassed it."""
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        return False
    one_hot = losses.CategoricalCrossentropy | losses.CategoricalFocalCrossentropy
    return True if isinstance(loss, one_hot) else None
