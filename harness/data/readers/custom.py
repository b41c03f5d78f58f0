"""From a loader's or a file's parts to the data of a custom task, and its validation rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from harness.data.custom import PARTS, CustomData
from harness.data.dataset import Array, Dataset, describe_inputs
from harness.data.nested import arrays_in, as_batch, mapped, row_count, unpacked
from harness.data.readers.arrays import read_target
from harness.data.readers.assembly import assemble, refuse_keys_for_other_data
from harness.data.targets import Classes, Quantities, Target
from harness.errors import InputError, located
from harness.suite.schema import Suite
from harness.suite.task import Task

INTERPRETING_KEYS = ("positive", "one_hot", "from_logits", "scale", "scale_target")
"""The keys of `[task]` that ask the harness to understand the data, or to change it."""
_MOST_STRATA = 1000


def interpreting_keys(task: Task) -> list[str]:
    named = [key for key in INTERPRETING_KEYS if getattr(task, key) not in (None, "none", False)]
    return named + ["class_weight"] * (task.class_weight == "balanced")


def may_be_custom(suite: Suite) -> bool:
    """Tells whether the task is custom, or is so by default if all of its builders compile."""
    task = suite.task
    if task.kind is not None or task.loss is not None or task.is_made_up:
        return task.kind == "custom"
    relative = suite.criterion and suite.criterion.relative_to
    if interpreting_keys(task) or relative or any(m.builder is None for m in suite.models.values()):
        return False
    with suppress(InputError):
        refuse_keys_for_other_data(task, "arrays")
        return True
    return False


def needs_encoding(parts: Mapping[str, Any]) -> bool:
    """Tells whether the data is a DataFrame with text, or words as labels: `fit` takes neither."""
    train = parts["train"]
    x: Any
    y: Any
    x, y = train if isinstance(train, tuple | list) and len(train) == 2 else (None, None)
    kinds = [dtype.kind for dtype in x.dtypes] if hasattr(x, "columns") else []
    words = np.asarray(y[:1]).dtype.kind in "OUST" if getattr(y, "ndim", 0) == 1 else False
    return bool(words or set(kinds) - set("biuf"))


def as_batches(task: Task, parts: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each part of arrays as one batch, with any class weights as the rows' weights."""
    batches = {}
    for part in (part for part in PARTS if part in parts):
        with located(f"{part} data"):
            batches[part] = as_batch(parts[part])
    if task.class_weight and "train" in batches:
        x, y, weights = unpacked(batches["train"])
        if weights is not None or not isinstance(y, np.ndarray) or y.ndim > 2:
            raise InputError(
                "class_weight needs one class a row, and no sample weights. Remove it."
            )
        classes = y.argmax(axis=1) if y.size > len(y) else y.ravel().round()
        weights = np.ones(len(y))
        for number, weight in class_weights(task).items():
            weights[classes == number] = weight
        batches["train"] = x, y, weights
    return batches


def class_weights(task: Task) -> dict[int, Any]:
    given = task.class_weight if isinstance(task.class_weight, dict) else {}
    if not all(map(str.isdecimal, given)):
        raise InputError("class_weight: a custom task's classes are numbers, as in { 1 = 5.0 }.")
    return {int(number): weight for number, weight in given.items()}


def outputs_for(y: Any) -> Any:
    """Returns the size of the last layer that these targets call for, nested as they are."""

    def size(values: Array) -> int:
        if values.size == len(values):
            with suppress(InputError):
                return read_target(Task(data=""), values).units
            return 1
        if values.dtype.kind in "iu" and (values.max() > 1 or values.ndim > 2):
            return int(values.max()) + 1 if values.max() > 1 else 1
        return int(values.shape[-1])

    return mapped(size, y)


