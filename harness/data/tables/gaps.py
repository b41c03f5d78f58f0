"""Which cells of a table are gaps, and which rows have no target."""

from dataclasses import replace

import pandas as pd

from harness.data.dataset import KeyNeededError
from harness.data.labels import as_number, listed
from harness.data.tables.columns import Reader
from harness.data.tables.files import RawTable
from harness.data.tables.values import GAPS, to_numbers, without
from harness.errors import InputError
from harness.suite.task import Task

_SHARE_OF_A_CLASS = 0.1


def with_gaps(table: RawTable, task: Task, as_written: str | None = None) -> RawTable:
    """Puts NaN for every gap. In the column `as_written`, words such as "NA" are none."""
    reader = Reader(table, task)
    codes = [code for code in map(as_number, task.missing) if code is not None]
    signs = [gap for gap in GAPS if not any(map(str.isalpha, gap))]
    columns = {}
    for name, values in table.columns.items():
        numbers = values
        if reader.is_text(name):
            gaps = signs if name == as_written else GAPS
            values = without(values, (*gaps, *task.missing))
            if codes:
                mark = reader.shown_decimal(name)
                numbers = pd.Series(to_numbers(values, mark), values.index)
        # One at a time, so that each is compared in the column's own precision.
        for code in codes if numbers.dtype.kind in "iuf" else ():
            values = values.mask((numbers == code).to_numpy(bool, na_value=False))
        columns[name] = values
    return replace(table, columns=columns)


def rows_with_targets(table: RawTable, name: str, task: Task, notes: list[str]) -> RawTable:
    """Returns the table with its gaps marked, less the rows where the column `name` has one."""
    chosen = name in map(table.find, task.categories)
    reader = Reader(with_gaps(table, task, name if chosen else None), task)
    known = reader.table.columns[name].notna().to_numpy()
    written = Reader(table, task).text(name)
    if chosen:
        words = written[known & without(written, GAPS).isna()].unique()
        notes += [
            f'"{word}" is read as a class, since the target is listed in categories. '
            "List the word in missing if it marks a gap."
            for word in words
        ]
    if known.any() and reader.is_text(name):
        if reader.type_of(name) == "number":
            known = known & reader.filled_among_numbers(name)
        else:
            _refuse_a_lost_class(without(written[~known], task.missing), len(known), name)
    if not known.any():
        raise InputError(f'the target "{name}" is empty in every row.')
    if known.all():
        return reader.table
    spelt = listed(list(written[~known].dropna().unique()), 3)
    notes.append(
        f"Left out {(~known).sum():,} of {len(known):,} rows, which have no target "
        f"(the first is {table.place(int(known.argmin()))})."
        + (f" Read as a gap there: {spelt}." if spelt else "")
    )
    return reader.table.rows(known)


def _refuse_a_lost_class(gaps: pd.Series, rows: int, name: str) -> None:
    """Refuses a common "NA" among words, which may well be North America."""
    for word, count in gaps.value_counts().items():
        if str(word).isalpha() and count > max(2, _SHARE_OF_A_CLASS * rows):
            raise KeyNeededError(
                f'the target "{name}" is "{word}" in {count:,} of {rows:,} rows. If that is a '
                "class, list the column in categories; if a gap, list the word in missing."
            )
