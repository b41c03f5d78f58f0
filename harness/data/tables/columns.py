"""What each column of a table is, where it has gaps, and the features that it gives."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.data.dataset import Array, ColumnEncoding, Decimal, KeyNeededError
from harness.data.labels import as_number, in_order, spelling_key
from harness.data.tables import parsing
from harness.data.tables.files import RawTable
from harness.data.tables.parsing import without
from harness.data.tables.text import lengths, mean_words
from harness.errors import InputError, located
from harness.suite.task import Task

MAX_CATEGORIES = 200
ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|index|idx)|row|no\.?|nr\.?|#|unnamed: \d+)|.*[a-z]I[dD]"
)
_DATE_NAME = re.compile(r"(?i:(\b|_)((date|datetime|timestamp)(\b|_)|at$)|^day$)|[a-z]Date")
_SO_FAR = re.compile(r"(?i:[ _-]to[ _-]date)|[a-z]ToDate")
_NUMBER_WITH_UNIT = r"[-+]?\d[\d.,]* ?[^\d\s]{1,5}"
_DATE_REMEDY = "Mend it, set date_format, or list the column in categories."
_LARGEST = 1e37
"""Near where single precision ends. Some programs write such a number for a gap."""
_WORDS_OF_FREE_TEXT = 4
_WORDS_OF_A_SENTENCE = 6
_NAME_OF_TEXT = re.compile(
    r"(?i:(\b|_)(text|title|headline|subject|message|comment|review|description|query)s?(\b|_))"
)
_NAME_OF_PEOPLE = re.compile(r"(?i:((full|customer|passenger|patient|user)[ _]?)?name|.*address)")
_LEAST_FILLED = 0.05
_DAYS_IN_CYCLE = (365.2425, 7.0, 1.0)


class Reader:
    """Reads the columns of one table, whose cells share their spelling of numbers."""

    def __init__(self, table: RawTable, task: Task) -> None:
        self.table = table
        self.task = task

    def is_text(self, name: str) -> bool:
        return self.table.columns[name].dtype.kind == "O"

    def text(self, name: str) -> pd.Series:
        values = self.table.columns[name]
        return values if self.is_text(name) else values.astype("str")

    def fault(self, name: str, row: int, problem: str, needs_key: bool = True) -> InputError:
        cell, error = self.text(name).iloc[row], KeyNeededError if needs_key else InputError
        return error(f'{self.table.place(row)}, column "{name}": "{cell:.60}" {problem}')

    @cached_property
    def _marks(self) -> dict[str, set[Decimal] | None]:
        texts = filter(self.is_text, self.table.columns)
        return {name: parsing.decimal_marks(self.table.columns[name]) for name in texts}

    def shown_decimal(self, name: str) -> Decimal | None:
        """Returns a column's decimal mark: by its own cells, or else by the other columns'."""
        if not self.is_text(name) or self.task.decimal:
            return self.task.decimal
        marks = (self._marks[name] or (), self._proven_marks)
        return next((next(iter(each)) for each in marks if len(each) == 1), None)

    def decimal(self, name: str, usual: Decimal | None = None) -> Decimal | None:
        """Returns the mark that is shown, or else the `usual` one."""
        if (shown := self.shown_decimal(name)) or not self.is_text(name):
            return shown
        if self._marks[name] is None or usual:
            return usual
        # Only where semicolons hint at decimal commas is a point likely to mark thousands.
        mark = "[.,]" if self.table.separator == ";" else ","
        doubtful = self.text(name).str.contains(mark).to_numpy()
        if not doubtful.any():
            return "."
        raise self.fault(
            name,
            int(doubtful.argmax()),
            "may have decimals or thousands. Write it with no thousands mark or with one more "
            'decimal or, for training, set decimal = "." or decimal = ",".',
        )

    @cached_property
    def _proven_marks(self) -> set[Decimal]:
        return {
            mark for marks in self._marks.values() if marks and len(marks) == 1 for mark in marks
        }

    def filled_among_numbers(self, name: str) -> Array:
        return without(self.text(name), parsing.GAPS_AMONG_NUMBERS).notna().to_numpy()

    def numbers(self, name: str, usual: Decimal | None = None) -> Array:
        values = self.table.columns[name]
        if values.dtype.kind in "iuf":
            numbers = values.to_numpy(np.float64, na_value=np.nan)
            strays = np.isinf(numbers)
        else:
            numbers = parsing.to_numbers(self.text(name), self.decimal(name, usual))
            strays = ~np.isfinite(numbers) & values.notna().to_numpy()
            if strays.any():
                strays &= self.filled_among_numbers(name)
        if strays.any():
            more = f" (nor are {strays.sum() - 1:,} more)" if strays.sum() > 1 else ""
            raise self.fault(
                name,
                int(strays.argmax()),
                f"is not a number{more}. Mend it, list it in missing if it marks a gap, "
                "or list the column in categories or drop.",
            )
        if (huge := np.abs(numbers) > _LARGEST).any():
            problem = "is too large. Rescale the column, or list it in missing if it marks a gap."
            raise self.fault(name, int(huge.argmax()), problem)
        return numbers

    def days(self, name: str, like: ColumnEncoding | None = None) -> tuple[Array, str | None]:
        """Days since 1970, and the dates' format. `like` is the column in the training data."""
        if self.table.columns[name].dtype.kind == "M":
            return parsing.to_days(self.table.columns[name], None), None
        usual = like.date_format if like else None
        text = without(self.text(name), parsing.GAPS_AMONG_NUMBERS)
        formats = [*([usual] if usual else []), *parsing.date_formats(text)]
        if self.task.date_format:
            formats = [self.task.date_format]
        try:
            readings = {form: parsing.to_days(text, form) for form in formats}
        except (ValueError, re.error) as error:
            raise InputError(f"date_format: {error}.") from None
        failed = {form: np.isnan(days) & text.notna().to_numpy() for form, days in readings.items()}
        fitting = {form: readings[form] for form in formats if not failed[form].any()}
        if not fitting:
            nearest = min(formats, key=lambda form: failed[form].sum())
            problem = f"is not a date of the form {nearest}. {'Mend it.' if like else _DATE_REMEDY}"
            raise self.fault(name, int(failed[nearest].argmax()), problem, needs_key=not like)
        first, *others = parsing.likely_formats(fitting, usual)
        for other in others:
            if (differing := np.abs(readings[other] - readings[first]) > 0).any():
                remedy = f'Set date_format = "{first}" or "{other}".'
                if like:
                    remedy = "Write the dates as in the training data, or as 2024-01-31."
                row = int(differing.argmax())
                raise self.fault(name, row, f"has two readings. {remedy}", needs_key=not like)
        if not like and parsing.crosses_the_pivot(readings[first], first):
            problem = "may be in either century. Write the years with four digits."
            raise self.fault(name, int(np.nanargmax(readings[first])), problem, needs_key=False)
        return readings[first], first

    def type_of(self, name: str) -> str:
        """Tells whether a column is mostly numbers, dates or words."""
        values = self.table.columns[name]
        if values.dtype.kind == "M":
            return "date"
        if _DATE_NAME.search(_SO_FAR.sub("", name)) and parsing.may_be_dates(self.text(name)):
            return "date"
        if not self.is_text(name) or parsing.are_plain_numbers(parsing.sample_of(values)):
            return "number"
        sample = without(parsing.sample_of(values), parsing.GAPS_AMONG_NUMBERS).dropna()
        if parsing.look_like_dates(sample):
            return "date"
        counts = sample.value_counts()
        numeric = parsing.are_numbers(counts.index.to_series())
        words = counts[~numeric]
        if len(words) > 20 and words.sum() > 0.1 * len(sample):
            with_unit = words.index.str.fullmatch(_NUMBER_WITH_UNIT).mean() > 0.9
            return "number" if with_unit and words.index.str[-1].nunique() < 3 else "category"
        mostly = words.sum() <= len(sample) / 2 or numeric.sum() > max(5, len(words))
        return "number" if len(sample) and mostly else "category"


