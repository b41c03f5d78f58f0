"""What a model's outputs are, and whether the model fits the task."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array
from harness.data.labels import listed
from harness.data.targets import Quantities, Target
from harness.errors import InputError
from harness.results.records import Meaning
from harness.suite.fields import Spec
from harness.suite.target_names import output_keys
from harness.suite.task import Task
from harness.training.backends.adapter import tensors

Place = str | int | None
"""Where a target's output lies: under a key, at a position, or alone."""


@dataclass(frozen=True)
class Output:
    shape: tuple[int, ...]
    meaning: Meaning
    bounded: bool
    """Whether it always lies between 0 and 1."""

    @cached_property
    def units(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True)
class Layout:
    """Says which of a model's outputs is each target's."""

    places: dict[str, Place]
    """These are in the order in which Keras flattens the outputs."""
    logged: dict[str, str | None]
    """Keras knows each target's output by this name. A subclassed model's list has none."""
    container: type | None = None

    def pack(self, by_target: Mapping[str, Any]) -> Any:
        """Returns a value for each target in the outputs' own structure."""
        values = [by_target[name] for name in self.places]
        if self.container is None:
            return values[0]
        if issubclass(self.container, Mapping):
            return dict(zip(self.places.values(), values, strict=True))
        return tuple(values)

    def unpack(self, outputs: Any) -> dict[str, Any]:
        return {name: output_at(outputs, place) for name, place in self.places.items()}


def output_at(outputs: Any, place: Place) -> Any:
    return outputs if place is None else outputs[place]


def layout_of(model: keras.Model, example: Any, names: list[str], way_out: str) -> Layout:
    """Matches outputs to targets by name and, for those of a list that have none, by order.

    `way_out` is a sentence that says how to run a model that the task does not fit, or nothing.
    """
    answer, keys = model(tensors(example), training=False), output_keys(names)
    flat = keras.tree.flatten(answer)
    nested = keras.tree.is_nested(answer)
    if len(flat) != len(names) or (nested and len(answer) != len(flat)):
        targets = f"the targets {listed(names)}" if len(names) > 1 else "one target"
        count = f"{len(flat)} output{'s' * (len(flat) != 1)}"
        raise InputError(f"has {count}, and the task has {targets}. Return one for each.{way_out}")
    if not nested:
        return Layout({names[0]: None}, {names[0]: None})
    is_mapping = isinstance(answer, Mapping)
    logged = sorted(answer) if is_mapping else getattr(model, "output_names", None)
    logged = logged or [None] * len(flat)
    by_key = {key: name for name, key in keys.items()}
    unnamed = [name for name in names if keys[name] not in logged]
    if is_mapping and unnamed and len(names) > 1:
        raise InputError(
            f"returns the outputs {listed(list(map(str, answer)))}, and the targets' are "
            f"{listed(list(by_key))}. Use the keys of the builder's `outputs`."
        )
    order = [by_key.get(key) or unnamed.pop(0) for key in logged]
    places: list[Any] = logged if is_mapping else list(range(len(flat)))
    logged_as = dict(zip(order, logged, strict=True))
    return Layout(dict(zip(order, places, strict=True)), logged_as, type(answer))


def probe(model: keras.Model, example: Any, layout: Layout) -> dict[str, Array]:
    """Returns answers that show what each output is, however it was written. Ruins the weights."""

    def answer() -> dict[str, Array]:
        outputs = layout.unpack(model(tensors(example), training=False)).items()
        return {n: np.asarray(keras.ops.convert_to_numpy(each), np.float32) for n, each in outputs}

    answers, weights = [answer()], model.trainable_weights
    for sign in (1, -1):
        # Pushing the last weights each way takes an unbounded output far outside 0..1. Those of
        # several outputs may lie anywhere.
        for weight in weights[-2:] if len(layout.places) == 1 else weights:
            weight.assign(sign * (3 + keras.ops.abs(weight)))
        answers.append(answer())
    return {name: np.concatenate([each[name] for each in answers]) for name in layout.places}


