"""Splitting a table by group or by time, and test rows that such a split would not allow."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from harness.data.dataset import Array, ColumnEncoding
from harness.data.splitting import DateOrder, latest_rows
from harness.data.tables.columns import Reader, categories_of
from harness.errors import InputError
from harness.suite.task import Task

_FEWEST_DATED_ROWS = 10
_SHARE_DATED = 0.9
_SHARE_IN_ORDER = 0.75
TIME_NAME = re.compile(
    r"(?i:(\b|_)(year|quarter|month|week|day|date|time|datetime|timestamp|period|yyyymm)(\b|_))"
)


def split_fields(reader: Reader, task: Task, notes: list[str]) -> dict[str, Array]:
    """Returns what a split by group or by time adds to the Dataset."""
    if task.split_by_group is not None:
        name = reader.table.find(task.split_by_group)
        groups = categories_of(reader.text(name), task)[0]
        _require_values(reader, name, groups, groups < 0)
        notes.append(f'Rows with the same "{name}" stay on one side of each split.')
        return {"groups": groups.astype(np.int32)}
    if task.split_by_time is not None:
        name = reader.table.find(task.split_by_time)
        times = times_of(reader, name)[0]
        _require_values(reader, name, times, np.isnan(times))
        notes.append(f'The latest rows by "{name}" validate, for every seed.')
        return {"validation_rows": latest_rows(times, task.validation)}
    return {}


def date_order(reader: Reader, names: Iterable[str]) -> DateOrder | None:
    """Returns the one of these columns of times that the rows follow most closely, if any."""
    found = []
    for name in names:
        # A dropped column need not be readable.
        with suppress(InputError):
            days = pd.Series(times_of(reader, name)[0])
            known = days.dropna().to_numpy()
            if len(known) >= max(_FEWEST_DATED_ROWS, _SHARE_DATED * len(days)):
                order = DateOrder(name, days.ffill().bfill().to_numpy(), days.hasnans)
                found.append((_orderliness(known, reader.task.validation), order))
    share, best = max(found, key=lambda pair: pair[0], default=(0, None))
    return best if share >= _SHARE_IN_ORDER else None


def _orderliness(days: Array, validation: float) -> float:
    """Returns the share of changes of date that go the same way, or 0 if that shows nothing.

    Stacked series jump back once each, which is not counted where it is from end to end.
    Interleaved ones only repeat their dates.
    """
    steps = np.diff(days)
    rising, falling = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    # Among n shuffled dates, the difference of the two counts has a variance of (n + 1) / 3.
    by_chance = abs(rising - falling) < 4 * math.sqrt((rising + falling + 2) / 3)
    if rising + falling < 2 or (by_chance and rising and falling):
        return 0
    if len(latest_rows(days, validation)) > (1 + validation) / 2 * len(days):
        return 0
    restarts = int(np.sum(steps == (-1 if rising > falling else 1) * np.ptp(days)))
    return max(rising, falling) / (rising + falling - restarts)


def doubts_of_numeric_times(reader: Reader, targets: Collection[str]) -> Iterator[str]:
    """Names a number that may be the time. It may be part of one, so no split is made by it."""
    names = [n for n in reader.table.columns if n not in targets and TIME_NAME.search(n)]
    if order := date_order(reader, (name for name in names if reader.type_of(name) == "number")):
        yield (
            f'The rows are in the order of "{order.column}", and are drawn at random. That '
            "flatters the scores if the model is to predict later rows. If it is, set "
            'split_by_time to a column that holds the whole time; if not, set split = "random".'
        )


def related_test_rows(train: Reader, test: Reader, task: Task) -> Iterator[str]:
    total = len(test.table.lines)
    if task.split_by_group is not None:
        name = train.table.find(task.split_by_group)
        groups = categories_of(pd.concat([test.text(name), train.text(name)]), task)[0]
        if count := np.isin(groups[:total], groups[total:]).sum():
            yield (
                f'{count:,} of the {total:,} test rows share their "{name}" with training or '
                "validation rows, which flatters the test scores."
            )
    if task.split_by_time is not None:
        name = train.table.find(task.split_by_time)
        times, column = times_of(train, name)
        end = np.delete(times, latest_rows(times, task.validation)).max()
        if count := np.sum(times_of(test, name, column)[0] <= end):
            yield (
                f'{count:,} of the {total:,} test rows are no later by "{name}" than the last '
                "training row, which flatters the test scores."
            )


def times_of(
    reader: Reader, name: str, like: ColumnEncoding | None = None
) -> tuple[Array, ColumnEncoding]:
    """Returns each row's time, and how it was read, so that others can be read `like` it."""
    if like:
        dated = like.type == "date"
    else:
        dated = (
            name in map(reader.table.find, reader.task.dates) or reader.type_of(name) != "number"
        )
    if dated:
        days, form = reader.days(name, like)
        return days, ColumnEncoding(name=name, type="date", date_format=form)
    decimal = reader.decimal(name, like.decimal if like else None)
    return reader.numbers(name, decimal), ColumnEncoding(name=name, type="number", decimal=decimal)


def require_filled(reader: Reader, name: str, gaps: Array) -> None:
    if gaps.any():
        raise InputError(
            f'{reader.table.place(int(gaps.argmax()))}: "{name}" is empty, and the split needs '
            "it in every row. Fill it, or remove the row."
        )


def _require_values(reader: Reader, name: str, values: Array, gaps: Array) -> None:
    require_filled(reader, name, gaps)
    if len(np.unique(values)) < 2:
        raise InputError(f'"{name}" has one value only, so the rows cannot be split by it.')
