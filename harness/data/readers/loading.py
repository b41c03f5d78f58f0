"""From a source to data: a suite's `[task]`, or the new rows that a trained model is to predict.

Each reader is imported when it is needed.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Array, ColumnEncoding, Dataset, Encoding, describe_inputs
from harness.data.labels import listed
from harness.data.readers.arrays import (
    ARRAY_SUFFIXES,
    as_inputs,
    dataset_from_arrays,
    parts_of,
    read_array_file,
    require_shapes,
)
from harness.data.readers.assembly import refuse_keys_for_other_data, with_positives
from harness.data.readers.built_in import EMBEDDED, load_fashion_mnist, made_up_dataset
from harness.data.readers.parts import parts_in
from harness.errors import InputError, located, unknown
from harness.suite.task import Task

BUILT_IN = (*EMBEDDED, "fashion-mnist")


def load_dataset(task: Task, folder: Path, offline: bool, guess: bool = False) -> Dataset:
    """Loads any data but a loader's. With `guess`, a doubtful kind of task is not refused."""
    if task.is_made_up:
        with located("task"):
            return made_up_dataset(task)
    if isinstance(task.data, str) and task.data in BUILT_IN:
        return _built_in(task, task.data, offline)
    sources = _sources(task, folder)
    forms = {_form(source) for source in sources.values()}
    if len(forms) > 1:
        raise InputError(f"task: the data mixes {' and '.join(sorted(forms))}. Use one form.")
    if forms == {"tables"}:
        from harness.data.tables.reading import dataset_from_tables

        return dataset_from_tables(task, sources, guess)
    if forms == {"images"}:
        from harness.data.readers.images import dataset_from_images

        return dataset_from_images(task, sources)
    with located(task.data if isinstance(task.data, str) else "task.data"):
        return dataset_from_arrays(task, _array_parts(sources), guess)


def array_parts(task: Task, folder: Path) -> dict[str, Any] | None:
    """Returns each part as the user gave it, or None if the data is not all arrays."""
    if isinstance(task.data, str) and task.data in BUILT_IN:
        return None
    sources = _sources(task, folder)
    if set(map(_form, sources.values())) != {"arrays"}:
        return None
    parts: dict[str, Any] = {}
    for part, source in sources.items():
        with located(f"task.{'' if part == 'train' else f'{part}_'}data"):
            found = parts_in(read_array_file(source) if isinstance(source, Path) else source, part)
            if twice := found.keys() & parts.keys():
                raise InputError(f"the data has {min(twice)} arrays of its own. Remove this key.")
        parts |= found
    return parts


def _sources(task: Task, folder: Path) -> dict[str, Any]:
    given = {"train": task.data, "validation": task.validation_data, "test": task.test_data}
    sources = {}
    for part, source in given.items():
        if source is not None:
            with located("task.data" if part == "train" else f"task.{part}_data"):
                sources[part] = _find(source, folder)
    return sources


def _find(source: Any, folder: Path) -> Any:
    if callable(source):
        raise InputError("cannot be a function. Let the loader in data return these rows too.")
    if not isinstance(source, str):
        return source
    if source.startswith("<"):
        raise InputError("was given in Python, and is not saved with results. Give it again.")
    path = folder / Path(source).expanduser()
    if source and path.exists():
        return path
    if not path.suffix and "/" not in source:
        raise InputError(unknown("data set or folder", source, BUILT_IN))
    raise InputError(f"no file {path}. Paths are relative to the suite.")


def _form(source: Any) -> str:
    if not isinstance(source, Path):
        return "arrays" if isinstance(source, tuple | dict) else "tables"
    if source.is_dir():
        return "images"
    return "arrays" if source.suffix.lower() in ARRAY_SUFFIXES else "tables"


def _array_parts(sources: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    parts: dict[str, tuple[Any, Any]] = {}
    for part, source in sources.items():
        content = read_array_file(source) if isinstance(source, Path) else source
        if part == "train":
            parts = parts_of(content)
        elif part in parts:
            raise InputError(f"has {part} arrays of its own. Remove {part}_data.")
        else:
            with located(f"{part}_data"):
                parts[part] = parts_of(content, only=part)[part]
    return parts


def _built_in(task: Task, name: str, offline: bool) -> Dataset:
    with located("task.data"):
        if task.validation_data is not None or task.test_data is not None:
            raise InputError("built-in data takes no validation_data or test_data. Remove it.")
        if task.split == "time":
            raise InputError("built-in data has no order in time. Remove split.")
        refuse_keys_for_other_data(task, "built-in data")
        embedded = EMBEDDED.get(name)
        dataset = embedded() if embedded else load_fashion_mnist(offline)
    if task.kind not in (None, kind := dataset.only_target.kind):
        raise InputError(f'task.kind: "{name}" is a {kind} task. Remove kind.')
    columns = [ColumnEncoding(name=name, type="number") for name in dataset.feature_names]
    encoding = describe_inputs(
        dataset.form, dataset.inputs, columns=columns, all_columns=dataset.feature_names
    )
    with located("task.positive"):
        return with_positives(task, replace(dataset, encoding=encoding))


NewRows = tuple[tuple[Any, ...], list[str] | None]


def read_new_rows(source: Any, encoding: Mapping[str, Any]) -> NewRows:
    """Returns unscaled inputs like `Dataset.inputs`, and the rows' names where they have any.

    `source` is a path, a DataFrame or arrays. A table's features are followed by the `SparseRows`
    of each text column.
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
            from harness.data.tables.new_rows import new_rows

            return new_rows(source, known)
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