Files = Sequence[tuple[str, Reader]]
"""Each table with what messages call it, the training table first."""


def from_each(files: Files, read: Callable[[Reader], Array]) -> Array:
    blocks = []
    for place, reader in files:
        with located(place):
            blocks.append(read(reader))
    return np.concatenate(blocks)


def categories_of(text: pd.Series, task: Task) -> tuple[Array, list[str], list[pd.Series]]:
    """Returns each row's category (-1 for a gap), their names, and merged spellings' counts."""
    codes, spellings = pd.factorize(text)
    counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
    keys = [spelling_key(spelling, bool(task.match_case)) for spelling in spellings]
    merged = pd.factorize(np.array(keys, dtype=object))[0]
    # The commonest spelling comes last, and so gives the name.
    rising = np.argsort(counts, kind="stable")
    name_of = dict(zip(merged[rising].tolist(), spellings[rising], strict=True))
    names = [name_of[group] for group in range(len(name_of))]
    variants = [
        pd.Series(counts[merged == group], spellings[merged == group])
        for group in np.flatnonzero(np.bincount(merged) > 1)[:MAX_CATEGORIES]
    ]
    order = in_order(names)
    positions = np.append(np.argsort(order)[merged], -1)
    return positions[codes], [names[index] for index in order], variants


