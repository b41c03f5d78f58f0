"""Reading delimited text, JSON Lines, xlsx, Parquet and DataFrames into named columns."""

import re
import warnings
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.data.dataset import Array, KeyNeededError
from harness.data.labels import listed
from harness.data.tables import json_lines
from harness.data.tables.layout import (
    Row,
    filled,
    find_layout,
    find_separator,
    name_key,
    rows_above_footer,
    split_lines,
    usual_tabs,
)
from harness.data.tables.parsing import counts_rows, is_value, sample_of, without
from harness.errors import InputError, blamed_on, unknown
from harness.suite.task import Task

MAX_COLUMNS = 100_000
_SAMPLE_ROWS = 200
_CELLS_AT_ONCE = 200_000
_COMMENT = re.compile(r"#+(\s|$)")
_UNREAD_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".json", ".zip", ".gz", ".pkl")


@dataclass(frozen=True)
class RawTable:
    columns: dict[str, pd.Series]
    """Trimmed text, NaN where it is empty, or the numbers and dates of a source that has types."""
    lines: Array
    """Where each row stands in its source."""
    unit: str = "line"
    header: bool = True
    separator: str | None = None
    notes: tuple[str, ...] = ()
    omits_gaps: bool = False
    """Whether a column that is empty in every row may be absent, as in JSON Lines."""

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def named(self, name: str) -> str | None:
        """Returns the column of this name, or else the only one that is just spelt otherwise."""
        if name in self.columns:
            return name
        alike = self._spellings.get(name_key(name), [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.columns:
            spellings.setdefault(name_key(name), []).append(name)
        return spellings

    def find(self, column: str | int) -> str:
        """Returns the name of the column that a suite means by a name or a position."""
        if isinstance(column, str):
            if name := self.named(column):
                return name
            if not column.isdecimal():
                hint = "" if self.header else " There is no header, so give a position from 0."
                raise InputError(unknown("column", column, self.columns) + hint)
        names = list(self.columns)
        if int(column) >= len(names):
            raise InputError(f"no column {column}. Positions run from 0 to {len(names) - 1}.")
        return names[int(column)]

    def with_empty(self, names: Sequence[str]) -> "RawTable":
        """Returns the table with these further columns, which hold only gaps."""
        empty = pd.Series(np.nan, range(len(self.lines)), dtype="str")
        return replace(self, columns=self.columns | dict.fromkeys(names, empty))

    def rows(self, kept: Array) -> "RawTable":
        columns = {name: values[kept] for name, values in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[kept])


def read_table(source: Any, task: Task, names: Sequence[str]) -> RawTable:
    """Reads a table. `names` are some of the header's, by which it is told from titles."""
    if not isinstance(source, Path):
        return _from_frame(source)
    suffix = source.suffix.lower()
    if suffix in _UNREAD_FORMATS:
        raise InputError(
            f"{suffix} files are not read. Save the table as CSV, xlsx, Parquet or "
            "JSON Lines (.jsonl)."
        )
    if suffix in (".parquet", ".pq"):
        with blamed_on("cannot be read as Parquet"):
            frame = pd.read_parquet(source)
        return _from_frame(frame)
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(source, task, names)
    try:
        with source.open(encoding=task.encoding or "utf-8") as file:
            lines = chain((line.removeprefix("\ufeff") for line in islice(file, 1)), file)
            if suffix in json_lines.SUFFIXES:
                return _from_json_lines(lines, task)
            return _from_text(lines, task, names)
    except UnicodeError:
        raise _not_text(_first_bad_line(source, task.encoding or "utf-8"), task) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None


def _first_bad_line(path: Path, encoding: str) -> int:
    """Decodes the whole file, since a stream's error gives its place within a block only."""
    # Some codecs, such as idna, do not say where they failed.
    with suppress(UnicodeError):
        try:
            path.read_bytes().decode(encoding)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, errors="replace")
            return 1 + before.count("\n") + before.count("\r") - before.count("\r\n")
    return 1


def _not_text(line: int, task: Task) -> InputError:
    name = task.encoding or "UTF-8"
    return KeyNeededError(
        f"line {line} is not {name} text. Save the file as {name} or, for training, set encoding "
        'to the one that it has, such as "cp1252" (Western Windows) or "utf-16".'
    )


def _from_json_lines(file: Iterator[str], task: Task) -> RawTable:
    numbered = islice(enumerate(file, start=1), task.skip_rows, None)
    columns, lines = json_lines.read_json_lines(numbered, MAX_COLUMNS)
    return RawTable(_named(list(columns), list(columns.values())), lines, omits_gaps=True)


def _from_text(file: Iterator[str], task: Task, names: Sequence[str]) -> RawTable:
    # Skipped lines stay as empty ones, so that the others keep their numbers.
    skipped = ["" for _ in islice(file, task.skip_rows or 0)]
    head = list(islice(file, _SAMPLE_ROWS))
    # UTF-16 with no byte-order mark decodes without an error, into every other character a NUL.
    if sum(line.count("\0") for line in head) > sum(map(len, head)) / 4:
        raise _not_text(len(skipped) + 1, task)
    # A header of one name has no separator, whatever the text below it holds.
    alone = len(names) == 1 and any(
        name_key(x.strip('"\n')) == name_key(names[0]) for x in head[:1]
    )
    separator = task.separator or ("\t" if alone and task.target is None else find_separator(head))
    rows = split_lines(chain(skipped, head, file), separator, tabs=usual_tabs(head))
    return replace(_from_rows(rows, task, names, "line"), separator=separator)


def _from_workbook(path: Path, task: Task, names: Sequence[str]) -> RawTable:
    with blamed_on("cannot be read as xlsx"), warnings.catch_warnings(action="ignore"):
        book = pd.ExcelFile(path, engine="openpyxl")
    with book:
        sheets = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
        if task.sheet is not None and task.sheet not in book.sheet_names:
            raise InputError(unknown("sheet", task.sheet, sheets))
        with blamed_on("cannot be read as xlsx"), warnings.catch_warnings(action="ignore"):
            frames = {
                name: book.parse(name, header=None, dtype=object, na_filter=False)
                for name in ([task.sheet] if task.sheet else sheets)
            }
    grids = {name: _as_grid(frame) for name, frame in frames.items() if len(frame) > 1}
    keys = set(map(name_key, names))
    fitting = [
        name
        for name, grid in grids.items()
        if any(keys & set(map(name_key, row)) for row in grid[:30] if filled(row) > 1)
    ] or list(grids)
    if len(fitting) > 1:
        raise KeyNeededError(
            f"has several sheets ({listed(fitting)}). Set sheet to the one to read."
        )
    rows = enumerate(grids[fitting[0]] if fitting else [], start=1)
    table = _from_rows(islice(rows, task.skip_rows, None), task, names, "row")
    notes = (f'Read the sheet "{fitting[0]}".',) if len(grids) > 1 else ()
    return replace(table, notes=(*notes, *table.notes))


def _as_grid(frame: pd.DataFrame) -> list[Row]:
    def as_text(cell: object) -> str:
        # A fourth decimal keeps a true number from being taken for "1.234" with a thousands mark.
        three = isinstance(cell, float) and str(cell)[-4:-3] == "."
        return f"{cell}0" if three and "e" not in str(cell) else str(cell)

    return [list(map(as_text, row)) for row in frame.itertuples(index=False)]


def _from_rows(
    rows: Iterator[tuple[int, Row]], task: Task, names: Sequence[str], unit: str
) -> RawTable:
    sample = list(islice((pair for pair in rows if filled(pair[1])), _SAMPLE_ROWS))
    if not sample:
        raise InputError("is empty.")
    layout = find_layout([row for _, row in sample], names, task.header)
    if layout.width > MAX_COLUMNS:
        raise InputError(f"has over {MAX_COLUMNS:,} columns. Give such data as an .npz file.")
    header = None if layout.header is None else sample[layout.header][1]
    notes = []
    if above := layout.start - (header is not None):
        notes.append(f"Skipped what stands above the table, up to {unit} {sample[above - 1][0]}.")
    if header is None:
        notes.append("There is no header, so columns are named by their position from 0.")
    body = _Body(layout.width, header, unit)
    body.read(chain(sample[layout.start :], rows))
    if not body.lines:
        raise InputError("has no rows of data.")
    columns = [without(values, [""]) for values in body.columns()]
    count = rows_above_footer(columns)
    if body.comments:
        notes.append(
            f"Skipped comments among the rows: {len(body.comments):,}, "
            f"the first in {unit} {body.comments[0]}."
        )
    if below := [*body.lines[count:], *(body.footer or ())[:1]]:
        notes.append(f"Skipped what stands below the table, from {unit} {below[0]}.")
    columns = [values.iloc[:count] for values in columns]
    named = _named(_titles(header, columns, notes), columns)
    lines = np.asarray(body.lines)[:count]
    return RawTable(named, lines, unit, header is not None, notes=tuple(notes))


class _Body:
    """Gathers rows into Arrow's compact columns, a block at a time."""

    def __init__(self, width: int, header: Row | None, unit: str) -> None:
        self.lines = array("q")
        self.comments = array("q")
        self.footer: tuple[int, Row] | None = None
        """The first row that does not fit. It is a fault if data follows."""
        self._width, self._header, self._unit = width, header, unit
        named = [index + 1 for index, name in enumerate(header or ()) if name.strip()]
        self._named = min(width, max(named, default=width))
        """How many cells a row needs. Any after these may be a trailing separator's."""
        self._blocks: list[list[pa.Array]] = [[] for _ in range(width)]

    def read(self, rows: Iterator[tuple[int, Row]]) -> None:
        cells: list[str] = []
        width, header = self._width, self._header
        for number, row in rows:
            if len(row) != width or self.footer:
                if not self._mend(number, row):
                    continue
            elif row == header or not (row[0].strip() or filled(row)):
                continue
            self.lines.append(number)
            cells += row
            if len(cells) >= max(_CELLS_AT_ONCE, 200 * width):
                self._store(cells)
                cells.clear()
        self._store(cells)

    def _mend(self, number: int, row: Row) -> bool:
        """Tells whether a row of another width is data, and if so makes it fit."""
        if not filled(row):
            return False
        # A colour such as #FF0000 starts a row of data.
        if _COMMENT.match(row[0]) or (row[0].startswith("#") and len(row) == 1):
            self.comments.append(number)
            return False
        fits = not filled(row[self._width :]) and len(row) >= self._named
        if fits and not self.footer:
            row[:] = (row + [""] * self._width)[: self._width]
            return True
        if not fits and len(row) <= min(2, self._width - 1) and not any(map(is_value, row)):
            self.footer = self.footer or (number, row)
            return False
        number, row = self.footer or (number, row)
        raise InputError(
            f"{self._unit} {number} has {len(row)} cells, and the others have {self._width}. "
            "Mend it; a cell that holds the separator needs quotation marks."
        )

    def _store(self, cells: list[str]) -> None:
        block = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))
        for index, blocks in enumerate(self._blocks):
            blocks.append(block.take(np.arange(index, len(cells), self._width)))

    def columns(self) -> Iterator[pd.Series]:
        while self._blocks:
            yield pd.Series(pa.chunked_array(self._blocks.pop(0)), dtype="str")


