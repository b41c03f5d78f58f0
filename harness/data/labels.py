"""What a target is: which kind of task, which classes, and which of them is positive."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.data.dataset import Array, Dataset
from harness.errors import InputError, unknown
from harness.suite.task import Kind, Task

MAX_CLASSES = 50_000
_FEW_VALUES = 20
_NAME_OF_CLASSES = re.compile(r"class|label|categor|species|digit|type", re.IGNORECASE)
_YES_OR_NO = ({"no", "yes"}, {"n", "y"}, {"false", "true"}, {"negative", "positive"})


@dataclass(frozen=True)
class Target:
    values: Array
    kind: Kind
    classes: tuple[str, ...] = ()
    one_hot: bool = False
    notes: tuple[str, ...] = ()


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def spell_number(number: float) -> str:
    return str(int(number)) if float(number).is_integer() else str(number)


def spelling_key(text: str, match_case: bool = False) -> str:
    """What the spellings of one word or number have in common."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())
    if whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return whole[1]
    return text if match_case else text.casefold().removesuffix(".") or text


def in_order(names: Sequence[str]) -> list[int]:
    """The positions of `names` in sorted order: as numbers, if all of them are."""
    numbers = [as_number(name) for name in names]
    if None not in numbers:
        return sorted(range(len(names)), key=lambda i: (numbers[i], names[i]))
    return sorted(range(len(names)), key=lambda i: (spelling_key(names[i]), names[i]))


def from_classes(task: Task, codes: Array, names: Sequence[str]) -> Target:
    """Classes in the given order, where `codes` holds each row's position in `names`."""
    if task.kind == "regression":
        raise InputError(
            f'holds classes such as "{names[0]}", so this is no regression. Remove kind.'
        )
    if len(names) < 2:
        raise InputError(f'has one value only, "{names[0]}", so there is nothing to learn.')
    if len(names) > MAX_CLASSES or len(names) > max(_FEW_VALUES, 0.8 * len(codes)):
        raise InputError(
            f"has {len(names):,} different values in {len(codes):,} rows, too many for classes. "
            'Choose another target, or for numbers set kind = "regression".'
        )
    if task.kind == "binary" and len(names) > 2:
        raise InputError(
            f"has {len(names)} classes ({listed(names)}), and a binary task has two. "
            'Mend the labels, or set kind = "multiclass".'
        )
    kind = task.kind or ("binary" if len(names) == 2 else "multiclass")
    return Target(codes.astype(np.int32), kind, tuple(names))


def from_numbers(task: Task, numbers: Array, name: str, guess: bool) -> Target:
    """A number a row. Where that may be a class or a quantity, only `guess` allows a guess."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    notes: tuple[str, ...] = ()
    if task.kind is not None:
        are_classes = task.kind != "regression"
    elif task.loss is not None and ("crossentropy" in task.loss.name or task.loss_degree):
        are_classes = not task.loss_degree or len(distinct) == 2
    else:
        are_classes, sure = _are_classes(distinct, len(numbers), name)
        span = f"{len(distinct):,} values from {distinct[0]:.10g} to {distinct[-1]:.10g}"
        if not (sure or guess):
            raise InputError(
                f"has {span}, which may be classes or a quantity. "
                'Set kind = "multiclass" or kind = "regression".'
            )
        if len(distinct) > 2 and not np.any(distinct % 1):
            reading = "classes" if are_classes else "a quantity"
            notes = (f"The target's {span} are read as {reading}. Set kind to change that.",)
    if are_classes or len(distinct) == 1:
        shown = distinct[: MAX_CLASSES + 1]
        return replace(from_classes(task, codes, list(map(spell_number, shown))), notes=notes)
    return Target(numbers.astype(np.float64), "regression", notes=notes)


def _are_classes(distinct: Array, rows: int, name: str) -> tuple[bool, bool]:
    """The likelier reading, and whether the other can be ruled out."""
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


def find_class(label: str, classes: Sequence[str]) -> int:
    if label in classes:
        return classes.index(label)
    keys = [spelling_key(name) for name in classes]
    if spelling_key(label) not in keys:
        raise InputError(unknown("class", label, classes))
    return keys.index(spelling_key(label))


def with_positive_second(task: Task, dataset: Dataset, choose: bool) -> Dataset:
    """Put the positive class second. With `choose`, a table's much rarer word is the default."""
    classes = dataset.classes
    if task.positive is not None:
        if len(classes) != 2:
            raise InputError(f"needs two classes, and there are {len(classes)}. Remove it.")
        positive = find_class(task.positive, classes)
    elif choose and dataset.kind == "binary":
        ordered = None not in map(as_number, classes) or (
            set(map(spelling_key, classes)) in _YES_OR_NO
        )
        # Elsewhere the order is Keras's, which a model with trained weights relies on.
        positive = int(ordered or dataset.form != "table" or dataset.target.mean() <= 2 / 3)
        note = f'The positive class is "{classes[positive]}". Set positive to change that.'
        dataset = replace(dataset, notes=(*dataset.notes, note))
    else:
        return dataset
    if positive == 1:
        return dataset
    return replace(dataset, target=1 - dataset.target, classes=classes[::-1])


def listed(names: Sequence[str], most: int = 6) -> str:
    """A few names in quotes."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name:.60}"' for name in names[:most]) + more
