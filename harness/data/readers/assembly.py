"""What every reader shares: naming the parts, reading the target, and joining them in a Dataset."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from harness.data.copies import find_copies, repeat_by_chance, shared_beyond_chance
from harness.data.dataset import Array, Dataset, Encoding, KeyNeededError, Restatement
from harness.data.labels import as_number, find_class, listed, spell_number, spelling_key
from harness.data.splitting import DateOrder, with_time_split
from harness.data.target_tasks import tasks_of
from harness.data.targets import Classes, Labels, Quantities, Target, about
from harness.errors import InputError, located
from harness.suite.fields import Spec
from harness.suite.task import Task

_WORDS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test(ing)?"}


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
        *("split_by_group", "split_by_time", "text", "window", "horizon"),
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


def assemble(
    task: Task,
    inputs: tuple[Array, ...],
    targets: Target | Mapping[str, Target],
    counts: dict[str, int],
    form: Literal["table", "images", "arrays"],
    notes: tuple[str, ...] = (),
    doubts: tuple[str, ...] = (),
    dates: DateOrder | None = None,
    identities: tuple[Array, ...] = (),
    **fields: Any,
) -> Dataset:
    """Joins the parts. `counts` gives the rows of each, in the order in which they lie.

    Each of several `targets` is read with its own task, from `Task.for_targets`. `identities`
    tell apart rows whose `inputs` are alike, and whose texts are not.
    """
    if not isinstance(targets, Mapping):
        targets = {fields["encoding"]["target"] or "y": targets}
    if "validation" in counts and task.split in ("tail", "time"):
        raise InputError(f'has validation rows of its own. Remove split = "{task.split}".')
    rows, ends = np.arange(len(inputs[0]), dtype=np.int32), np.cumsum(list(counts.values()))
    parts = dict(zip(counts, np.split(rows, ends[:-1]), strict=True))
    fields |= {f"{part}_rows": rows for part, rows in parts.items() if part != "train"}
    copies, encoding = find_copies((*inputs, *identities)), Encoding(**fields["encoding"])
    many_texts = any(each.max() > _FEW_VALUES for each in identities)
    if copies is not None and not many_texts and repeat_by_chance(inputs, copies, encoding):
        if len(parts) > 1:
            values = np.hstack([each.values.reshape(len(rows), -1) for each in targets.values()])
            doubts += tuple(shared_beyond_chance(copies, values, parts))
        copies = None
    notes += tuple(about(name, targets, note) for name in targets for note in targets[name].notes)
    fields |= {"copies": copies, "doubts": doubts, "notes": notes}
    dataset = Dataset(inputs, dict(targets), form, **fields)
    dataset = with_time_split(task, dataset, dates)
    with located("positive"):
        return with_positives(task, dataset, choose=True)


MAX_CLASSES = 50_000
_FEW_VALUES = 20
_NAME_OF_CLASSES = re.compile(r"class|label|categor|species|digit|type", re.IGNORECASE)
_YES_OR_NO = ({"no", "yes"}, {"n", "y"}, {"false", "true"}, {"negative", "positive"})


def from_classes(task: Task, codes: Array, names: Sequence[str]) -> Classes:
    """Returns classes in the given order, where `codes` holds each row's position in `names`."""
    if task.kind == "regression":
        raise InputError(
            f'holds classes such as "{names[0]}", so this is no regression. Remove kind.'
        )
    if task.kind == "multilabel":
        raise InputError("has one label a row, so it is not multi-label. Remove kind.")
    if len(names) < 2:
        raise InputError(f'has one value only, "{names[0]}", so there is nothing to learn.')
    if len(names) > MAX_CLASSES or len(names) > max(_FEW_VALUES, 0.8 * len(codes)):
        raise KeyNeededError(
            f"has {len(names):,} different values in {len(codes):,} rows, too many for classes. "
            'Choose another target, or for numbers set kind = "regression".'
        )
    if task.kind == "binary" and len(names) > 2:
        raise KeyNeededError(
            f"has {len(names)} classes ({listed(names)}), and a binary task has two. "
            'Mend the labels, or set kind = "multiclass".'
        )
    binary = len(names) == 2 and task.kind != "multiclass"
    return Classes(codes.astype(np.int32), tuple(names), "binary" if binary else "multiclass")


