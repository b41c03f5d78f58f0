"""The loss and the metrics that a builder compiled with, sorted by target."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from harness.suite.fields import Spec, code_name
from harness.training.models.outputs import Layout

_CHOSEN_BY_SHAPE = ("crossentropy", "ce")
ACCURACY = ("accuracy", "acc")


@dataclass(frozen=True)
class OwnScoring:
    """Holds the builder's live objects for one target, as it gave them to `compile`."""

    loss: Any = None
    weight: float | None = None
    metrics: tuple[Any, ...] = ()
    weighted_metrics: tuple[Any, ...] = ()

    @property
    def leaves_form_open(self) -> bool:
        """Tells whether Keras is to choose the cross-entropy that suits the labels."""
        return isinstance(self.loss, str) and self.loss.lower() in _CHOSEN_BY_SHAPE

    def live_loss(self) -> Any:
        return keras.losses.get(self.loss)


def by_target(own: Mapping[str, Any], layout: Layout) -> dict[str, OwnScoring]:
    """Shares out the arguments of `compile` among the targets, as Keras does among the outputs."""

    def of(key: str, name: str) -> list[Any]:
        given = own.get(key)
        if len(layout.places) > 1 and isinstance(given, Mapping):
            given = given.get(layout.logged[name])
        elif len(layout.places) > 1 and isinstance(given, list | tuple):
            place = list(layout.places).index(name)
            given = given[place] if len(given) == len(layout.places) else given
        return [each for each in keras.tree.flatten(given) if each is not None]

    return {
        name: OwnScoring(
            next(iter(of("loss", name)), None),
            next(iter(of("loss_weights", name)), None),
            tuple(of("metrics", name)),
            tuple(of("weighted_metrics", name)),
        )
        for name in layout.places
    }


def settings_within(loss: Any) -> dict[str, float]:
    """Returns the numbers that the user's loss holds, which tell it from another of its name."""
    if isinstance(loss, partial):
        held = loss.keywords
    elif inspect.isfunction(loss):
        held = dict(inspect.getclosurevars(loss).nonlocals)
    else:
        held = getattr(loss, "__dict__", {})
    numbers = {key: each for key, each in held.items() if isinstance(each, int | float)}
    return {key: numbers[key] for key in sorted(numbers) if not key.startswith("_")}


def path_of_loss(given: Any, layout: Layout, target: str) -> tuple[str | int, ...]:
    """Returns the keys that lead to a target's loss within what `compile` was given."""
    own = by_target({"loss": given}, layout)[target].loss
    return next(tuple(path) for path, each in keras.tree.flatten_with_path(given) if each is own)


def as_metric(given: Any) -> keras.metrics.Metric:
    """Returns the metric that Keras makes of a name, function or object, under Keras's name."""
    if isinstance(given, keras.metrics.Metric):
        return given
    metric = keras.metrics.get(given)
    if not isinstance(metric, keras.metrics.Metric):
        name = getattr(metric, "name", None) or code_name(metric).strip("<>")
        metric = keras.metrics.MeanMetricWrapper(metric, name=name)
    if isinstance(given, str):
        metric.name = given
    return metric


def spec_of_metric(given: Any) -> Spec:
    """Describes a builder's metric. One that Keras could not make from a name counts as custom."""
    if isinstance(given, str) and given.lower() in ACCURACY:
        return Spec(type=given.lower())
    metric = as_metric(given)
    spec = Spec.model_validate(given if inspect.isfunction(given) else metric)
    return spec if spec.is_custom else Spec(**dict(spec) | {"name": metric.name})