def require_shape(target: Target, shape: tuple[int, ...], is_layers: bool, way_out: str) -> None:
    """Refuses an output that does not fit. Only a list of layers is known well enough to mend."""
    if target.takes_output(shape):
        return
    if is_layers and len(shape) == 1 and len(target.shape) == 1:
        gives = f"has {shape[0]} output{'s' * (shape[0] != 1)} for {target.description}"
        if isinstance(target, Quantities):
            gives = f"gives {shape[0]} values a row, and the target has {target.units}"
        raise InputError(f"{gives}. Give its last layer units = {target.units}.")
    flatten = " Put Flatten or a global pooling before the last layer."
    raise InputError(
        f"gives an output of shape {shape} for each row, and the target, which is read as "
        f"{target.description}, needs {target.shape}."
        + (flatten if is_layers and len(shape) > 1 and target.classes else way_out)
    )


def output_of(seen: Array, target: Target, task: Task) -> Output:
    """Tells what an output is from its probed answers."""
    shape, seen = seen.shape[1:], seen[np.isfinite(seen)]
    of_quantities = isinstance(target, Quantities)
    if seen.size and np.prod(shape) == 1 and np.all(seen == 1):
        remedy = "Remove the activation." if of_quantities else "Use sigmoid."
        raise InputError(f"softmax on one unit always gives 1. {remedy}")
    bounded = bool(np.all((seen >= 0) & (seen <= 1)))
    return Output(shape, "values" if of_quantities else _meaning(task, bounded), bounded)


def _meaning(task: Task, bounded: bool) -> Meaning:
    """Returns what the output is. The user's own loss reads it as it was written to."""
    if not isinstance(task.loss, Spec) or not task.loss.is_custom:
        if task.from_logits is not None:
            raise InputError("task.from_logits is for your own loss. Remove it: it is worked out.")
        return "probabilities" if bounded else "logits"
    logits = task.from_logits
    if logits is None:
        # An object given in Python, such as a subclass of one of Keras's losses, may say.
        logits = task.loss.arguments.get(
            "from_logits", getattr(task.loss.type, "from_logits", None)
        )
    return "logits" if logits else "probabilities" if bounded else "scores"


def why_not_scaled(model: keras.Model, seen: Array, alone: bool) -> str | None:
    """Returns why the model cannot train on a standardised target, as an error would say it."""
    if _has_own_metrics(model):
        return (
            "keeps metrics of its own, which would be in the standardised target's units. "
            "Set scale_target = false in [task]."
        )
    seen = seen[np.isfinite(seen)]
    if not seen.size:
        return None
    # Among several outputs the last layer is unknown, and only an activation stops at 0 or 1.
    bounded = (
        (seen.min() > -1.01 or seen.max() < 1.01) and _ends_bounded(model)
        if alone
        else seen.min() == 0 or np.abs(seen).max() <= 1
    )
    if bounded:
        return (
            "its last activation cannot reach a standardised target, which takes any value. "
            "Remove the activation, or set scale_target = false in [task]."
        )
    return None


def _ends_bounded(model: keras.Model) -> bool:
    last = model.layers[-1] if model.layers else model
    linear = keras.activations.linear
    return getattr(last, "activation", linear) is not linear or isinstance(
        last, keras.layers.ReLU | keras.layers.Softmax
    )


def _has_own_metrics(model: keras.Model) -> bool:
    # `compile` puts a tracker of the loss first, and gathers its metrics in one.
    own = [metric for metric in model.metrics if metric.name != "compile_metrics"]
    return len(own) != int(model.compiled)


def require_scorable(model: keras.Model) -> None:
    """Refuses a model whose own metrics, which are beyond our reach, would be wrong."""
    kind = type(model)
    steps = kind.train_step is not keras.Model.train_step, kind.test_step is keras.Model.test_step
    if _has_own_metrics(model) and all(steps):
        raise InputError(
            "has its own train_step and metrics but no test_step, so Keras would report them as 0 "
            "on validation rows. Add a test_step that updates them."
        )


def with_heads(flow: Any, targets: Mapping[str, Target]) -> dict[str, Any]:
    """Ends a trunk in one fitting layer for each target."""
    if len(flow.shape) != 2:
        flow = keras.layers.Flatten(name="flat_trunk")(flow)
    outputs = {}
    for name, key in output_keys(targets).items():
        target = targets[name]
        head = keras.layers.Dense(target.units, target.activation, name=f"{key}_head")
        outputs[key] = head(flow)
    return outputs