class LeftOut(NamedTuple):
    """Says why a column gives no features."""

    reason: str
    usable: bool = False
    """Whether a key of `[task]` would bring it in, as the reason says."""


SELDOM_REPEATS = LeftOut(
    "it is text that seldom repeats. To learn from its words, list it in text", usable=True
)
ROW_NUMBERS = LeftOut("it numbers the rows. To use it, list it in numbers", usable=True)
Plan = ColumnEncoding | LeftOut


def plan_column(reader: Reader, name: str, chosen: str | None, notes: list[str]) -> Plan:
    """Decides how to encode a column. `chosen` is the suite's type for it."""
    values = reader.table.columns[name]
    present = values.dropna()
    if present.empty:
        return LeftOut("it is empty")
    nameless = name.startswith("Unnamed: ") and reader.is_text(name)
    if chosen is None and nameless and len(present) < _LEAST_FILLED * len(values):
        return LeftOut("it has no name and is nearly empty")
    if present.iloc[0] == present.iloc[-1] and (present == present.iloc[0]).all():
        if chosen in ("number", "date", "text") or len(present) == len(values):
            return LeftOut("it has one value only")
        # A box that is ticked or left empty.
        chosen = "category"
    if chosen is None and ID_NAME.fullmatch(name) and _holds_ids(reader, name):
        if present.is_unique:
            return LeftOut("it is an id")
        return LeftOut(
            "it is an id. If rows that share one are related, name it in split_by_group; "
            "to use it, list it in categories",
            usable=True,
        )
    kind = chosen or reader.type_of(name)
    if kind == "text":
        return ColumnEncoding(name=name, type="text")
    if kind == "date":
        days, form = reader.days(name)
        timed = bool(np.nanmax(days % 1) > 0)
        return ColumnEncoding(name=name, type="date", date_format=form, time_of_day=timed)
    if kind == "number":
        enough = len(reader.table.columns) > 2 and len(present) >= 10
        if chosen is None and enough and parsing.counts_rows(present):
            return ROW_NUMBERS
        return ColumnEncoding(name=name, type="number", decimal=reader.decimal(name))
    return _plan_categories(reader, name, chosen is not None, notes)


def _holds_ids(reader: Reader, name: str) -> bool:
    """Tells ids from measurements, such as a "heat index" or a column that lost its name."""
    if name.lower().endswith("id"):
        return reader.table.columns[name].nunique() > 2
    sample = parsing.sample_of(reader.text(name))
    plain = name.lower().startswith("unnamed") or not re.search("[ _.-].", name)
    whole = not sample.str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any()
    return plain and whole and reader.table.columns[name].is_unique


