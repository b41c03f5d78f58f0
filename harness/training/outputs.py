"""What a model's output is, and whether it fits the task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np

from harness.answers import Meaning
from harness.data.dataset import Array, Dataset
from harness.errors import InputError
from harness.training.adapter import tensors


@dataclass(frozen=True)
class Output:
    shape: tuple[int, ...]
    meaning: Meaning

    @cached_property
    def units(self) -> int:
        return int(np.prod(self.shape))


def probe_output(model: keras.Model, example: Any, dataset: Dataset, scaled: bool) -> Output:
    """Learn from its answers what a model gives, however it was written. Ruins its weights."""
    answers = [_answer(model, example)]
    for sign in (1, -1):
        # Pushing the last weights each way takes an unbounded output far outside 0..1.
        for weight in model.trainable_weights[-2:]:
            weight.assign(sign * (3 + keras.ops.abs(weight)))
        answers.append(_answer(model, example))
    shape, seen = answers[0].shape[1:], np.concatenate(answers)
    _require_size(shape, dataset)
    seen = seen[np.isfinite(seen)]
    if seen.size and np.prod(shape) == 1 and np.all(seen == 1):
        remedy = "Use sigmoid." if dataset.classes else "Remove the activation."
        raise InputError(f"softmax on one unit always gives 1. {remedy}")
    if dataset.classes:
        return Output(shape, "probabilities" if np.all((seen >= 0) & (seen <= 1)) else "logits")
    if scaled and seen.size and (seen.min() > -1.01 or seen.max() < 1.01) and _ends_bounded(model):
        raise InputError(
            "its last activation cannot reach a standardised target, which takes any value. "
            "Remove the activation, or set scale_target = false in [task]."
        )
    return Output(shape, "values")


def _ends_bounded(model: keras.Model) -> bool:
    last = model.layers[-1] if model.layers else model
    linear = keras.activations.linear
    return getattr(last, "activation", linear) is not linear or isinstance(
        last, keras.layers.ReLU | keras.layers.Softmax
    )


def _answer(model: keras.Model, example: Any) -> Array:
    answer = model(tensors(example))
    if keras.tree.is_nested(answer):
        raise InputError("has several outputs, and the task has one target. Return one tensor.")
    return np.asarray(keras.ops.convert_to_numpy(answer), np.float32)


def _require_size(shape: tuple[int, ...], dataset: Dataset) -> None:
    units = int(np.prod(shape))
    if dataset.kind == "regression":
        if units != dataset.outputs:
            raise InputError(
                f"gives {units} values a row (shape {shape}), and the target has "
                f"{dataset.outputs}. End it with Dense, units = {dataset.outputs}."
            )
    elif len(shape) > 1:
        raise InputError(
            f"gives an output of shape {shape} for each row, and the task needs one score a class. "
            "Put Flatten or a global pooling before the last layer."
        )
    elif units not in (dataset.outputs, len(dataset.classes)):
        raise InputError(
            f"has {units} output{'s' * (units != 1)} for {len(dataset.classes)} classes. "
            f"Give its last layer units = {dataset.outputs}."
        )
