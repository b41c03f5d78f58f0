"""The last step of every reader: from inputs and a target to a Dataset."""

from typing import Any, Literal

import numpy as np

from harness.data.copies import find_copies
from harness.data.dataset import Array, Dataset
from harness.data.encoding import Encoding
from harness.data.labels import Target, with_positive_second
from harness.errors import InputError, located
from harness.suite.task import Task

MAX_BYTES = 32 << 30

_KEYS_FOR = {
    "a table": (
        *("target", "drop", "numbers", "categories", "dates", "missing", "match_case"),
        *("date_format", "decimal", "separator", "header", "skip_rows", "sheet"),
        *("split_by_group", "split_by_time"),
    ),
    "a folder of images": ("image_size", "channels"),
}


def refuse_keys_for_other_data(task: Task, data: str) -> None:
    """A key that did nothing would leave the user believing that it had."""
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


def assemble(
    task: Task,
    inputs: tuple[Array, ...],
    target: Target,
    counts: dict[str, int],
    form: Literal["table", "images", "arrays"],
    notes: tuple[str, ...] = (),
    **fields: Any,
) -> Dataset:
    """`counts` gives the rows of "train", "validation" and "test", in the order that they lie."""
    if "validation" in counts and task.split == "tail":
        raise InputError('has validation rows of its own. Remove split = "tail".')
    start = 0
    for part, count in counts.items():
        if part != "train":
            fields[f"{part}_rows"] = np.arange(start, start + count, dtype=np.int32)
        start += count
    dataset = Dataset(
        inputs,
        target.values,
        target.kind,
        form,
        classes=target.classes,
        one_hot=target.one_hot,
        copies=find_copies(inputs, Encoding(**fields["encoding"])),
        notes=(*notes, *target.notes),
        **fields,
    )
    with located("positive"):
        return with_positive_second(task, dataset, choose=True)
