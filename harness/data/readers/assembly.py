"""What every reader shares: naming the parts of the data, and joining them into a Dataset."""

import re
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from harness.data.copies import find_copies, repeat_by_chance, shared_beyond_chance
from harness.data.dataset import Array, Dataset
from harness.data.encoding import Encoding
from harness.data.readers.target import with_positive_second
from harness.data.splitting import DateOrder, with_time_split
from harness.data.targets import Target
from harness.errors import InputError, located
from harness.suite.task import Task

_WORDS = {
    "train": "train(ing)?",
    "validation": "val|valid|validation|dev",
    "test": "test(ing)?",
}


def part_named(name: str) -> str | None:
    """Returns the part that a name such as "dev", "training_set" or "val2017" stands for."""
    for part, words in _WORDS.items():
        pattern = rf"([a-z0-9]+[ _.-])?({words})[ _.-]?((data)?(set)?|images|imgs|split|\d+)"
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return part
    return None


_FEWEST_PIXELS = 48
_SAMPLE_VALUES = 1_000_000


def are_pixels(values: Array) -> bool:
    """Returns whether rows hold many whole numbers that use the range from 0 to 255.

    Ratings and percentages end far below white, and counts seldom pass mid-grey.
    """
    if values[0].size < _FEWEST_PIXELS:
        return False
    sample = values[:: max(1, values.size // _SAMPLE_VALUES)]
    if not (0 <= sample.min() < 16 and 240 <= sample.max() <= 255) or np.any(sample % 1):
        return False
    bright = np.mean(sample.max(axis=0) >= 128) >= 1 / 3 and np.mean(sample >= 128) >= 0.05
    return bool(bright and values.min() >= 0 and values.max() <= 255)


def pixel_columns(values: Array, indicators: Array) -> Array:
    """Returns which features of a table are pixels, if any are."""
    sample = values[:: max(1, values.size // _SAMPLE_VALUES)]
    fitting = ~indicators & np.all(sample == np.clip(sample, 0, 255).round(), axis=0)
    return np.asarray(fitting & are_pixels(values if fitting.all() else sample[:, fitting]))


MAX_BYTES = 32 << 30

_KEYS_FOR = {
    "a table": (
        *("target", "drop", "numbers", "categories", "dates", "missing", "match_case"),
        *("date_format", "decimal", "separator", "header", "skip_rows", "sheet", "encoding"),
        *("split_by_group", "split_by_time"),
    ),
    "a folder of images": ("image_size", "channels"),
}


def refuse_keys_for_other_data(task: Task, data: str) -> None:
    """Refuses a key that would do nothing, since the user would believe that it had."""
    for meant, keys in _KEYS_FOR.items():
        for key in keys:
            if meant != data and getattr(task, key) not in (None, []):
                raise InputError(f"{key} is for {meant}, not for {data}. Remove it.")


def allocate(shape: tuple[int, ...], dtype: str, remedy: str) -> Array:
    size = np.prod(shape, dtype=float) * np.dtype(dtype).itemsize
    if size > MAX_BYTES:
        raise InputError(
            f"would take {size / 2**30:,.0f} GiB, and the limit is {MAX_BYTES >> 30}. {remedy}"
        )
    return np.zeros(shape, dtype)


def rows_of_parts(counts: dict[str, int]) -> dict[str, Array]:
    ends = zip(counts.items(), accumulate(counts.values()), strict=True)
    return {part: np.arange(end - count, end, dtype=np.int32) for (part, count), end in ends}


def assemble(
    task: Task,
    inputs: tuple[Array, ...],
    target: Target,
    counts: dict[str, int],
    form: Literal["table", "images", "arrays"],
    notes: tuple[str, ...] = (),
    doubts: tuple[str, ...] = (),
    dates: DateOrder | None = None,
    **fields: Any,
) -> Dataset:
    """Joins the parts. `counts` gives the rows of each, in the order in which they lie."""
    if "validation" in counts and task.split in ("tail", "time"):
        raise InputError(f'has validation rows of its own. Remove split = "{task.split}".')
    parts = rows_of_parts(counts)
    fields |= {f"{part}_rows": rows for part, rows in parts.items() if part != "train"}
    copies = find_copies(inputs)
    if copies is not None and repeat_by_chance(inputs, copies, Encoding(**fields["encoding"])):
        if len(parts) > 1:
            doubts += tuple(shared_beyond_chance(copies, target.values, parts))
        copies = None
    targets, notes = {fields["encoding"]["target"] or "y": target}, (*notes, *target.notes)
    dataset = Dataset(inputs, targets, form, copies=copies, doubts=doubts, notes=notes, **fields)
    dataset = with_time_split(task, dataset, dates)
    with located("positive"):
        return with_positive_second(dataset, task.positive, choose=True)
