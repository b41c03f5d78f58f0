"""Arrays from an .npz file, a loader or Python."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Array, Dataset, KeyNeededError, describe_inputs
from harness.data.labels import in_order, listed
from harness.data.readers.assembly import (
    MAX_CLASSES,
    assemble,
    from_classes,
    from_flags,
    from_numbers,
    part_named,
    refuse_keys_for_other_data,
)
from harness.data.targets import Quantities, Target
from harness.errors import InputError, cause, located
from harness.suite.task import Task

Parts = Mapping[str, tuple[Any, Any]]
"""`(x, y)` for "train", and perhaps for "validation" and "test"."""

ARRAY_SUFFIXES = (".npz", ".npy")
_UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_PARTS = {"train": "", "validation": "_val", "test": "_test"}


def read_array_file(path: Path) -> dict[str, Array]:
    """Returns the arrays of an .npz file by name; that of an .npy file as "x"."""
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"x": content}
        with content:
            return dict(content)
    except _UNREADABLE as error:
        if isinstance(error, ValueError):
            _refuse_pickles(path)
        raise InputError(f"cannot be read as NumPy arrays: {cause(error)}.") from None


def _refuse_pickles(path: Path) -> None:
    """Explains NumPy's refusal to unpickle objects, or a file whose format it does not know."""
    npy, is_archive = np.lib.format, zipfile.is_zipfile(path)
    for member in zipfile.Path(path).iterdir() if is_archive else [path]:
        known, has_objects = is_archive, False
        with suppress(*_UNREADABLE), member.open("rb") as file:
            major, _ = npy.read_magic(file)
            known = True
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            has_objects = read(file)[2].hasobject
        if not known:
            raise InputError("cannot be read as NumPy arrays: it has another format.") from None
        if has_objects:
            raise InputError(
                "holds Python objects, which could run code when read. Save numbers, or text "
                "as y.astype(str)."
            ) from None


def parts_of(
    data: Mapping[str, Any] | tuple[Any, ...], only: str | None = None, needs_y: bool = True
) -> dict[str, tuple[Any, Any]]:
    """Returns the parts of `(x, y)`, or of arrays named x, y, x_val, y_val, x_test and y_test.

    With `only`, the data is all that one part, and plain x and y belong to it.
    """
    if isinstance(data, tuple):
        if len(data) != 2:
            raise InputError(f"should be (x, y), not a tuple of {len(data)}.")
        return {only or "train": (data[0], data[1])}
    roles = {name: role_of(str(name), only or "train") for name in data}
    parts: dict[str, tuple[Any, Any]] = {}
    for part in [only] if only else _PARTS:
        x, y = ([name for name in data if roles[name] == (axis, part)] for axis in "xy")
        if len(x) == 1 and needs_y <= len(y) <= 1:
            parts[part] = data[x[0]], data[y[0]] if y else None
        elif x or y or not parts:
            ending = _PARTS[part] if parts else ""
            raise InputError(
                f"needs one array named x{ending} and one named y{ending}, "
                f"and holds {listed(list(map(str, data)), 8) or 'none'}."
            )
    unread = [str(name) for name in data if not (roles[name] or _describes(str(name), data[name]))]
    if unread:
        raise InputError(
            f"holds {', '.join(unread[:8])}, which would not be used. "
            "Name each for a part, as in x_val or x_test, or leave it out."
        )
    return parts


def role_of(name: str, plain: str) -> tuple[str, str] | None:
    """Returns ("x", "validation") for x_val, val_x and XValid. A bare x or y is of `plain`."""
    name = re.sub("[ _.-]", "", name.lower())
    for axis, rest in ((name[:1], name[1:]), (name[-1:], name[:-1])):
        if axis in ("x", "y") and (part := part_named(rest) if rest else plain):
            return axis, part
    return None


def _describes(name: str, values: Any) -> bool:
    """Tells whether this holds names or a single value, which change nothing that is learnt."""
    return name.lower().endswith(("names", "classes")) or getattr(values, "ndim", None) == 0


