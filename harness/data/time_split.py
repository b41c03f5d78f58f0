"""Splitting by time where the rows are in date order, or are overlapping windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from harness.data.dataset import Array, Dataset
from harness.data.splitting import free_rows, latest_rows
from harness.data.windows import Windows, find_windows
from harness.errors import InputError
from harness.suite.task import Task

_FEWEST_SERIES_TO_DRAW = 5
_OVERRIDE = 'To draw the rows at random, set split = "random" instead.'


@dataclass(frozen=True)
class DateOrder:
    """A column of dates by which a table's training rows are ordered."""

    column: str
    days: Array
    """A row with no date has that of the row above."""
    has_gaps: bool


def with_time_split(task: Task, dataset: Dataset, dates: DateOrder | None) -> Dataset:
    """Chooses the validation rows where the suite left that open, and else says what leaks."""
    windows = None if dataset.encoding["source"] == "images" else find_windows(dataset)
    is_open = dataset.validation_rows is None and dataset.groups is None
    if task.split in ("random", "tail"):
        doubts = _doubts_of_chosen_split(task, dates, windows) if is_open else ()
        return replace(dataset, doubts=(*dataset.doubts, *doubts))
    if is_open and dates:
        dataset = _by_dates(task, dataset, dates)
    elif is_open and windows:
        dataset = _by_series(task, dataset, windows)
    elif task.split == "time":
        raise InputError(
            'split = "time" needs rows in date order or overlapping windows, and these are '
            'neither. Set split = "tail" to validate on the last rows, or remove split.'
        )
    if windows is None:
        return dataset
    if dataset.validation_rows is not None and (is_open or task.split_by_time is not None):
        dataset = _without_overlap(dataset, windows, dataset.validation_rows)
    return replace(dataset, doubts=(*dataset.doubts, *_doubts_of_given_parts(dataset, windows)))


def _by_dates(task: Task, dataset: Dataset, dates: DateOrder) -> Dataset:
    note = (
        f'The rows are in the order of "{dates.column}", so the latest validate, for every seed. '
        + _OVERRIDE
    )
    return replace(
        dataset,
        validation_rows=latest_rows(dates.days, task.validation),
        split_keys={"split": "time"} if dates.has_gaps else {"split_by_time": dates.column},
        notes=(*dataset.notes, note),
    )


def _by_series(task: Task, dataset: Dataset, windows: Windows) -> Dataset:
    rows = free_rows(dataset)
    rows = rows[np.argsort(windows.starts[rows], kind="stable")]
    _, series, sizes = np.unique(windows.series[rows], return_inverse=True, return_counts=True)
    from_end = np.cumsum(sizes)[series] - np.arange(len(rows))
    latest = from_end <= np.round(task.validation * sizes)[series]
    wasteful = latest.sum() < task.validation * len(rows) / 2 or (
        windows.overlap(rows[~latest], rows[latest]).mean() > 0.5
    )
    if wasteful and len(sizes) >= _FEWEST_SERIES_TO_DRAW:
        dataset = replace(dataset, groups=windows.series)
        note = (
            f"The rows are overlapping windows of {len(sizes):,} short series, so each series "
            "stays on one side of each split."
        )
    else:
        dataset = replace(dataset, validation_rows=np.sort(rows[latest]))
        each = f" of each of the {len(sizes):,} series" * (len(sizes) > 1)
        note = f"The rows are overlapping windows, so the latest{each} validate, for every seed."
    notes = (*dataset.notes, f"{note} {_OVERRIDE}")
    return replace(dataset, split_keys={"split": "time"}, notes=notes)


def _without_overlap(dataset: Dataset, windows: Windows, validation: Array) -> Dataset:
    rows = free_rows(dataset)
    unused = rows[windows.overlap(rows, validation)]
    if len(unused) == len(rows) or not len(validation):
        raise InputError(
            "the rows are overlapping windows, and too few for training and validation rows that "
            'share no values. Bring a longer series, or set split = "tail" to let them share some.'
        )
    if not len(unused):
        return dataset
    note = f"Rows that are not used, since they share values with validation rows: {len(unused):,}."
    return replace(dataset, unused_rows=unused, notes=(*dataset.notes, note))


def _doubts_of_chosen_split(
    task: Task, dates: DateOrder | None, windows: Windows | None
) -> Iterator[str]:
    if task.split == "random" and (dates or windows):
        what = f'in the order of "{dates.column}"' if dates else "overlapping windows"
        yield (
            f'The rows are {what}, and split = "random" validates on rows that lie between '
            "training rows. That flatters the scores if the model is to predict later rows. "
            "Remove split to validate on the latest."
        )


def _doubts_of_given_parts(dataset: Dataset, windows: Windows) -> Iterator[str]:
    train = free_rows(dataset)
    for part, rows in (("validation", dataset.validation_rows), ("test", dataset.test_rows)):
        # A few overlap wherever windows were cut in two, and those flatter little.
        if rows is not None and (count := windows.overlap(rows, train).sum()) > len(rows) / 2:
            yield (
                f"{count:,} of the {len(rows):,} {part} rows are windows that overlap training "
                f"rows, which flatters the {part} scores. Split the series first, and then make "
                "the windows of each part."
            )
