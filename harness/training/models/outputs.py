"""What a model's output is, and whether the model fits the task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array
from harness.data.targets import Classes
from harness.errors import InputError
from harness.results.records import Meaning
from harness.suite.fields import Spec
from harness.training.backends.adapter import tensors
from harness.training.plan import Plan


@dataclass(frozen=True)
class Output:
    shape: tuple[int, ...]
    meaning: Meaning
    bounded: bool
    """Whether it always lies between 0 and 1."""

    @cached_property
    def units(self) -> int:
        return int(np.prod(self.shape))


def probe_output(model: keras.Model, example: Any, plan: Plan, scaled: bool) -> Output:
    """Learns from its answers what a model gives, however it was written. Ruins its weights."""
    target, answers = plan.dataset.only_target, [_answer(model, example)]
    for sign in (1, -1):
        # Pushing the last weights each way takes an unbounded output far outside 0..1.
        for weight in model.trainable_weights[-2:]:
            weight.assign(sign * (3 + keras.ops.abs(weight)))
        answers.append(_answer(model, example))
    shape, seen = answers[0].shape[1:], np.concatenate(answers)
    target.require_output(shape)
    seen = seen[np.isfinite(seen)]
    if seen.size and np.prod(shape) == 1 and np.all(seen == 1):
        remedy = "Use sigmoid." if isinstance(target, Classes) else "Remove the activation."
        raise InputError(f"softmax on one unit always gives 1. {remedy}")
    bounded = bool(np.all((seen >= 0) & (seen <= 1)))
    if isinstance(target, Classes):
        return Output(shape, _meaning(plan, bounded), bounded)
    if scaled and seen.size and (seen.min() > -1.01 or seen.max() < 1.01) and _ends_bounded(model):
        raise InputError(
            "its last activation cannot reach a standardised target, which takes any value. "
            "Remove the activation, or set scale_target = false in [task]."
        )
    return Output(shape, "values", bounded)


def _meaning(plan: Plan, bounded: bool) -> Meaning:
    """Returns what the output is. The user's own loss reads it as it was written to."""
    task = plan.suite.task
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


def _ends_bounded(model: keras.Model) -> bool:
    last = model.layers[-1] if model.layers else model
    linear = keras.activations.linear
    return getattr(last, "activation", linear) is not linear or isinstance(
        last, keras.layers.ReLU | keras.layers.Softmax
    )


def _answer(model: keras.Model, example: Any) -> Array:
    answer = model(tensors(example), training=False)
    if keras.tree.is_nested(answer):
        raise InputError("has several outputs, and the task has one target. Return one tensor.")
    return np.asarray(keras.ops.convert_to_numpy(answer), np.float32)


def require_scorable(model: keras.Model, scaled: bool) -> None:
    """Refuses a model whose own metrics, which are beyond our reach, would be wrong."""
    # `compile` puts a tracker of the loss first, and gathers its metrics in one.
    own = [metric for metric in model.metrics if metric.name != "compile_metrics"]
    if len(own) == int(model.compiled):
        return
    kind = type(model)
    if kind.train_step is not keras.Model.train_step and kind.test_step is keras.Model.test_step:
        raise InputError(
            "has its own train_step and metrics but no test_step, so Keras would report them as 0 "
            "on validation rows. Add a test_step that updates them."
        )
    if scaled:
        raise InputError(
            "keeps metrics of its own, which would be in the standardised target's units. "
            "Set scale_target = false in [task]."
        )