def dataset_from_arrays(task: Task, parts: Parts, guess: bool = False) -> Dataset:
    """Takes for each `x` an array, a tuple, list or dictionary of arrays, or a DataFrame."""
    parts = {part: parts[part] for part in _PARTS if part in parts}
    if hasattr(parts["train"][0], "columns"):
        from harness.data.tables.reading import dataset_from_tables, frames_with_targets

        if tables := frames_with_targets(parts):
            frames, target = tables
            return dataset_from_tables(task.model_copy(update={"target": target}), frames, guess)
    refuse_keys_for_other_data(task, "arrays")
    names = input_names(parts["train"][0])
    inputs, labels = {}, {}
    for part, (x, y) in parts.items():
        with located(f"{part} data"):
            inputs[part], labels[part] = as_inputs(x, names), _by_target(y)
            require_shapes(inputs[part], [values.shape[1:] for values in inputs["train"]])
            _require_like(labels[part], labels["train"], len(inputs[part][0]))
    joined = tuple(_joined(list(each)) for each in zip(*inputs.values(), strict=True))
    targets, notes = {}, []
    for name, own in task.for_targets(list(labels["train"])).items():
        with located(_place(name, labels["train"])):
            targets[name] = _target(own, _joined([each[name] for each in labels.values()]), guess)
    first = joined[0]
    pixels = len(joined) == 1 and first.dtype == np.uint8 and first.ndim > 2 and first.max() > 1
    if pixels and task.scale is None:
        note = "The 8-bit values are read as pixels from 0 to 255. Set scale if they are not."
        notes.append(note)
    return assemble(
        task,
        joined,
        targets,
        {part: len(each[0]) for part, each in inputs.items()},
        "images" if pixels else "arrays",
        tuple(notes),
        input_names=names,
        encoding=describe_inputs("arrays", joined, input_names=names),
    )


def input_names(x: Any) -> tuple[str, ...] | None:
    return tuple(x) if isinstance(x, Mapping) else None


def as_inputs(x: Any, names: tuple[str, ...] | None) -> tuple[Array, ...]:
    """Returns one checked array for each input of the model."""
    if set(input_names(x) or ()) != set(names or ()):
        wanted = f"a dictionary of {listed(names)}" if names else "no dictionary"
        raise InputError(f"x should be {wanted}, as in the training data.")
    if names:
        given = {f'x["{name}"]': x[name] for name in names}
    elif _is_several(x):
        given = {f"x[{index}]": values for index, values in enumerate(x)}
    else:
        given = {"x": x}
    inputs = []
    for name, values in given.items():
        with located(name):
            inputs.append(_as_numbers(values))
    if len(counts := {len(values) for values in inputs}) > 1:
        raise InputError(f"the inputs have {min(counts):,} and {max(counts):,} rows. Match them.")
    return tuple(inputs)


def require_shapes(inputs: tuple[Array, ...], shapes: list[tuple[int, ...]]) -> None:
    found = [values.shape[1:] for values in inputs]
    if found != shapes:
        given, wanted = (" and ".join(map(str, each)) for each in (found, shapes))
        raise InputError(f"a row has shape {given}, and a training row has {wanted}. Match them.")


def _is_several(x: Any) -> bool:
    # A long list of arrays is a list of rows, such as images read one by one.
    return (
        isinstance(x, tuple | list)
        and 0 < len(x) <= (100 if isinstance(x, tuple) else 8)
        and all(np.ndim(item) > 0 and hasattr(item, "shape") for item in x)
    )


def _as_array(given: Any) -> Array:
    try:
        values = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
    except ValueError:
        raise InputError("has rows of different lengths. Pad them to one length.") from None
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"should be an array with rows, not {given!r:.60}.")
    return values


def _as_numbers(given: Any) -> Array:
    values = _as_array(given)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"holds {values.dtype.name}, not numbers. Encode it, or give the data as a table."
        )
    _require_finite(values)
    if values.dtype.kind == "b":
        values = values.astype(np.float32)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return values[:, np.newaxis] if values.ndim == 1 else values


def _require_finite(values: Array) -> None:
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        raise InputError(
            f"row {bad.argmax()} holds NaN or infinity ({bad.sum():,} in all do). "
            "Fill or remove them."
        )


