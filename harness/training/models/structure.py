"""What a built model is made of: its layers, whether all are Keras's own, and how it compiled."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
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


def is_stateful(model: keras.Model) -> bool:
    """Tells whether a recurrent layer carries its state from one batch to the next."""
    return any(getattr(layer, "stateful", False) for layer in walk(model, opens=lambda _: True))


def recurrent_states(model: keras.Model) -> list[keras.Variable]:
    """Returns the states of stateful layers, which Keras may leave out of `model.variables`."""
    layers = (layer for layer in walk(model, lambda _: True) if getattr(layer, "stateful", False))
    states = (each for layer in layers for each in keras.tree.flatten(getattr(layer, "states", [])))
    found = {id(each): each for each in states if isinstance(each, keras.Variable)}
    return [each for key, each in found.items() if key not in set(map(id, model.variables))]


def held_optimizers(model: keras.Model) -> dict[str, keras.Optimizer]:
    """Returns all that the model holds, by attribute. A GAN has two beside Keras's one."""
    return {name: each for name, each in vars(model).items() if isinstance(each, keras.Optimizer)}


def state_of(model: keras.Model) -> list[keras.Variable]:
    """Returns every variable that a trial has to itself."""
    optimizers = (
        variable for each in held_optimizers(model).values() for variable in each.variables
    )
    return [*model.variables, *optimizers, *model.metrics_variables, *recurrent_states(model)]


def can_score(model: keras.Model) -> bool:
    """Returns False for a model, such as a GAN, that only its own `train_step` gives a loss."""
    own_steps = overrides(model, ("train_step", "test_step"))
    return own_steps != ["train_step"] or model.loss is not None


def fixed_batch_size(model: keras.Model) -> int | None:
    inputs = keras.tree.flatten(getattr(model, "inputs", None) or [])
    return next((each.shape[0] for each in inputs if each is not None and each.shape[0]), None)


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
    """Returns None for a layer that has several, or cannot tell."""
    shape = getattr(getattr(layer, "output", None), "shape", None)
    if not hasattr(layer, "output"):
        # In a subclassed model, a layer knows only what it was built for.
        with suppress(Exception):
            shape = layer.compute_output_shape(layer.get_build_config()["input_shape"])
            shape = [size and int(size) for size in shape]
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


_DATA = ("__keras_tensor__", "__tuple__", "__tensor__", "__numpy__", "__slice__", "__ellipsis__")
_HOLD_CODE = ("Lambda", "TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper", "function")
_FOREIGN = object()
_STEP_METHODS = {
    *("call", "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"),
    *("fit", "make_train_function", "make_test_function"),
}


def configuration(model: keras.Model, without: Collection[str] = ()) -> list[object] | None:
    """Returns all that the model's program depends on, or None if it may hold the user's code.

    Its optimizer's numbers of the names in `without` are left out.
    """
    if any(_STEP_METHODS & vars(part).keys() for part in walk(model, opens=is_model)):
        return None
    try:
        # Keras warns of any lambda that it finds.
        with warnings.catch_warnings(action="ignore"):
            config = keras.saving.serialize_keras_object(model)
            if without and model.compiled:
                # The optimizer that it was compiled with may have been replaced.
                optimizer = keras.saving.serialize_keras_object(model.optimizer)
                numbers = {
                    key for key in without if isinstance(optimizer["config"].get(key), float)
                }
                optimizer["config"] |= dict.fromkeys(numbers)
                config["compile_config"] |= {"optimizer": optimizer}
            entries = list(_entries(config))
    except Exception:
        return None
    return None if any(entry is _FOREIGN for entry in entries) else entries


def is_plain_chain(model: keras.Model) -> bool:
    """Returns whether the model is Keras's own layers, one after another."""
    return (
        type(model) is keras.Sequential
        and hasattr(model, "input_shape")
        and not any(isinstance(layer, keras.Model) for layer in model.layers)
        and configuration(model) is not None
    )


def _entries(config: Any) -> Iterator[object]:
    if isinstance(config, dict):
        if "class_name" in config and config["class_name"] not in _DATA:
            library = str(config.get("module")).partition(".")[0]
            name = config["class_name"]
            # An adapted layer computes with constants that its configuration does not show.
            adapts = hasattr(getattr(keras.layers, name, None), "adapt")
            if library != "keras" or name in _HOLD_CODE or adapts:
                yield _FOREIGN
        config = [item for item in config.items() if item[0] != "shared_object_id"]
    if isinstance(config, list | tuple):
        for item in config:
            yield from _entries(item)
    else:
        yield repr(config)
