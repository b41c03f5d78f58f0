"""Reading the rows that a trained model is to predict."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Array
from harness.data.encoding import Encoding
from harness.data.labels import listed
from harness.data.readers.arrays import ARRAY_SUFFIXES, as_inputs, read_array_file, require_shapes
from harness.errors import InputError, located

NewRows = tuple[tuple[Array, ...], list[str] | None]


def read_new_rows(source: Any, encoding: Mapping[str, Any]) -> NewRows:
    """Returns unscaled inputs like `Dataset.inputs`, and the rows' names where they have any.

    `source` is a path, a DataFrame or arrays.
    """
    known = Encoding.model_validate(encoding)
    if isinstance(source, str):
        source = Path(source)
    is_path = isinstance(source, Path)
    with located(str(source)) if is_path else nullcontext():
        if is_path and not source.exists():
            raise InputError("no such file or folder.")
        if is_path and source.suffix.lower() in ARRAY_SUFFIXES:
            return _from_arrays(_inputs_in(read_array_file(source), known), known), None
        if known.source == "table" and (is_path or hasattr(source, "columns")):
            from harness.data.tables.reading import new_rows

            inputs, names = new_rows(source, known)
            return (inputs,), names
        return _from_images(source, known) if is_path else (_from_arrays(source, known), None)


def _inputs_in(arrays: dict[str, Array], known: Encoding) -> Any:
    if known.input_names:
        return {name: arrays[name] for name in known.input_names if name in arrays}
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if len(known.shapes) > 1:
        return tuple(values for name, values in arrays.items() if name != "y")
    by_name = {name.lower(): values for name, values in arrays.items()}
    if "x" not in by_name:
        raise InputError(f"needs an array named x, and holds {listed(list(arrays))}.")
    return by_name["x"]


def _from_arrays(x: Any, known: Encoding) -> tuple[Array, ...]:
    if any(column.type != "number" for column in known.columns):
        raise InputError("the model was trained on a table with text or dates. Give a table.")
    shapes = [tuple(shape) for shape in known.shapes]
    if isinstance(x, np.ndarray) and shapes in ([x.shape], [(*x.shape[1:], 1)]):
        # One row alone, or grey images without their axis of channels.
        x = x.reshape(-1, *shapes[0])
    inputs = as_inputs(x, tuple(known.input_names) if known.input_names else None)
    require_shapes(inputs, shapes)
    if _are_images(known) and inputs[0].dtype.kind == "f" and 0 < inputs[0].max() <= 1:
        raise InputError("the pixels run from 0 to 1. Give them from 0 to 255, as in training.")
    return inputs


def _are_images(known: Encoding) -> bool:
    shape = known.shapes[0]
    return known.dtypes == ["uint8"] and (len(shape) == 2 or shape[2:] in ([1], [3]))


def _from_images(path: Path, known: Encoding) -> NewRows:
    from harness.data.readers.images import files_under, read_images

    if not _are_images(known):
        raise InputError("the model was trained on arrays. Give an .npz or .npy file.")
    files = files_under(path)[0] if path.is_dir() else [path]
    if not files:
        raise InputError("holds no images.")
    images = read_images(files, [*known.shapes[0], 1][:3], known.bit_depth)
    images = images.reshape(-1, *known.shapes[0])
    root = path if path.is_dir() else path.parent
    return (images,), [file.relative_to(root).as_posix() for file in files]