def _by_target(y: Any) -> dict[str, Array]:
    """Returns each target's labels. Those of a tuple of arrays are named y0, y1 and so on."""
    has_words = hasattr(y, "columns") and any(each.kind == "O" for each in y.dtypes)
    if (isinstance(y, Mapping) and y) or (has_words and y.shape[1] > 1):
        given = {str(name): values for name, values in y.items()}
    elif _is_several(y) and len(y) > 1 and len(y[0]) > len(y):
        given = {f"y{index}": values for index, values in enumerate(y)}
    else:
        given = {"y": y}
    labels = {}
    for name, values in given.items():
        with located(_place(name, given)):
            labels[name] = _as_labels(values)
    return labels


def _place(name: str, targets: Mapping[str, Any]) -> str:
    return "y" if list(targets) == ["y"] else f'y["{name}"]'


def _require_like(labels: dict[str, Array], training: dict[str, Array], rows: int) -> None:
    if labels.keys() != training.keys():
        raise InputError(f"y should hold {listed(list(training))}, as in the training data.")
    for name, values in labels.items():
        place = _place(name, labels)
        if len(values) != rows:
            raise InputError(
                f"x has {rows:,} rows, and {place} has {len(values):,} labels. "
                "Check that both come from the same split."
            )
        if _layout(values) != _layout(training[name]):
            raise InputError(
                f"{place} holds {_layout(values)}, and the training data's holds "
                f"{_layout(training[name])}. Prepare both in the same way."
            )


def _as_labels(given: Any) -> Array:
    values = _as_array(given)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.dtype.kind == "O":
        gaps = [not isinstance(v, str | bytes | int | float) or v != v for v in values.flat]
        if any(gaps):
            raise InputError(f"row {gaps.index(True)} has no label. Remove the row.")
        values = np.array(values.tolist())
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    if values.dtype.kind not in "biuf" and values.ndim > 1:
        raise InputError("should hold one label a row.")
    _require_finite(values)
    return values


def _layout(y: Array) -> str:
    return f"{'numbers' if y.dtype.kind in 'biuf' else 'words'} of shape {y.shape[1:]}"


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def read_target(task: Task, y: Any) -> Target:
    """Returns the likeliest reading of one array of labels."""
    return _target(task, _as_labels(y), guess=True)


def _target(task: Task, y: Array, guess: bool) -> Target:
    if y.ndim > 1:
        return _target_of_rows(task, y)
    if y.dtype.kind not in "iuf" and not (y.dtype.kind == "b" and task.kind == "regression"):
        words, codes = np.unique(y.astype(str), return_inverse=True)
        order = in_order(words.tolist())
        return from_classes(task, np.argsort(order)[codes], words[order].tolist())
    from_zero = y.min() == 0 and y.max() < MAX_CLASSES
    used = len(np.unique(y)) / (float(y.max()) + 1) if from_zero else 0
    # Whole numbers from 0 are how Keras takes classes.
    name = "label" if y.dtype.kind in "iu" and used > 0.75 else "y"
    target = from_numbers(task, y, name, guess)
    if target.kind == "multiclass" and used > 0.5 and not np.any(y % 1):
        # A model that expects 10 classes needs 10 outputs, even where one class has no rows.
        classes = tuple(map(str, range(int(y.max()) + 1)))
        return replace(target, values=y.astype(np.int32), classes=classes)
    return target


def _target_of_rows(task: Task, y: Array) -> Target:
    if task.kind != "regression":
        flags = bool(np.all((y == 0) | (y == 1)))
        names = list(map(str, range(y.shape[1])))
        if flags and y.ndim == 2:
            if task.kind != "multilabel" and np.all(y.sum(axis=1) == 1):
                return replace(from_classes(task, y.argmax(axis=1), names), one_hot=True)
            if task.kind in (None, "multilabel"):
                return from_flags(y, names)
            raise KeyNeededError(
                f"has shape {y.shape} and is not one-hot: a row may have several labels, or none. "
                'Set kind = "multilabel".'
            )
        if flags or task.kind is not None:
            raise KeyNeededError(
                f"has shape {y.shape}, which is neither one class nor a set of labels a row. Set "
                'kind = "custom" to give it to Keras as it is or, if these are quantities, '
                'kind = "regression".'
            )
    return Quantities(y if y.dtype.kind == "f" else y.astype(np.float32))
