"""What Keras computes on an example, on whichever backend it has."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from harness.errors import InputError
from harness.testing.examples import Batch, Descent
from harness.testing.formulas import Floats

FLOAT32_STEP = float(np.finfo(np.float32).eps)


class _FunctionLoss(keras.losses.Loss):
    """Treats a function as `model.compile` does, which evens out a last axis of 1."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        super().__init__(name="loss")
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        if len(y_true.shape) == len(y_pred.shape) - 1 and y_pred.shape[-1] == 1:
            if len(y_true.shape) == 1:
                y_true = ops.expand_dims(y_true, -1)
            else:
                y_pred = ops.squeeze(y_pred, -1)
        return self.function(y_true, y_pred)


def as_loss(given: Any) -> keras.losses.Loss:
    found = keras.losses.get(given)
    return found if isinstance(found, keras.losses.Loss) else _FunctionLoss(found)


def _tensor(values: Floats | None) -> Any:
    return None if values is None else ops.convert_to_tensor(values.astype(np.float32))


def _floats(tensor: Any) -> Floats:
    return np.asarray(ops.convert_to_numpy(tensor), np.float64)


def value_of(measure: Any, batch: Batch) -> float:
    """Computes a loss or a new metric. A loss that reduces nothing is averaged."""
    weights = {} if batch.sample_weight is None else {"sample_weight": _tensor(batch.sample_weight)}
    return float(np.mean(_floats(measure(_tensor(batch.y_true), _tensor(batch.y_pred), **weights))))


def gradient_of(loss: Any, batch: Batch) -> Floats:
    """Differentiates `value_of` with respect to the predictions."""
    true, weights = _tensor(batch.y_true), _tensor(batch.sample_weight)
    gradient = ops.grad(lambda predicted: ops.mean(loss(true, predicted, weights)))
    return _floats(gradient(_tensor(batch.y_pred)))


def one_place(values: Floats, place: tuple[int, ...]) -> Floats:
    """Returns the direction in which only the value at this place changes."""
    direction = np.zeros_like(values)
    direction[place] = 1
    return direction


def slopes(
    value: Callable[[Batch], float], batch: Batch, direction: Floats, step: float
) -> tuple[float, float]:
    """Returns the finite differences to the left and to the right of the predictions."""
    nudge = step * direction
    left, here, right = (value(batch.predicting(batch.y_pred + k * nudge)) for k in (-1, 0, 1))
    return (here - left) / step, (right - here) / step


def path_of(
    optimizer: keras.optimizers.Optimizer, descent: Descent, order: Sequence[int] = (0, 1)
) -> Floats:
    """Returns the weights after each step of a new optimizer. They are held in two variables."""
    halves = np.array_split(np.arange(len(descent.weights)), 2)
    variables = [keras.Variable(descent.weights[half].astype(np.float32)) for half in halves]
    path = []
    for gradient in descent.gradients:
        optimizer.apply(
            [_tensor(gradient[halves[i]]) for i in order], [variables[i] for i in order]
        )
        path.append(np.concatenate([_floats(variable) for variable in variables]))
    return np.array(path)


def path_error(found: Floats, expected: Floats, descent: Descent) -> float:
    """Returns the largest gap, less rounding, as a share of the way that its weight went."""
    way = np.abs(expected - descent.weights).max(axis=0)
    rounding = FLOAT32_STEP * len(expected) * np.abs(descent.weights)
    gaps = np.maximum(np.abs(found - expected) - rounding, 0)
    return float(np.max(gaps / np.maximum(way, np.finfo(np.float32).tiny)))


def with_settings(reference: Any, settings: Mapping[str, Any]) -> partial[Any]:
    """Gives it each setting that it has a parameter for, unless `partial` has already."""
    if not callable(reference):
        raise InputError(
            f"reference: should be a function, such as one of `formulas`, not {reference!r}."
        )
    free = set(list(inspect.signature(reference).parameters)[2:])
    free -= set(getattr(reference, "keywords", ()))
    return partial(reference, **{name: settings[name] for name in free & set(settings)})
