"""Where the table lies among a file's rows: its separator, its header and its footer."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress, pairwise

import numpy as np
import pandas as pd

from harness.data.dataset import KeyNeededError
from harness.data.labels import spelling_key
from harness.data.tables.parsing import is_gap, is_value, to_numbers
from harness.errors import InputError

Row = list[str]

_SEPARATORS = "\t;|,"
_NUMBERS_APART = re.compile(r"([-+]?[\d.,]*\d +){2}")
_COLUMNS_EXAMINED = 60
_SELDOM_FILLED = 0.05


@dataclass(frozen=True)
class Layout:
    header: int | None
    """The position of the row of names."""
    start: int
    """The position of the first row of data."""
    width: int


def name_key(name: str) -> str:
    """Returns what "Body mass" and "body_mass" have in common."""
    return spelling_key(name.replace("_", " ").replace("-", " "))


def split_lines(
    lines: Iterable[str], separator: str, strict: bool = True, tabs: int | None = None
) -> Iterator[tuple[int, Row]]:
    """Yields each row with the number of its first line. A space stands for any run of blanks.

    Tab-separated text is often written with no quoting. So where a line and the next both have the
    usual number of `tabs`, quotation marks that do not fit the line are part of its text.
    """

    def requoted(lines: Iterable[str]) -> Iterator[str]:
        for index, (line, below) in enumerate(pairwise(chain(lines, [""])), start=1):
            starts_row = '"' in line and index == number and line.count("\t") == tabs
            if starts_row and (below.count("\t") == tabs or not below.strip()) and _has_stray(line):
                cells = line.rstrip("\n").replace('"', '""').split("\t")
                line = "\t".join(f'"{cell}"' for cell in cells) + "\n"
            yield line

    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    # Only a strict reader notices a quote that is never closed, and it takes no space after one.
    padding = re.compile(rf'(?<=[^"{re.escape(separator)}]") +(?={re.escape(separator)}|\s*$)')
    if separator != " ":
        lines = (padding.sub("", line) if '" ' in line else line for line in lines)
    if separator == "\t" and tabs is not None:
        lines = requoted(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {number}: {error}. Look for a stray quotation mark.") from None


def usual_tabs(lines: Sequence[str]) -> int | None:
    """Returns how many tabs each line has, unless quoted cells may run over several lines."""
    counts = [line.count("\t") for line in lines if line.strip()]
    usual = max(set(counts), key=counts.count, default=0)
    # Titles may stand above the table.
    below = counts[counts.index(usual) :] if counts else []
    return usual if set(below) == {usual} else None


def _has_stray(line: str) -> bool:
    try:
        return len(next(split_lines([line], "\t"))[1]) != line.count("\t") + 1
    except InputError:
        return True


def find_separator(lines: Sequence[str]) -> str:
    """Returns the separator that cuts most lines into the same number of cells."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    rows = {separator: [_cut(line, separator) for line in lines] for separator in _SEPARATORS + " "}
    agreeing = {
        separator: max(Counter(len(row) for row in cut if len(row) > 1).values(), default=0)
        for separator, cut in rows.items()
    }
    best = max(_SEPARATORS, key=agreeing.__getitem__)
    # With decimal commas, a comma cuts every line evenly too, but through the numbers.
    for separator in ";\t|":
        if best == "," and agreeing[separator] > len(lines) / 2:
            best = max(best, separator, key=lambda s: _share_of_values(rows[s]))
    if agreeing[" "] <= len(lines) / 2:
        return best
    if agreeing[best] <= len(lines) / 2:
        return " " if agreeing[" "] > agreeing[best] else best
    last_cells = [cell for row in rows[" "][-20:] for cell in row]
    # Between numbers that spaces part, a comma is a decimal mark and a tab is one more blank.
    spaced = {
        ",": all(is_value(cell) for cell in last_cells if "," in cell),
        "\t": all(_NUMBERS_APART.match(line.lstrip()) for line in lines[-3:]),
    }
    return " " if spaced.get(best) and agreeing[" "] >= agreeing[best] else best


def _cut(line: str, separator: str) -> Row:
    # A long line that lacks the separator is one cell, and may be more than the reader takes.
    with suppress(InputError):
        return next(split_lines([line], separator, strict=False))[1]
    return [line]