def _plan_categories(reader: Reader, name: str, chosen: bool, notes: list[str]) -> Plan:
    present = reader.text(name).dropna()
    distinct = present.nunique()
    seldom = distinct > len(present) / 2 and (distinct > 20 or distinct == len(present) > 5)
    if seldom or distinct > 20:
        words = mean_words(present)
        if chosen and seldom and words >= _WORDS_OF_FREE_TEXT:
            raise InputError(
                f'categories: "{name}" is free text: its {len(present):,} cells hold '
                f"{distinct:,} different texts. List it in text instead."
            )
        least = 1.5 if _NAME_OF_TEXT.search(name) else _WORDS_OF_FREE_TEXT
        wordy = words >= (least if seldom or distinct > MAX_CATEGORIES else _WORDS_OF_A_SENTENCE)
        # An export holds the vocabulary, so people's names get there only on request.
        if not chosen and wordy and not _NAME_OF_PEOPLE.fullmatch(name):
            return ColumnEncoding(name=name, type="text")
        if not chosen and seldom:
            return SELDOM_REPEATS
    codes, names, variants = categories_of(reader.text(name), reader.task)
    if variants:
        notes.append(
            f'In "{name}", {distinct:,} spellings are read as {len(names):,} categories. '
            "Set match_case = true if letter case matters."
        )
    kept = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MAX_CATEGORIES])
    if len(kept) < len(names):
        notes.append(
            f'"{name}" has {len(names):,} categories. The {MAX_CATEGORIES} most common get a '
            "feature each, and the rest are read as gaps."
        )
    return ColumnEncoding(name=name, type="category", categories=[names[i] for i in kept])


def features(reader: Reader, name: str, column: ColumnEncoding) -> Array:
    """Returns the features of the table's column `name`, one row for each of its rows."""
    if column.type == "number":
        return reader.numbers(name, column.decimal)[:, np.newaxis]
    if column.type == "text":
        return lengths(reader.text(name))[:, np.newaxis]
    if column.type == "date":
        days = reader.days(name, column)[0]
        cycles = _DAYS_IN_CYCLE[: 3 if column.time_of_day else 2]
        turns = [2 * np.pi * (days % cycle) / cycle for cycle in cycles]
        # Rounded, so that the noise of a wave that stands still is not scaled up into a feature.
        waves = [wave(turn).round(6) for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack([days, *waves])
    codes, spellings = pd.factorize(reader.text(name))
    match_case = bool(reader.task.match_case)
    known = {spelling_key(word, match_case): i for i, word in enumerate(column.categories)}
    positions = [*(known.get(spelling_key(word, match_case), -1) for word in spellings), -1]
    return np.asarray(np.equal.outer(np.array(positions)[codes], range(len(column.categories))))


def with_gaps(table: RawTable, task: Task, as_written: Collection[str] = ()) -> RawTable:
    """Puts NaN for every gap. In the columns `as_written`, words such as "NA" are none."""
    reader = Reader(table, task)
    codes = [code for code in map(as_number, task.missing) if code is not None]
    signs = [gap for gap in parsing.GAPS if not any(map(str.isalpha, gap))]
    columns = {}
    for name, values in table.columns.items():
        numbers = values
        if reader.is_text(name):
            gaps = signs if name in as_written else parsing.GAPS
            values = without(values, (*gaps, *task.missing))
            if codes:
                mark = reader.shown_decimal(name)
                numbers = pd.Series(parsing.to_numbers(values, mark), values.index)
        # One at a time, so that each is compared in the column's own precision.
        for code in codes if numbers.dtype.kind in "iuf" else ():
            values = values.mask((numbers == code).to_numpy(bool, na_value=False))
        columns[name] = values
    return replace(table, columns=columns)
