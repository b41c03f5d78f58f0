"""Loading an exported model, and asking it."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, arrange
from harness.data.nested import mapped, row_count, take_rows
from harness.errors import InputError, blamed_on
from harness.export.manifest import CODE_FOLDER, MODEL_FILE, WEIGHTS_FILE, Manifest, Trained
from harness.training.backends.adapter import tensors
from harness.training.models.batches import EXAMPLE_ROWS
from harness.training.models.calling import Builder
from harness.training.models.source import load_saved
from harness.training.models.structure import fixed_batch_size
from harness.usercode.importing import find_code

_PREDICTED_ROWS = 256


def model_file(folder: Path) -> Path:
    return folder / (WEIGHTS_FILE if (folder / WEIGHTS_FILE).is_file() else MODEL_FILE)


def load(
    path: Path,
    trained: Trained,
    find: Callable[[str], Any],
    example: Any,
    custom_objects: Sequence[Any] = (),
) -> keras.Model:
    """Returns the trained model. `find` gives the user's code, and `example` holds some inputs."""
    if not path.is_file():
        raise InputError("is missing. Export the model again.")
    if (saved := trained.builder) is None:
        found = [*map(find, trained.custom_objects), *custom_objects]
        return load_saved(path, found, "Give it in custom_objects.")
    builder = Builder(find(saved.function), saved.arguments)
    shapes = mapped(lambda values: values.shape[1:] or (1,), example)
    if saved.input_shapes is not None:
        shapes = keras.tree.pack_sequence_as(example, list(map(tuple, saved.input_shapes)))
    keras.utils.set_random_seed(saved.seed)
    needed = {"optimizer": keras.optimizers.SGD()} if "optimizer" in builder.required else {}
    model = builder(shapes, mapped(int, saved.outputs), saved.axes | needed)
    outputs_of(model, example, trained)
    _load_weights(model, path)
    return model


def _load_weights(model: keras.Model, path: Path) -> None:
    """Passes over what only training builds, such as an optimizer, but over no weight in use."""
    floats = [each for each in model.weights if "float" in each.dtype]
    for weight in floats:
        weight.assign(np.full(weight.shape, np.nan))
    with warnings.catch_warnings(action="ignore"):
        model.load_weights(path, skip_mismatch=True)
    if lacking := [each.path for each in floats if np.isnan(each.numpy()).any()]:
        raise InputError(f"has no weights for {lacking[0]} of the model that the builder makes.")


def outputs_of(model: keras.Model, inputs: Any, trained: Trained) -> Any:
    """Returns the model's outputs, nested as it gives them."""
    if trained.batch_size is None:
        # Left to itself, a layer that augments would do so here too.
        outputs = model(tensors(inputs), training=False)
        return keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)
    count, fixed = row_count(inputs), fixed_batch_size(model)
    # A model with a fixed batch size gets the last row again, to fill its last batch.
    rows = np.minimum(np.arange(count + -count % (fixed or 1)), count - 1)
    model.run_eagerly, model.jit_compile = trained.runs_eagerly, False
    filled = take_rows(inputs, rows, keras.config.floatx())
    outputs = model.predict(filled, fixed or trained.batch_size, verbose=0)
    return keras.tree.map_structure(lambda values: np.asarray(values)[:count], outputs)


def predict(
    folder: Path, manifest: Manifest, inputs: Any, custom_objects: Sequence[Any]
) -> tuple[Any, list[str]]:
    """Returns the model's outputs, and the names of a Functional model's."""
    trained, scalings = manifest.trained, [saved.restored() for saved in manifest.input_scalings]

    def batch(rows: Array) -> Any:
        if manifest.is_custom:
            return take_rows(inputs, rows, keras.config.floatx())
        scaled = [scaling.apply(inputs[index][rows]) for index, scaling in enumerate(scalings)]
        for words in inputs[len(scalings) :]:
            scaled[0] = words.after(scaled[0], rows)
        return arrange(manifest.encoding["input_names"], scaled)

    rows = np.arange(row_count(inputs) if manifest.is_custom else len(inputs[0]))
    find = partial(find_code, folder=folder / CODE_FOLDER)
    with blamed_on(str(path := model_file(folder))):
        model = load(path, trained, find, batch(rows[:EXAMPLE_ROWS]), custom_objects)
    with blamed_on("the model cannot take these rows"):
        size = len(rows) if manifest.is_custom else _PREDICTED_ROWS
        parts = [outputs_of(model, batch(rows[at : at + size]), trained) for at in rows[::size]]
    joined = keras.tree.map_structure(lambda *each: np.concatenate(each), *parts)
    return mapped(np.asarray, joined), list(getattr(model, "output_names", None) or ())
