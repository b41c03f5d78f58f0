"""Telling that a builder's model is all Keras's own, so that its configuration describes it."""

import warnings
from collections.abc import Iterator
from typing import Any

import keras

from harness.training.models.structure import is_model, walk

_DATA = ("__keras_tensor__", "__tuple__", "__tensor__", "__numpy__", "__slice__", "__ellipsis__")
_HOLD_CODE = ("Lambda", "TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper", "function")
_FOREIGN = object()
_STEP_METHODS = {
    *("call", "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"),
    *("fit", "make_train_function", "make_test_function"),
}


def configuration(model: keras.Model) -> list[object] | None:
    """Returns all that the model's program depends on, or None if it may hold the user's code."""
    if any(_STEP_METHODS & vars(part).keys() for part in walk(model, opens=is_model)):
        return None
    try:
        # Keras warns of any lambda that it finds.
        with warnings.catch_warnings(action="ignore"):
            entries = list(_entries(keras.saving.serialize_keras_object(model)))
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
