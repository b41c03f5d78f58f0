"""Which inputs a model wants as they are: those that it scales itself, and codes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from harness.data.dataset import Array, Dataset, Scaling
from harness.training.backends.adapter import tensors
from harness.training.models.structure import inner_layers, walk

_TAKE_CODES = (
    *(layers.Embedding, layers.IntegerLookup, layers.CategoryEncoding),
    *(layers.Hashing, layers.HashedCrossing, layers.Discretization),
)
_SAMPLED_VALUES = 1 << 15
_SAME_SIZE = np.log(1.1)
_OPAQUE_GAIN = 0.03
_MOST_LAYERS_READ = 6
_MOST_COLUMNS_TRIED = 50


class _Reached(NamedTuple):
    values: Array
    is_output: bool
    """Whether these left a layer of the user's own, and did not enter one of Keras's."""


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
    """Feeds the model raw and scaled rows, and looks at what reaches its layers. Ruins its weights.

    The rows and their scaling owe nothing to a seed, so that every trial gets the same answer.
    """
    values = dataset.inputs[0]
    count = int(np.clip(_SAMPLED_VALUES // values[0].size, 4, 128))
    raw = values[np.linspace(0, len(values) - 1, count).astype(int)].astype(np.float32)
    features = raw.reshape(-1, raw.shape[-1])
    mean = np.nansum(features, axis=0) / np.maximum(1, np.isfinite(features).sum(axis=0))
    raw = np.where(np.isnan(raw), mean, raw).astype(np.float32)
    watched = _watched(model)
    _draw_even_weights(filter(_is_opaque, watched))
    feed = partial(_reaching, model, watched, dataset)
    looked_up, from_raw = feed(raw)
    codes = _codes(model, raw, looked_up)
    first = from_raw[0].values if from_raw else raw
    if codes.all() or np.array_equal(first.ravel(), raw.ravel()):
        return OwnScaling(codes if codes.any() else None)
    if raw.ndim == 2:
        codes |= _truncated(raw, lambda rows: [each.values for each in feed(rows)[1]])
    deviation = raw.reshape(features.shape).std(axis=0)
    standard = scaling.offset is not None and scaling.offset.any()
    scaled = (raw - mean) / np.where(deviation > 0, deviation, 1) if standard else raw / 255
    scaled = np.where(codes, raw, scaled).astype(np.float32)
    reached = zip(from_raw, feed(scaled)[1], feed((raw + scaled) / 2)[1], strict=False)
    differing = next((each for each in reached if (each[0].values != each[1].values).any()), None)
    itself = differing is not None and _prefers_raw(raw[..., ~codes], *differing)
    return OwnScaling(codes if codes.any() else None, itself)


def _prefers_raw(raw: Array, *reached: _Reached) -> bool:
    """Takes what one layer got from raw rows, from scaled rows and from rows halfway between."""
    moved = np.any(reached[0].values != reached[1].values, axis=0)
    from_raw, from_scaled, halfway = (each.values[:, moved] for each in reached)
    if not np.isfinite(from_raw).all():
        return False
    if not np.isfinite(from_scaled).all():
        return True
    gain = _size(from_raw) / _size(raw)
    # Past a layer's weights, only a large change of size can be told from their own effect.
    rescaled = gain < _OPAQUE_GAIN if reached[0].is_output else abs(np.log(gain)) > _SAME_SIZE
    # An activation or a norm would bring raw values near 1 too, and lose them on the way.
    linear = _size(halfway - (from_raw + from_scaled) / 2) <= 0.02 * _size(from_raw - from_scaled)
    return bool(rescaled and linear and _misfit(from_raw) < _misfit(from_scaled))


def _truncated(raw: Array, reaching: Callable[[Array], list[Array]]) -> Array:
    """Finds the columns whose fraction the model ignores, as `one_hot` and `take` make it do."""
    whole = np.flatnonzero((raw % 1 == 0).all(axis=0) & (np.ptp(raw, axis=0) > 0))
    found, before = np.zeros(raw.shape[1], bool), reaching(raw)

    def ignores(columns: Array, values: Array) -> bool:
        changed = raw.copy()
        changed[:, columns] = values
        return all(map(np.array_equal, reaching(changed), before))

    for columns in whole[:, None] if len(whole) <= _MOST_COLUMNS_TRIED else whole[None]:
        values = raw[:, columns]
        found[columns] = ignores(columns, values + 0.25) and not ignores(columns, values[::-1])
    return found


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) or 1e-30


def _misfit(values: Array) -> float:
    """Returns 0 for values whose size is 1, all of which is the difference between rows."""
    size, spread = _size(values), _size(values - values.mean(axis=0))
    return float(abs(np.log(size)) + np.log(size / spread))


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


def _watched(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers that take codes, and the outermost others that have learnt weights."""

    def opens(layer: keras.Layer) -> bool:
        holds_others = isinstance(layer, keras.Model | layers.Pipeline | layers.TimeDistributed)
        return (holds_others or _is_opaque(layer)) and bool(inner_layers(layer))

    found = {id(layer): layer for layer in walk(model, opens) if not opens(layer)}
    return [
        layer
        for layer in found.values()
        if isinstance(layer, _TAKE_CODES) or (layer.weights and not hasattr(layer, "adapt"))
    ]


def _is_opaque(layer: keras.Layer) -> bool:
    """Tells whether the layer is the user's own, and so may do anything before its weights."""
    return not isinstance(layer, _TAKE_CODES) and type(layer).call.__module__[:6] != "keras."


def _draw_even_weights(opaque: Iterable[keras.Layer]) -> None:
    """Gives the layers kernels that keep the size of their input, whatever their initializer."""
    generator = np.random.default_rng(0)
    for kernel in (w for layer in opaque for w in layer.trainable_weights if w.ndim > 1):
        kernel.assign(generator.normal(size=kernel.shape) / np.sqrt(np.prod(kernel.shape[:-1])))


def _reaching(
    model: keras.Model, watched: list[keras.Layer], dataset: Dataset, rows: Array
) -> tuple[list[Array], list[_Reached]]:
    """Returns what reaches the layers that take codes, and the first others that have weights."""
    looked_up: list[Array] = []
    reached: list[_Reached] = []

    def spy(layer: keras.Layer, call: Any, *arguments: Any, **keywords: Any) -> Any:
        output, opaque = call(*arguments, **keywords), _is_opaque(layer)
        shown = keras.tree.flatten(output if opaque else [*arguments, *keywords.values()][0])
        arrays = (np.asarray(keras.ops.convert_to_numpy(each), np.float32) for each in shown)
        if isinstance(layer, _TAKE_CODES):
            looked_up.extend(arrays)
        elif len(reached) < _MOST_LAYERS_READ:
            reached.extend(_Reached(np.atleast_2d(each), opaque) for each in arrays)
        return output

    calls = [vars(layer).get("call") for layer in watched]
    for layer in watched:
        layer.call = partial(spy, layer, layer.call)
    # Rows that the model cannot take are reported when it is checked.
    with suppress(Exception):
        words = [(0, 0)] * (rows.ndim - 1) + [(0, sum(text.width for text in dataset.texts))]
        model(tensors(dataset.arrange([np.pad(rows, words)])), training=False)
    for layer, own in zip(watched, calls, strict=True):
        del vars(layer)["call"]
        vars(layer).update({"call": own} if own else {})
    return looked_up, reached
