"""Which inputs a model wants as they are: those that it scales itself, and codes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers

from harness.data.dataset import Array, Dataset, Scaling
from harness.training.backends.adapter import tensors
from harness.training.models.source import inner_layers

_TAKE_CODES = (
    *(layers.Embedding, layers.IntegerLookup, layers.CategoryEncoding),
    *(layers.Hashing, layers.HashedCrossing, layers.Discretization),
)
_SAMPLED_VALUES = 1 << 15
_SAME_SIZE = np.log(1.1)


@dataclass(frozen=True)
class OwnScaling:
    """What a model does with its only input."""

    codes: Array | None = None
    """For each feature on the last axis, whether it is looked up."""
    scales_itself: bool = False

    def lifted_from(self, scaling: Scaling) -> Scaling:
        """Returns the scaling without what would harm this model. Gaps are still filled."""
        if self.scales_itself:
            # A feature that never varied in training stays switched off.
            known = np.isfinite(1 if scaling.scale is None else scaling.scale)
            return Scaling(scale=np.where(known, 1, np.inf).astype(np.float32), fill=scaling.fill)
        if self.codes is None:
            return scaling

        def but_codes(vector: Array | None, neutral: int) -> Array | None:
            return None if vector is None else np.where(self.codes, neutral, vector)  # type: ignore[arg-type]

        return replace(
            scaling, offset=but_codes(scaling.offset, 0), scale=but_codes(scaling.scale, 1)
        )


def observe_scaling(model: keras.Model, dataset: Dataset, scaling: Scaling) -> OwnScaling:
    """Feeds the model raw and scaled rows, and looks at what reaches its layers.

    The rows and their scaling owe nothing to a seed, so that every trial gets the same answer.
    """
    values = dataset.inputs[0]
    count = int(np.clip(_SAMPLED_VALUES // values[0].size, 4, 128))
    raw = values[np.linspace(0, len(values) - 1, count).astype(int)].astype(np.float32)
    features = raw.reshape(-1, raw.shape[-1])
    mean = np.nansum(features, axis=0) / np.maximum(1, np.isfinite(features).sum(axis=0))
    raw = np.where(np.isnan(raw), mean, raw).astype(np.float32)
    feed = partial(_reaching, model, dataset)
    looked_up, from_raw = feed(raw)
    codes = _codes(model, raw, looked_up)
    if codes.all() or from_raw is None or _is_as_large(from_raw, raw):
        return OwnScaling(codes if codes.any() else None)
    deviation = raw.reshape(features.shape).std(axis=0)
    standard = scaling.offset is not None and scaling.offset.any()
    scaled = (raw - mean) / np.where(deviation > 0, deviation, 1) if standard else raw / 255
    scaled = np.where(codes, raw, scaled).astype(np.float32)
    from_scaled, halfway = feed(scaled)[1], feed((raw + scaled) / 2)[1]
    itself = False
    if from_scaled is not None and halfway is not None and np.isfinite(from_raw).all():
        # An activation or a norm would bring raw values near 1 too, and lose them on the way.
        error = _size(halfway - (from_raw + from_scaled) / 2)
        linear = error <= 0.02 * _size(from_raw - from_scaled)
        nearer = _misfit(from_raw) < _misfit(from_scaled)
        itself = not np.isfinite(from_scaled).all() or bool(linear and nearer)
    return OwnScaling(codes if codes.any() else None, itself)


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) or 1e-30


def _misfit(values: Array) -> float:
    """Returns 0 for values whose size is 1, all of which is the difference between rows."""
    size, spread = _size(values), _size(values - values.mean(axis=0))
    return float(abs(np.log(size)) + np.log(size / spread))


def _is_as_large(reached: Array, fed: Array) -> bool:
    return bool(abs(np.log(_size(reached) / _size(fed))) < _SAME_SIZE)


def _codes(model: keras.Model, raw: Array, looked_up: list[Array]) -> Array:
    if any("int" in str(each.dtype) for each in getattr(model, "inputs", None) or []):
        return np.ones(raw.shape[-1], bool)

    def columns(values: Array) -> list[bytes]:
        """A model may shift its codes, to leave room for padding."""
        return [each.tobytes() for each in (values - values[0]).reshape(len(raw), -1).T]

    seen = {
        each for given in looked_up if given.shape[:1] == (len(raw),) for each in columns(given)
    }
    found = np.array([column in seen for column in columns(raw)]).reshape(-1, raw.shape[-1])
    constant = np.ptp(raw, axis=0).reshape(found.shape) == 0
    # The sample tells nothing of a feature that never varies in it, so that goes with the rest.
    every = bool((found | constant).all() and (found & ~constant).any())
    return np.asarray((found & ~constant).any(axis=0) | every)


def _watched(layer: keras.Layer, seen: set[int]) -> Iterator[keras.Layer]:
    """Yields the layers that take codes, and Keras's outermost layers that have learnt weights."""
    if id(layer) in seen:
        return
    seen.add(id(layer))
    inner = inner_layers(layer)
    holds_others = isinstance(layer, keras.Model | layers.Pipeline | layers.TimeDistributed)
    if isinstance(layer, _TAKE_CODES):
        yield layer
    elif inner and (holds_others or not type(layer).__module__.startswith("keras.")):
        for each in inner:
            yield from _watched(each, seen)
    elif layer.weights and not hasattr(layer, "adapt"):
        yield layer


def _reaching(model: keras.Model, dataset: Dataset, rows: Array) -> tuple[list[Array], Any]:
    """Returns what reaches the layers that take codes, and the first other layer with weights."""
    looked_up: list[Array] = []
    learnt_from: list[Array] = []

    def spy(layer: keras.Layer, call: Any, *arguments: Any, **keywords: Any) -> Any:
        into = looked_up if isinstance(layer, _TAKE_CODES) else learnt_from
        if into is looked_up or not into:
            given = keras.tree.flatten([*arguments, *keywords.values()][0])
            into += (np.asarray(keras.ops.convert_to_numpy(x), np.float32) for x in given)
        return call(*arguments, **keywords)

    watched = [(layer, vars(layer).get("call")) for layer in _watched(model, set())]
    for layer, _ in watched:
        layer.call = partial(spy, layer, layer.call)
    # Rows that the model cannot take are reported when it is checked.
    with suppress(Exception):
        model(tensors(dataset.arrange([rows])), training=False)
    for layer, own in watched:
        del vars(layer)["call"]
        vars(layer).update({"call": own} if own else {})
    return looked_up, next(iter(learnt_from), None)
