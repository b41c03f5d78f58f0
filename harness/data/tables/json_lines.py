"""Reading JSON Lines, one object a line, into the columns that the same table has as CSV."""

import json
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.data.dataset import Array
from harness.errors import InputError

SUFFIXES = (".jsonl", ".ndjson")
_CELLS_AT_ONCE = 4096
_FORM = 'Each line should be one object, such as {"size": 3, "town": "Oslo"}.'


class _Column:
    """Gathers one key's values into Arrow's compact text, a block at a time."""

    def __init__(self) -> None:
        self.rows = array("q")
        self._types: set[type] = set()
        self._cells: list[Any] = []
        self._blocks: list[pa.Array] = []

    def add(self, row: int, value: Any) -> None:
        self.rows.append(row)
        self._cells.append(value)
        if len(self._cells) == _CELLS_AT_ONCE:
            self._store()

    def _store(self) -> None:
        self._types.update(map(type, self._cells))
        # A text that was cut inside an emoji holds half a character, which Arrow refuses.
        cells = [cell_text(cell).encode(errors="replace") for cell in self._cells]
        self._blocks.append(pa.array(cells, pa.large_string()))
        self._cells.clear()

    def values(self, count: int) -> pd.Series:
        self._store()
        text = pd.Series(pa.chunked_array(self._blocks), dtype="str").str.strip()
        filled = text.mask(text == "").set_axis(np.asarray(self.rows)).reindex(range(count))
        # JSON's point is a decimal mark, whatever the columns of text use.
        return filled.astype(float) if float in self._types <= {int, float} else filled


def cell_text(value: Any) -> str:
    """Returns a value as a cell of text, in which a list is written as JSON."""
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        plain = [item.item() if isinstance(item, np.generic) else item for item in items]
        return json.dumps(plain, ensure_ascii=False, default=str)
    return str(value)


def read_json_lines(
    lines: Iterable[tuple[int, str]], most_columns: int
) -> tuple[dict[str, pd.Series], Array]:
    """Returns the columns of these numbered lines, and the line of each row."""
    columns: dict[str, _Column] = {}
    numbers = array("q")
    for number, line in lines:
        cells = list(_flattened(_record(number, line))) if line.strip() else []
        if len(dict(cells)) < len(cells):
            names = pd.Index([name for name, _ in cells])
            name = names[names.duplicated()][0]
            raise InputError(f'line {number}: two keys give the column "{name}". Rename one.')
        for name, value in cells:
            column = columns.get(name) or columns.setdefault(name, _Column())
            if value is not None and value == value:
                column.add(len(numbers), value)
        if len(columns) > most_columns:
            raise InputError(f"has over {most_columns:,} keys. Give such data as an .npz file.")
        if cells:
            numbers.append(number)
    if not numbers:
        raise InputError("has no rows of data.")
    # A null in place of an object leaves gaps in that object's columns, and is no column itself.
    outer = {name[:end] for name in columns for end, mark in enumerate(name) if mark == "."}
    kept = (name for name, column in columns.items() if column.rows or name not in outer)
    return {name: columns[name].values(len(numbers)) for name in kept}, np.asarray(numbers)


def _record(number: int, line: str) -> dict[str, Any]:
    if line.lstrip().startswith("["):
        raise InputError(f"line {number} is not an object, but starts a list. {_FORM}")
    try:
        record = json.loads(line.rstrip(), strict=False)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise InputError(f"line {number} is not JSON: {problem}. {_FORM}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"line {number} cannot be read: {error}.") from None
    if not isinstance(record, dict):
        raise InputError(f"line {number} is not an object. {_FORM}")
    return record


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value by its dotted name. A list with fractions is a vector, a column each."""
    for key, value in record.items():
        if type(value) is list and float in map(type, value):
            value = dict(enumerate(value))
        if type(value) is dict:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
