"""The loss and the metrics, fitted to what the model gives and to the target's units."""

import inspect
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import losses

from harness.data.dataset import Array, Split
from harness.data.targets import Quantities
from harness.errors import InputError, blamed_on
from harness.suite.fields import Spec, code_name
from harness.training import names
from harness.training.metrics import AdaptedMetric, Adapter, adapters_for
from harness.training.models.outputs import Output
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


class Objective:
    """Makes the loss and the metrics for one model's output."""

    def __init__(self, plan: Plan, output: Output, scaled: bool) -> None:
        task = plan.suite.task
        self.output = output
        self._folder = plan.folder
        self.target = target = plan.dataset.only_target
        self._loss_degree = task.loss_degree or 0
        self.loss_spec = target.loss(task, output.units)
        self.metric_specs = target.metrics(task)
        self.exact = [spec.label for spec in self.metric_specs if spec.label in EXACT_METRICS]
        if self.exact and isinstance(target, Quantities):
            raise InputError(f"task.metrics: {self.exact[0]} needs classes. Use mae or mse.")
        self.one_hot = target.takes_one_hot(task, output.units)
        # Variables, not constants, so that one traced program serves every seed's scaling.
        self.unit_variables = [
            keras.Variable(np.zeros(shape, np.float32), trainable=False)
            for shape in (output.shape, ())
            if scaled
        ]
        # Keras numbers a metric that has no name, so these are made first, as in a trial.
        made = self._metrics()
        self.whole = [metric.name for spec, metric in made if self._needs_whole_set(spec)]
        """The metrics that a mean over batches might get wrong."""
        self.directed = {"loss", *(each.name for _, each in made if hasattr(each, "_direction"))}
        """The metrics of which Keras's callbacks know whether higher is better."""

    @cached_property
    def loss_is_row_by_row(self) -> bool:
        pools = _POOLING_ARGUMENTS & self.loss_spec.arguments.keys()
        return type(self.loss()) in _ROW_BY_ROW and not pools

    def _needs_whole_set(self, spec: Spec) -> bool:
        if spec.is_custom or "axis" in spec.arguments:
            return True
        named = spec.label not in ("accuracy", "acc")
        return named and inspect.isfunction(names.find("metric", spec, self._folder))

    def whole_metrics(self) -> dict[str, keras.metrics.Metric]:
        """Returns new objects for the metrics in `whole`."""
        made = self._metrics() if self.whole else []
        chosen = (metric for spec, metric in made if self._needs_whole_set(spec))
        return dict(zip(self.whole, chosen, strict=True))

    def unit_values(self, split: Split) -> list[Array]:
        """Returns the values that `unit_variables` take for a seed."""
        scaling = split.target_scaling
        if scaling is None:
            return []
        offset = np.asarray(scaling.offset, np.float32).reshape(self.output.shape)
        return [offset, np.asarray(scaling.scale, np.float32)]

    def loss_factor(self, split: Split) -> float:
        """Returns what turns the loss on a standardised target into one in its own units."""
        values = self.unit_values(split)
        return float(values[1]) ** self._loss_degree if values else 1.0

    def labels(self, true: Array, split: Split) -> Array:
        """Returns some of the target's values as the loss takes them."""
        return self.target.labels(true, split, self.output.shape, self.one_hot)

    def loss(self) -> Any:
        spec = self.loss_spec
        with blamed_on("task.loss"):
            maker = names.find("loss", spec, self._folder)
            if inspect.isfunction(maker):
                return partial(maker, **spec.arguments) if spec.arguments else maker
            return names.create("loss", spec, self._folder, **self.loss_settings())

    def loss_settings(self) -> dict[str, bool]:
        """Returns the arguments that one of Keras's losses needs for this model's output."""
        if self.loss_spec.is_custom:
            return {}
        maker = names.find("loss", self.loss_spec, self._folder)
        name, meaning = self.loss_spec.name, self.output.meaning
        if "categorical" in name and (meaning == "values" or self.output.units == 1):
            remedy = "mse" if meaning == "values" else "binary_crossentropy"
            raise InputError(f"{name} needs one output a class. Use {remedy}.")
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

    def metrics(self) -> list[keras.metrics.Metric]:
        return [metric for _, metric in self._metrics()]

    def _metrics(self) -> list[tuple[Spec, keras.metrics.Metric]]:
        made = []
        for index, spec in enumerate(self.metric_specs):
            if spec.label not in EXACT_METRICS:
                with blamed_on(f"task.metrics[{index}]"):
                    metric, adapters = self.unadapted(spec)
                if adapters or self.unit_variables:
                    metric = AdaptedMetric(metric, adapters, self.unit_variables)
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
        if spec.label in ("accuracy", "acc"):
            if isinstance(self.target, Quantities):
                raise InputError("accuracy needs classes, and this is a regression. Use mae.")
            form = "Categorical" if self.one_hot else "SparseCategorical"
            return Spec(
                type=f"{'Binary' if self.output.units == 1 else form}Accuracy", name=spec.label
            )
        maker = names.find("metric", spec, self._folder)
        name = {}
        if maker is keras.metrics.AUC and not spec.is_custom:
            name = {"name": "binned_auc"}
        elif inspect.isfunction(maker) or (not spec.is_custom and code_name(spec.type).islower()):
            name = {"name": spec.name}
        return Spec(type=spec.type, **name | spec.arguments)