def from_flags(flags: Array, names: Sequence[str]) -> Labels:
    """Returns a multi-label target, where `flags` holds for each row a 0 or 1 for each name."""
    if len(names) < 2:
        raise InputError(f'has {len(names)} label, and "multilabel" needs two. Remove kind.')
    if np.all(flags == flags[0]):
        raise InputError("has the same labels in every row, so there is nothing to learn.")
    return Labels(flags.astype(np.uint8, copy=False), tuple(names))


def from_numbers(task: Task, numbers: Array, name: str, guess: bool) -> Target:
    """Reads a number a row. Where that may be a class or a quantity, only `guess` allows it."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    notes: tuple[str, ...] = ()
    if task.kind is not None:
        are_classes = task.kind != "regression"
    elif isinstance(task.loss, Spec) and ("crossentropy" in task.loss.name or task.loss_degree):
        are_classes = not task.loss_degree or len(distinct) == 2
    else:
        are_classes, sure = _are_classes(distinct, len(numbers), name)
        count = f"{len(distinct):,} values"
        if not (sure or guess):
            raise KeyNeededError(
                f"has {count} from {distinct[0]:.10g} to {distinct[-1]:.10g}, which may be classes "
                'or a quantity. Set kind = "multiclass" or kind = "regression".'
            )
        if len(distinct) > 2 and not np.any(distinct % 1):
            reading = "classes" if are_classes else "a quantity"
            notes = (f"The target's {count} are read as {reading}. Set kind to change that.",)
    if are_classes or len(distinct) == 1:
        shown = distinct[: MAX_CLASSES + 1]
        return replace(from_classes(task, codes, list(map(spell_number, shown))), notes=notes)
    return Quantities(numbers.astype(np.float64), notes=notes)


def _are_classes(distinct: Array, rows: int, name: str) -> tuple[bool, bool]:
    """Returns the likelier reading, and whether the other can be ruled out."""
    if len(distinct) <= 2:
        return True, True
    if np.any(distinct % 1) or len(distinct) > rows / 2:
        return False, True
    if _NAME_OF_CLASSES.search(name):
        return True, True
    span = distinct[-1] - distinct[0] + 1
    numbered = distinct[0] in (0, 1) and span == len(distinct)
    if len(distinct) > _FEW_VALUES:
        return False, not numbered
    # Scores such as 3..8 lie close together; codes such as 10, 20, 99 do not.
    return bool(numbered or span > 2 * len(distinct)), bool(numbered)


def with_positives(task: Task, dataset: Dataset, choose: bool = False) -> Dataset:
    """Puts second, in each target, the class that the task calls positive."""
    for name, own in tasks_of(task, dataset.targets).items():
        label = own.positive if isinstance(own.positive, str) else None
        dataset = with_positive_second(dataset, label, choose, name)
    return dataset


def with_positive_second(
    dataset: Dataset, label: str | None, choose: bool = False, name: str | None = None
) -> Dataset:
    """Puts the class `label` second, in the target `name` or else the first.

    With `choose`, a table's much rarer word is the default.
    """
    name = next(iter(dataset.targets)) if name is None else name
    target = dataset.targets[name]
    classes = target.classes
    if label is not None:
        if isinstance(target, Labels):
            raise InputError("needs two classes, and this is multi-label. Remove it.")
        if len(classes) != 2:
            raise InputError(f"needs two classes, and there are {len(classes)}. Remove it.")
        positive = find_class(label, classes)
    elif choose and target.kind == "binary":
        ordered = None not in map(as_number, classes) or (
            set(map(spelling_key, classes)) in _YES_OR_NO
        )
        # Elsewhere the order is Keras's, which a model with trained weights relies on.
        positive = int(ordered or dataset.form != "table" or target.values.mean() <= 2 / 3)
        note = f'The positive class is "{classes[positive]}". Set positive to change that.'
        note = Restatement(about(name, dataset.targets, note))
        dataset = replace(dataset, notes=(*dataset.notes, note))
    else:
        return dataset
    if positive == 1:
        return dataset
    swapped = replace(target, values=1 - target.values, classes=classes[::-1])
    return replace(dataset, targets=dataset.targets | {name: swapped})