def _share_of_values(rows: Sequence[Row]) -> float:
    cells = [cell for row in rows[-20:] for cell in row[:_COLUMNS_EXAMINED] if not is_gap(cell)]
    return sum(map(is_value, cells)) / max(1, len(cells))


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def find_layout(rows: Sequence[Row], names: Sequence[str], header: bool | None) -> Layout:
    """Finds the layout from the first filled `rows`, and some `names` of the header's."""
    body = rows[len(rows) // 2 :]
    width = max(Counter(map(len, body)).items(), key=lambda item: (item[1], item[0]))[0]
    body = [row for row in body if len(row) == width]
    # A few cells that spilt into further columns do not make the other rows narrow.
    often = [
        filled(list(column)) > _SELDOM_FILLED * len(body) for column in zip(*body, strict=True)
    ]
    used = max(filled(list(compress(row, often))) for row in body)
    wide = [
        index
        for index, row in enumerate(rows)
        if filled(row) > used / 2 and (len(row) >= used - 1 or len(row) == width)
    ]
    keys = {name_key(name) for name in names if not (name.isdecimal() and int(name) < width)}
    hits = {i: len(keys.intersection(map(name_key, rows[i]))) for i in wide[:30] if keys}
    if any(hits.values()) and header is not False:
        first = max(hits, key=lambda index: (hits[index], filled(rows[index]) >= used - 1))
        return Layout(first, first + 1, width)
    fitting = [i for i in wide if len(rows[i]) >= used or not rows[i][0].startswith("#")]
    first = next((i for i in fitting if len(rows[i]) >= used), fitting[0])
    if first - 1 in fitting and len(rows[first - 1]) > 1 and _votes(rows[first], body)[1]:
        first -= 1  # R leaves the column of row names out of the header.
    if header is None:
        # Of several rows of names, the last is the most particular.
        while first + 2 < len(rows) and _is_above_names(rows[first], rows[first + 1], body):
            first += 1
        below = [row for row in rows[first + 1 :] if len(row) == width and row != rows[first]]
        header = _is_header(rows[first], below)
    if header:
        return Layout(first, first + 1, width)
    while first and len(rows[first - 1]) == width and not _votes(rows[first - 1], body)[0]:
        first -= 1
    return Layout(None, first, width)


def _is_above_names(row: Row, below: Row, body: Sequence[Row]) -> bool:
    names, data, _ = _votes(below, body)
    is_comment = row[0].startswith("#")
    if is_comment and below[0].startswith("#") and names:
        return True
    return names > (0 if is_comment else 1) and not data and below not in body


def _is_header(row: Row, body: Sequence[Row]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    counting = sum(cell == str(index) for index, cell in enumerate(cells))
    if not body:
        return not any(map(is_value, cells))
    if counting >= max(3, len(cells) - 1) or len(row) != len(body[0]):
        return True
    names, data, new_words = _votes(row, body)
    if not data:
        return True
    if not names and not new_words:
        return False
    raise KeyNeededError(
        f"the row that starts {', '.join(cells[:3]):.60} may be names or data. "
        "Set header = true or header = false, and skip_rows if it is neither."
    )


def _votes(row: Row, body: Sequence[Row]) -> tuple[int, int, int]:
    """Counts the cells that are words above numbers, like those below, and unheard-of words."""
    names = data = new_words = 0
    count = min(len(row), len(body[0]))
    half = _COLUMNS_EXAMINED // 2
    for index in {*range(min(half, count)), *range(max(0, count - half), count)}:
        cell = row[index].strip()
        below = [other[index].strip() for other in body if not is_gap(other[index])]
        if is_gap(cell) or not below:
            continue
        if sum(map(is_value, below[:20])) > len(below[:20]) / 2:
            data += is_value(cell)
            names += not is_value(cell)
        elif cell in below:
            data += 1
        else:
            # Only where every word repeats does a new one stand out.
            new_words += min(Counter(below).values()) > 2
    return names, data, new_words


_LONGEST_FOOTER = 10
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\b", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean)( \(.*\))?:?", re.IGNORECASE)


def rows_above_footer(columns: list[pd.Series]) -> int:
    count = len(columns[0])
    while count > max(1, len(columns[0]) - _LONGEST_FOOTER) and _is_footer(columns, count - 1):
        count -= 1
    return count


def _is_footer(columns: list[pd.Series], row: int) -> bool:
    cells = ((values, values.iloc[row]) for values in columns)
    present = [(values, cell) for values, cell in cells if pd.notna(cell) and not is_gap(cell)]
    words = (place for place, (_, cell) in enumerate(present) if not is_value(cell))
    if (place := next(words, None)) is None:
        return False
    values, word = present[place]
    if (values == word).sum() > 1:
        return False
    if len(present) == 1 < len(columns) - 1 and " " in word:
        return True
    if _SUMMARY.fullmatch(word):
        # Further along the row, "Average" is more likely a rating.
        return place == 0 or bool(_TOTAL.match(word))
    # "Total sales" sums the rows above it, and "Total Recall" does not.
    return bool(_TOTAL.match(word)) and any(_is_sum(values, row) for values, _ in present)


def _is_sum(values: pd.Series, row: int) -> bool:
    readings = to_numbers(values, "."), to_numbers(values, ",")
    return any(
        np.count_nonzero(numbers[:row]) > 1
        and np.isclose(np.nansum(numbers[:row]), numbers[row], rtol=1e-3)
        for numbers in readings
    )
