"""Columns whose cells each hold any number of labels: "a|b", "a; b", "a, b" or a list."""

import ast
import json
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd

from harness.data.dataset import Array
from harness.data.readers.assembly import MAX_CLASSES, allocate
from harness.data.tables.columns import categories_of
from harness.data.tables.parsing import are_numbers, sample_of
from harness.errors import InputError
from harness.suite.task import Task

_SEPARATORS = "|;,"
_FEWEST_WITH_SEVERAL = 0.02
_MOST_WORDS_OF_A_LABEL = 5


def _listed(cell: str) -> list[str] | None:
    """Returns the items of a list as JSON or Python writes it, or None for any other cell."""
    for parse in (json.loads, ast.literal_eval) if cell[0] + cell[-1] == "[]" else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(items := parse(cell), list):
                return [str(item).strip() for item in items if item is not None]
    return None


def are_lists(text: pd.Series) -> bool:
    """Tells whether most cells are lists in brackets."""
    cells = sample_of(text).tolist()
    return 2 * sum(_listed(cell) is not None for cell in cells) > len(cells)


def _split(cells: list[str]) -> list[list[str]]:
    """Returns each cell's labels. Where bars or semicolons part them, a label may hold a comma."""
    lists = list(map(_listed, cells))
    others = [cell for cell, items in zip(cells, lists, strict=True) if items is None]
    separator = next((mark for mark in _SEPARATORS if any(mark in cell for cell in others)), ",")
    parted = (
        cell.removeprefix("[").removesuffix("]").split(separator) if items is None else items
        for cell, items in zip(cells, lists, strict=True)
    )
    return [[label for item in items if (label := item.strip())] for items in parted]


def look_like_labels(text: pd.Series) -> bool:
    """Tells lists of labels from classes such as "Portland, OR", which are never recombined."""
    counts = sample_of(text).value_counts()
    if counts.empty or are_numbers(counts.index.to_series()).all():
        return False
    if are_lists(text):
        return True
    cells = _split(counts.index.tolist())
    sizes = np.array(list(map(len, cells)))
    if counts[sizes > 1].sum() < _FEWEST_WITH_SEVERAL * counts.sum():
        return False
    places = {(label, place) for labels in cells for place, label in enumerate(labels)}
    if np.ptp(sizes) == 0 and len(places) == len(dict(places)):
        # Each part has its own place in the cell, as a town and its state have.
        return False
    uses = Counter(label for labels in cells for label in set(labels))
    joined = [label for labels in cells if len(labels) > 1 for label in labels]
    short = np.mean([len(label.split()) for label in joined]) <= _MOST_WORDS_OF_A_LABEL
    return bool(short and np.mean([uses[label] > 1 for label in joined]) > 0.5)


def flags_of(text: pd.Series, task: Task) -> tuple[Array, list[str]]:
    """Returns a 0 or 1 for each row and label, and the labels. An empty cell has none."""
    codes, cells = pd.factorize(text)
    lists = _split(cells.tolist())
    every = pd.Series([label for labels in lists for label in labels], dtype="str")
    places, names, _ = categories_of(every, task)
    if len(names) > MAX_CLASSES:
        raise InputError(f"has {len(names):,} labels, and the limit is {MAX_CLASSES:,}.")
    flags = allocate((len(text), len(names)), "uint8", "Keep fewer labels, or fewer rows.")
    of_cells = np.zeros((len(cells) + 1, len(names)), np.uint8)
    of_cells[np.repeat(np.arange(len(cells)), list(map(len, lists))), places] = 1
    return of_cells.take(codes, axis=0, out=flags, mode="wrap"), names
