"""Calling the user's loader and, for a known kind of task, holding or streaming its rows."""

import hashlib
import io
import itertools
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib
import keras
import numpy as np

from harness.data.dataset import Array
from harness.data.nested import row_count
from harness.data.readers.parts import parts_in
from harness.errors import InputError, located
from harness.suite.cells import KERAS_BATCH_SIZE
from harness.suite.schema import Suite
from harness.training import names
from harness.training.backends import tf_data
from harness.training.models.calling import named_parameters, required_parameters, taken
from harness.training.pipelines import is_endless, is_pipeline, one_pass, with_batch_size
from harness.training.plan import Stream

RESIDENT_BYTES = 2 << 30
_SAMPLE_BYTES = 1 << 26
_READ_ROWS = 128
_CUSTOM = 'To give it to Keras as it is, set kind = "custom".'


def call_loader(
    suite: Suite,
    folder: Path,
    seed: int | None = None,
    batch_size: int | None = None,
    quiet: bool = True,
) -> dict[str, Any]:
    """Returns the loader's data by part. It gets any of a trial's `seed` and `batch_size`.

    Without a seed it gets 0 each time, so that a random split inside it stays the same.
    """
    function = names.resolve(suite.task.data, folder)
    stand_ins = {"seed": 0, "batch_size": first_batch_size(suite)}
    required = required_parameters(function)
    if others := [name for name in required if name not in stand_ins]:
        raise InputError(f"needs {others[0]}, and a loader gets only batch_size and seed.")
    settings = taken(function, {"seed": seed, "batch_size": batch_size})
    given = {name: stand_ins[name] for name in required}
    given |= {name: value for name, value in settings.items() if value is not None}
    keras.utils.set_random_seed(seed or 0)
    # What a loader prints, such as the number of files that it found, is shown once.
    with redirect_stdout(io.StringIO()) if quiet else nullcontext():
        return parts_in(function(**given), is_pipeline=is_pipeline)


def notes_on_one_call(suite: Suite, folder: Path) -> tuple[str, ...]:
    if "seed" not in _parameters(suite, folder):
        return ()
    return (
        "The loader takes a seed, but this kind of task reads its rows once for all seeds. To "
        'have it called for each, set kind = "custom".',
    )


def first_batch_size(suite: Suite) -> int:
    sizes = (size for size in suite.matrix.batch_size if isinstance(size, int))
    return next(sizes, KERAS_BATCH_SIZE)


def read_parts(given: dict[str, Any]) -> tuple[dict[str, Any], Stream | None]:
    """Returns each part as `(x, y)`. Of training rows that must stream, only a sample."""
    parts, stream = {}, None
    for part, data in given.items():
        with located(part):
            if not is_pipeline(data):
                parts[part] = _pair(data)
                continue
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


def holds_out_alike(suite: Suite, folder: Path) -> bool:
    """Tells whether the loader gives the same validation and test rows whatever the seed."""

    def held_out(seed: int) -> list[object]:
        parts = (
            data for part, data in call_loader(suite, folder, seed=seed).items() if part != "train"
        )
        return [
            _pass_over(next(_two_passes(data)), 0).digest
            if is_pipeline(data)
            else joblib.hash(data)
            for data in parts
        ]

    # The rows that are held came from such a loader's default seed, which no trial has.
    return "seed" not in _parameters(suite, folder) and held_out(0) == held_out(1)


def _parameters(suite: Suite, folder: Path) -> Collection[str]:
    return named_parameters(names.resolve(suite.task.data, folder))


def _pair(given: Any) -> tuple[Any, ...]:
    if not isinstance(given, tuple | list) or len(given) != 2 or given[1] is None:
        raise InputError(f"should be pairs of inputs and labels. {_CUSTOM}")
    return tuple(given)


def batches_of(data: Any, size: int, passes: int) -> Iterator[tuple[int, Any]]:
    """Passes over a pipeline of `(x, y)`, in batches of `size` that each pass numbers from 0."""
    if is_endless(data):
        raise InputError(f"its pipeline never ends, or cannot start again. {_CUSTOM}")
    if tf_data.is_stream(data):
        _pair(data.element_spec)
        yield from tf_data.batches_of(data, size, passes)
        return
    data = with_batch_size(data, size, row_count(_pair(next(one_pass(data)))[1]))
    for _ in range(passes):
        data.on_epoch_begin()
        yield from enumerate(one_pass(data))
        data.on_epoch_end()


@dataclass
class _Pass:
    """One reading of a pipeline."""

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
        classes = {
            (place, label)
            for place, labels in enumerate(map(label_keys, keras.tree.flatten(batch[1])))
            if not (labels.dtype.kind == "f" and np.any(labels % 1))
            for label in labels.tolist()
        }
        if read.size <= kept_bytes or (len(seen) < 1000 and not classes <= seen):
            read.batches.append(batch)
            seen |= classes
        read.rows += len(arrays[-1])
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
        raise InputError("its pipeline is empty.")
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


def label_keys(labels: Array) -> Array:
    """Returns one value a row: the label itself, or its position where labels are one-hot."""
    labels = labels.reshape(len(labels), -1)
    return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
