"""Calling the user's loader, and streaming what cannot be held."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Split
from harness.data.targets import Classes
from harness.errors import InputError, blamed_on, located
from harness.suite.cells import Cell
from harness.suite.fields import Code, code_name
from harness.training import names
from harness.training.backends.adapter import Batch
from harness.training.backends.tf_data import batches_of, is_stream
from harness.training.models.blueprint import Blueprint
from harness.training.plan import Stream

PARTS = ("train", "validation", "test")
RESIDENT_BYTES = 2 << 30
_SAMPLE_BYTES = 1 << 26
_READ_ROWS = 128


def call_loader(loader: Code, folder: Path) -> dict[str, Any]:
    """Returns what the loader returns, by part; or a dictionary with the keys of an .npz file."""
    function = names.resolve(loader, folder)
    # Always the same seed: a loader that splits its rows at random must do so alike on each call.
    keras.utils.set_random_seed(0)
    given = function()
    if isinstance(given, Mapping):
        if "train" in given and not set(given) <= set(PARTS):
            raise InputError(f"returned the keys {list(given)}. Name them {', '.join(PARTS)}.")
        return dict(given)
    if isinstance(given, tuple | list) and len(given) <= 3 and all(map(_is_part, given)):
        return dict(zip(PARTS, given, strict=False))
    return {"train": given}


def _is_part(given: object) -> bool:
    return is_stream(given) or (isinstance(given, tuple | list) and len(given) == 2)


def read_loader(loader: Code, folder: Path) -> tuple[dict[str, Any], Stream | None]:
    """Returns the loader's data as arrays. Of training rows that must stream, only a sample."""
    with blamed_on(code_name(loader)):
        given = call_loader(loader, folder)
        if "train" not in given:
            return given, None
        parts, stream = {}, None
        for part, data in given.items():
            if not _is_part(data):
                raise InputError(
                    f"returned {type(data).__name__}. Return (x, y) or a tf.data set, or a "
                    'dictionary of them with the keys "train", "validation" and "test".'
                )
            if not is_stream(data):
                parts[part] = tuple(data)
                continue
            with located(part):
                parts[part], reason, read = _read(data)
                if reason and part != "train":
                    raise InputError(
                        f"the rows {reason}, so scores could not be compared. Look for "
                        "augmentation, or for shuffle() before take() or skip()."
                    )
                if reason and "validation" not in given:
                    raise InputError(f"the rows {reason}. Return validation data beside them.")
            if reason:
                stream = Stream(read.rows, reason, parts[part][1], f"{read.digest:x}")
        return parts, stream


@dataclass
class _Pass:
    """One reading of a `tf.data` set."""

    batches: list[Any] = field(default_factory=list)
    rows: int = 0
    size: int = 0
    digest: int = 0
    """The same for the same rows in any order."""


def _pass_over(batches: Iterable[Any], kept_bytes: int) -> _Pass:
    """Keeps the first `kept_bytes`, and after them each batch that brings a new class."""
    read, seen = _Pass(), set[Any]()
    for batch in batches:
        arrays = keras.tree.flatten(batch)
        labels = _label_keys(arrays[-1])
        classes = set() if labels.dtype.kind == "f" and np.any(labels % 1) else set(labels.tolist())
        if read.size <= kept_bytes or (len(seen) < 1000 and not classes <= seen):
            read.batches.append(batch)
            seen |= classes
        read.rows += len(labels)
        read.size += sum(array.nbytes for array in arrays)
        for row in zip(*arrays, strict=True):
            content = b"".join(v if isinstance(v, bytes) else v.tobytes() for v in row)
            read.digest += int.from_bytes(hashlib.sha1(content).digest())
    return read


def _two_passes(data: Any) -> Iterator[Iterator[Any]]:
    begun = 0

    def which_pass(numbered: tuple[int, Any]) -> int:
        nonlocal begun
        begun += int(numbered[0] == 0)
        return begun

    for _, numbered in itertools.groupby(batches_of(data, _READ_ROWS, passes=2), which_pass):
        yield (batch for _, batch in numbered)


def _read(data: Any) -> tuple[Any, str | None, _Pass]:
    """Returns the rows as arrays, or a sample of them with the reason that they must stream."""
    passes = _two_passes(data)
    read = _pass_over(next(passes, ()), _SAMPLE_BYTES)
    if not read.rows:
        raise InputError("its tf.data set is empty.")
    reason = None
    if read.size > RESIDENT_BYTES:
        reason = f"take more than {RESIDENT_BYTES / 2**30:.0f} GiB"
    elif (whole := _pass_over(next(passes, ()), RESIDENT_BYTES)).digest != read.digest:
        # Holding one pass would silently switch the user's augmentation off.
        reason = "differ from one pass to the next"
    else:
        read = whole
    arrays = keras.tree.map_structure(lambda *each: np.concatenate(each), *read.batches)
    return arrays, reason, read


def _label_keys(labels: Array) -> Array:
    """Returns one value a row: the label itself, or its position where labels are one-hot."""
    labels = labels.reshape(len(labels), -1)
    return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)


def stream_batches(blueprint: Blueprint, split: Split, cell: Cell) -> Iterator[Batch]:
    """Yields every epoch's batches, from a pipeline that the loader makes anew."""
    plan, dataset = blueprint.plan, blueprint.plan.dataset
    assert plan.stream is not None
    data = call_loader(plan.suite.task.data, plan.folder)["train"]
    known, first = np.unique(_label_keys(plan.stream.sample_labels), return_index=True)
    for _, (given, true) in batches_of(data, cell.batch_size, cell.epochs):
        arrays = [given[n] for n in dataset.input_names or ()] or keras.tree.flatten(given)
        inputs = [
            scaling.apply(values.reshape(-1, *like.shape[1:]))
            for scaling, values, like in zip(
                blueprint.task.inputs.scalings(split), arrays, dataset.inputs, strict=True
            )
        ]
        [(name, target)] = dataset.targets.items()
        [true] = keras.tree.flatten(true)
        if isinstance(target, Classes):
            true = target.values[first[np.searchsorted(known, _label_keys(true))]]
        yield dataset.arrange(inputs), *blueprint.batches.labels({name: true}, split, weighted=True)
