"""New rows for a custom task's model, in the form in which its loader gave the training rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.data.dataset import Array
from harness.data.labels import listed
from harness.data.nested import as_arrays, by_path
from harness.data.readers.arrays import ARRAY_SUFFIXES, read_array_file
from harness.data.tables.columns import Reader
from harness.data.tables.files import read_table
from harness.errors import InputError, located
from harness.export.manifest import SavedInput
from harness.suite.task import Task


def custom_rows(source: Any, inputs: Sequence[SavedInput]) -> Any:
    """Reads arrays, strings, a dictionary, a DataFrame or a file, and nests it as `inputs` say."""
    path = Path(source) if isinstance(source, str | Path) else None
    with located(f"{source!s:.200}") if path else nullcontext():
        given = _from_file(path, inputs) if path else source
        if isinstance(given, pd.DataFrame):
            given = _from_table(given, inputs)
        arrays = [_fitted(*pair) for pair in zip(_matched(given, inputs), inputs, strict=True)]
        if len(counts := {len(values) for values in arrays}) > 1:
            raise InputError(
                f"the inputs have {min(counts):,} and {max(counts):,} rows. Match them."
            )
    return _nested([(each.path, values) for each, values in zip(inputs, arrays, strict=True)])


def _from_file(path: Path, inputs: Sequence[SavedInput]) -> Any:
    takes_text = len(inputs) == 1 and inputs[0].is_text
    if not _is_file(path):
        hint = " To predict for one string, put it in a list." * takes_text
        raise InputError(f"no such file. Give arrays, a table or lines of text.{hint}")
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return _from_archive(read_array_file(path), inputs)
    if takes_text and path.suffix.lower() in ("", ".txt", ".text"):
        try:
            lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        except UnicodeError:
            raise InputError("is not UTF-8 text. Save it so.") from None
        return _nested([(inputs[0].path, lines)])
    task, names = Task(data=""), [each.name for each in inputs if each.is_named]
    table = read_table(path, task, names)
    reader = Reader(table, task)
    texts = {each.name for each in inputs if each.is_text}
    only_text = all(each.is_text for each in inputs)
    return pd.DataFrame(
        {
            name: reader.text(name).fillna("").to_numpy(object)
            if only_text or name in texts or reader.type_of(name) != "number"
            else reader.numbers(name)
            for name in table.columns
        }
    )


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _from_archive(arrays: dict[str, Array], inputs: Sequence[SavedInput]) -> Any:
    if all(each.is_named and each.name in arrays for each in inputs):
        return _nested([(each.path, arrays[each.name]) for each in inputs])
    unlabelled = [values for name, values in arrays.items() if name != "y"]
    if len(inputs) == 1 and "x" in arrays:
        unlabelled = [arrays["x"]]
    elif len(unlabelled) != len(inputs) or (len(inputs) > 1 and inputs[0].is_named):
        raise InputError(f"holds {listed(list(arrays))}, and the model takes {_described(inputs)}.")
    return _nested([(each.path, values) for each, values in zip(inputs, unlabelled, strict=True)])


def _from_table(frame: pd.DataFrame, inputs: Sequence[SavedInput]) -> Any:
    """Takes named inputs from the columns of their names, and any others from all, in order."""
    frame = frame.rename(columns=str)
    sizes = [math.prod(each.shape) for each in inputs]
    if all(each.is_named for each in inputs):
        wanted = [
            [f"{each.name}_{place}" for place in range(size)] if size > 1 else [each.name]
            for each, size in zip(inputs, sizes, strict=True)
        ]
        if lacking := [name for names in wanted for name in names if name not in frame]:
            raise InputError(f"lacks the column{'s' * (len(lacking) > 1)} {listed(lacking)}.")
        blocks = [frame[names] for names in wanted]
    elif frame.shape[1] == sum(sizes):
        ends = np.cumsum(sizes).tolist()
        blocks = [frame.iloc[:, end - size : end] for end, size in zip(ends, sizes, strict=True)]
    else:
        raise InputError(
            f"has {frame.shape[1]} columns, and the model takes {sum(sizes):,} a row, which have "
            "no names. Give just those columns, in the order of training."
        )
    return _nested(
        [
            (each.path, block.to_numpy().reshape(len(block), *each.shape))
            for each, block in zip(inputs, blocks, strict=True)
        ]
    )


def _matched(given: Any, inputs: Sequence[SavedInput]) -> Iterator[Any]:
    """Yields what is given for each input. A dictionary may hold more."""
    for each in inputs:
        found = given
        for step in each.path:
            if isinstance(step, str):
                fits = isinstance(found, Mapping) and step in found
            else:
                fits = isinstance(found, tuple | list) and step < len(found)
            if not fits:
                raise InputError(f"the model takes {_described(inputs)}, as in training.")
            found = found[step]
        yield found


def _fitted(given: Any, wanted: SavedInput) -> Array:
    """Returns an input in the rank and the type of the training rows. Its lengths may differ."""
    with located(f'"{wanted.name}"') if wanted.path else nullcontext():
        if isinstance(given, Mapping):
            raise InputError("is a dictionary, and the model takes an array.")
        # A short list of rows would be taken for several inputs.
        values = as_arrays(_stacked(given) if isinstance(given, list | tuple) else given)
        values = values.toarray() if hasattr(values, "toarray") else values
        shape = tuple(wanted.shape)
        if math.prod(values.shape[1:]) == math.prod(shape) and values.ndim != len(shape) + 1:
            values = values.reshape(-1, *shape)
        elif values.shape == shape:
            values = values[np.newaxis]
        if values.ndim != len(shape) + 1:
            raise InputError(f"a row has shape {values.shape[1:]}, and a training row {shape}.")
        if wanted.is_text != (values.dtype.kind == "O"):
            holds, takes = ("numbers", "text") if wanted.is_text else ("text", "numbers")
            raise InputError(f"holds {holds}, and the model takes {takes}.")
        if wanted.is_text:
            return np.where(pd.isna(values), "", values)
        with np.errstate(invalid="ignore"):
            cast: Array = values.astype(wanted.dtype)
        if cast.dtype.kind != "f" and not np.array_equal(cast, values):
            raise InputError(f"holds values that are no {wanted.dtype}, as the training rows were.")
        return cast


def _stacked(rows: Sequence[Any]) -> Array:
    try:
        return np.asarray(rows, object if rows and isinstance(rows[0], str | bytes) else None)
    except ValueError:
        raise InputError("has rows of different lengths. Pad them to one length.") from None


def _described(inputs: Sequence[SavedInput]) -> str:
    if inputs[0].is_named:
        return f"the inputs {listed([each.name for each in inputs])} by name"
    return f"{len(inputs)} array{'s, in order' * (len(inputs) > 1)}"


def _nested(leaves: Sequence[tuple[Sequence[str | int], Any]]) -> Any:
    """Undoes `by_path`."""
    if not leaves[0][0]:
        return leaves[0][1]
    inner: dict[str | int, list[Any]] = {}
    for (step, *rest), values in leaves:
        inner.setdefault(step, []).append((rest, values))
    nested = {step: _nested(each) for step, each in inner.items()}
    return nested if isinstance(next(iter(nested)), str) else tuple(nested.values())


def saved_inputs(example: Any) -> list[SavedInput]:
    return [
        SavedInput(path=list(path), shape=list(values.shape[1:]), dtype=values.dtype.name)
        for path, values in by_path(example)
    ]
