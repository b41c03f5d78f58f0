"""One update for all of a model's small weights: the same numbers, from far fewer operations.

Keras's optimizers spend some 30 operations on each variable, however small it is. Most treat each
value alone, so they can update the small variables joined end to end.
"""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import keras
from keras import ops, optimizers

from harness.training.models.structure import walk

_VALUE_BY_VALUE = (
    *(optimizers.Adadelta, optimizers.Adagrad, optimizers.Adam, optimizers.Adamax),
    *(optimizers.Lion, optimizers.Nadam, optimizers.RMSprop),
)
_BY_VARIABLE = (
    *("clipnorm", "global_clipnorm", "weight_decay"),
    *("use_ema", "gradient_accumulation_steps"),
)
"""These settings work on each variable as a whole, or on the model's own."""
_MOST_VALUES = 2048
"""Copying a larger variable and its gradient would cost more than the operations do."""
_FEWEST_VARIABLES = 3


def _small_weights(model: keras.Model) -> list[keras.Variable]:
    # An embedding's gradient is sparse, and Keras updates by that in another way.
    tables = (x for x in walk(model, lambda _: True) if isinstance(x, keras.layers.Embedding))
    sparse = {id(weight) for table in tables for weight in table.weights}
    return [
        weight
        for weight in model.trainable_weights
        if weight.dtype == "float32"
        and 0 < math.prod(weight.shape) <= _MOST_VALUES
        and not (id(weight) in sparse or weight.constraint or weight.overwrite_with_gradient)
    ]


def join_updates(model: keras.Model) -> None:
    """Gives a compiled model of Keras's own parts a new optimizer, if that spares operations."""
    old, small = model.optimizer, _small_weights(model)
    if type(old) not in _VALUE_BY_VALUE or len(small) < _FEWEST_VARIABLES:
        return
    if any(getattr(old, setting) for setting in _BY_VARIABLE):
        return
    cuts = list(accumulate((math.prod(weight.shape) for weight in small), initial=0))
    joined = keras.Variable("zeros", (cuts[-1],), "float32")
    others = [weight for weight in model.trainable_weights if not any(weight is s for s in small)]
    new = type(old).from_config(old.get_config())
    new.build([joined, *others])

    def apply_gradients(pairs: Iterable[tuple[Any, keras.Variable]]) -> None:
        given = {id(weight): gradient for gradient, weight in pairs}
        # A weight with no gradient never moves, as one does not whose gradient is always zero.
        gradients = [ops.zeros_like(w) if given[id(w)] is None else given[id(w)] for w in small]
        joined.assign(_end_to_end(small))
        new.apply([_end_to_end(gradients), *(given[id(w)] for w in others)], [joined, *others])
        updated = ops.convert_to_tensor(joined)
        for weight, (start, end) in zip(small, pairwise(cuts), strict=True):
            weight.assign(_shaped(ops.slice(updated, [start], [end - start]), weight.shape))

    new.apply_gradients = apply_gradients
    model.optimizer = new


def _shaped(values: Any, shape: tuple[int, ...]) -> Any:
    return values if len(values.shape) == len(shape) == 1 else ops.reshape(values, shape)


def _end_to_end(arrays: list[Any]) -> Any:
    return ops.concatenate([_shaped(each, (-1,)) for each in arrays])