def _titles(header: Row | None, columns: list[pd.Series], notes: list[str]) -> list[str]:
    if header is None:
        return [""] * len(columns)
    titles = [title.strip() for title in header]
    if titles[0] == "#" and len(titles) > len(columns):
        del titles[0]
    titles[0] = re.sub(r"^# (?!of )", "", titles[0])  # As numpy.savetxt writes a header.
    if len(titles) == len(columns) - 1 and columns[-1].notna().any() and _names_rows(columns[0]):
        notes.append("The header is one name short, so the first column is read as row names.")
        return ["", *titles]
    unnamed = any(values.notna().any() for values in columns[len(titles) :])
    if unnamed or filled(titles[len(columns) :]):
        raise KeyNeededError(
            f"the header has {len(titles)} names, and the rows have {len(columns)} cells. "
            "Give every column a name, or set separator."
        )
    return (titles + [""] * len(columns))[: len(columns)]


def _names_rows(values: pd.Series) -> bool:
    """Tells R's row names, which have no title, from measurements and dates that are unique."""
    if values.hasnans or not values.is_unique:
        return False
    return counts_rows(values) or sample_of(values).map(is_value).mean() < 0.5


def _from_frame(frame: pd.DataFrame) -> RawTable:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        # A named index may be the time or the group to split by. Last, it shifts no position.
        index = frame.index.to_frame(index=False)
        frame = pd.concat([frame.reset_index(drop=True), index], axis=1)
    if frame.empty:
        raise InputError("has no rows of data.")
    columns = []
    for _, values in frame.reset_index(drop=True).items():
        if values.dtype.kind in "iufM":
            columns.append(values)
        else:
            if values.dtype == object:
                values = values.map(json_lines.cell_text, na_action="ignore")
            columns.append(without(values.astype("str").str.strip(), [""]))
    titles = [str(name).strip() for name in frame.columns]
    return RawTable(_named(titles, columns), np.arange(len(frame)), "row")


def _named(titles: list[str], columns: list[pd.Series]) -> dict[str, pd.Series]:
    """Leaves out the nameless, empty columns that margins and trailing separators make."""
    for edge in (-1, 0) if any(titles) else (-1,):
        while len(titles) > 1 and not titles[edge] and columns[edge].isna().all():
            del titles[edge], columns[edge]
    named: dict[str, pd.Series] = {}
    for position, (title, values) in enumerate(zip(titles, columns, strict=True)):
        name = " ".join(title.split()) or (f"Unnamed: {position}" if any(titles) else str(position))
        if name in named:
            raise InputError(f'two columns are named "{name}". Rename one.')
        named[name] = values
    return named