def custom_data(
    task: Task,
    batches: Mapping[str, Any],
    counts: Mapping[str, int] | None = None,
    whole_batches: tuple[int, ...] = (),
) -> CustomData:
    """Holds rows out for validation, unless the data has some or `task.validation` is 0.

    `counts` gives the rows of the parts of which `batches` holds only the first. Parts that are
    made here divide by each size in `whole_batches`.
    """
    refuse_keys_for_other_data(task, "arrays")
    if "validation" in batches and task.split in ("tail", "time"):
        raise InputError(f'has validation rows of its own. Remove split = "{task.split}".')
    counts = {part: (counts or {}).get(part) or row_count(batches[part]) for part in batches}
    # A split asks these two of nothing but their form, unless it is drawn.
    inputs, unused = (np.empty((0, 1)),), Quantities(np.zeros(sum(counts.values())))
    data = CustomData(inputs, {"y": unused}, "arrays", parts=dict(batches), counts=counts)
    test = data.rows_of("test") if "test" in counts else None
    data = replace(data, test_rows=test, whole_batches=whole_batches)
    if "validation" in counts or not task.validation:
        return replace(data, validation_rows=data.rows_of("validation"))
    if whole_batches:
        return _in_whole_batches(task, data, math.lcm(*whole_batches))
    seen = _as_known_data(task, batches["train"])
    kept = ("targets", "validation_rows", "unused_rows", "groups", "copies", "notes", "doubts")
    return replace(data, **{name: getattr(seen, name) for name in kept})


def _in_whole_batches(task: Task, data: CustomData, size: int) -> CustomData:
    rows = data.rows_of("train")
    held_out = max(1, round(task.validation * len(rows) / size)) * size
    end = len(rows) // size * size
    if end <= held_out:
        raise InputError(
            f"{len(rows):,} rows are too few for training and validation in whole batches of "
            f"{size:,}. Return validation data, or set validation = 0."
        )
    note = "A model has a fixed batch size, so the last whole batches validate, for every seed."
    return replace(
        data, validation_rows=rows[end - held_out : end], unused_rows=rows[end:], notes=(note,)
    )


def _as_known_data(task: Task, batch: Any) -> Dataset:
    """Returns the rows as numbers, so that a split keeps copies and windows on one side."""
    x, y, _ = unpacked(batch)
    inputs = tuple(map(_as_numbers, arrays_in(x)))
    target = _strata(y) or Quantities(np.zeros(len(inputs[0])))
    counts, encoding = {"train": len(inputs[0])}, describe_inputs("arrays", inputs)
    return assemble(task, inputs, target, counts, "arrays", encoding=encoding)


def _as_numbers(values: Any) -> Array:
    if hasattr(values, "tocsr"):
        # Equal rows have equal projections, and a dense copy might not fit in memory.
        return np.asarray(values @ np.random.default_rng(0).normal(size=(values.shape[1], 2)))
    if values.dtype.kind == "O":
        numbers: dict[object, int] = {}
        codes = [
            numbers.setdefault(tuple(row), len(numbers)) for row in values.reshape(len(values), -1)
        ]
        # Texts that seldom repeat do not do so by chance, as the values of one feature may.
        features = 4 if 4 * len(numbers) > len(values) else 1
        return np.random.default_rng(0).random((len(numbers), features))[codes]
    values = values.astype(np.uint8) if values.dtype.kind == "b" else values
    return np.asarray(values[:, np.newaxis] if values.ndim == 1 else values)


def _strata(y: Any) -> Target | None:
    """Returns a target that spreads each of a few labels evenly over a split's sides."""
    if not isinstance(y, np.ndarray) or y.ndim > 2 or y.dtype.kind not in "biuf":
        return None
    if y.size > len(y):
        if not (np.all((y == 0) | (y == 1)) and np.all(y.sum(axis=1) == 1)):
            return None
        y = y.argmax(axis=1)
    values, codes = np.unique(y.ravel(), return_inverse=True)
    if np.any(values % 1) or not 1 < len(values) <= min(_MOST_STRATA, len(y) / 4):
        return None
    return Classes(codes.astype(np.int32), tuple(map(str, values)))
