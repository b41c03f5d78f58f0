"""What a built model is made of: its layers, its own code and how it came compiled."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import keras

from harness.results.records import LayerSummary
from harness.suite.fields import with_arguments


def is_model(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.Model)


def walk(
    layer: keras.Layer, opens: Callable[[keras.Layer], bool], above: tuple[int, ...] = ()
) -> Iterator[keras.Layer]:
    """Yields the layer and then, if it `opens`, those within it in the same way.

    A layer that two others hold is yielded for each.
    """
    yield layer
    if opens(layer):
        for inner in inner_layers(layer):
            if id(inner) not in above:
                yield from walk(inner, opens, (*above, id(layer)))


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers of a model, with nested models opened."""
    return [layer for layer in walk(model, opens=is_model) if not is_model(layer)]


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layers that this one holds itself, each once."""

    def held(value: object) -> Iterator[keras.Layer]:
        if isinstance(value, keras.Layer):
            yield value
        elif isinstance(value, list | tuple | set | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from held(item)

    own, found = (
        set(map(id, layer.variables)),
        held(layer.layers if is_model(layer) else vars(layer)),
    )
    # A layer may also refer to its parent, which has variables that it lacks.
    inner = (each for each in found if own.issuperset(map(id, each.variables)))
    return list({id(each): each for each in inner if each is not layer}.values())


def overrides(model: keras.Model, methods: Iterable[str]) -> list[str]:
    """Returns those of the methods that this model has other code for than Keras's."""
    return [
        name
        for name in methods
        if name in vars(model) or getattr(type(model), name) is not getattr(keras.Model, name)
    ]


def learning_weights(model: keras.Model) -> set[int]:
    """Returns the ids of the weights of each layer that has a trainable one of its own.

    Paths cannot tell: a nested model's may be the same as others'.
    """
    found, trainable = set[int](), set(map(id, model.trainable_weights))
    for layer in walk(model, opens=lambda _: True):
        theirs = {id(weight) for inner in inner_layers(layer) for weight in inner.weights}
        if (own := set(map(id, layer.weights)) - theirs) & trainable:
            found |= own
    return found


def summarise_layers(model: keras.Model) -> list[LayerSummary]:
    return [
        LayerSummary(
            type=type(layer).__name__,
            output_shape=_output_shape(layer),
            parameters=layer.count_params() if layer.built else 0,
        )
        for layer in all_layers(model)
        if not isinstance(layer, keras.layers.InputLayer)
    ]


def _output_shape(layer: keras.Layer) -> list[int | None] | None:
    # A subclassed model's layers do not know theirs, and some layers have several.
    shape = getattr(getattr(layer, "output", None), "shape", None)
    return None if shape is None else list(shape[1:])


def multiplications(layer: LayerSummary) -> int:
    """Counts each weight once at each position of the output."""
    if layer.type == "Embedding":
        return 0
    return layer.parameters * math.prod(size or 1 for size in (layer.output_shape or [])[:-1])


def compiled_with(model: keras.Model) -> dict[str, str] | None:
    """Describes the optimizer, the loss and the metrics of a model that came compiled."""
    if not model.compiled:
        return None
    config: dict[str, Any] = {}
    # Keras warns of a lambda, and cannot describe every object.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        config = model.get_compile_config() or {}
    parts = ("optimizer", "loss", "loss_weights", "metrics")
    return {part: _described(config[part]) for part in parts if config.get(part) is not None}


def _described(config: Any) -> str:
    """Spells a serialised Keras object as `Adam(learning_rate=0.1,...)`."""
    if isinstance(config, list | tuple):
        return f"[{', '.join(map(_described, config))}]"
    if not isinstance(config, dict):
        return f"{config:.6g}" if isinstance(config, float) else str(config)
    kind, inner = config.get("class_name", ""), config.get("config", config)
    if kind == "__lambda__":
        return "lambda"
    if not isinstance(inner, dict):
        return _described(inner)
    shown = {key: each for key, each in inner.items() if key != "name" and each is not None}
    return with_arguments(kind, {key: _described(each) for key, each in shown.items()})
