"""Which rows train and which validate, and the inputs' scaling, fitted on those that train.

Every worker imports this and few call it, so scikit-learn is imported late.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.data.dataset import Array, Dataset, KeyNeededError, Scaling, Split
from harness.data.sliding import SlidingWindows
from harness.data.target_tasks import tasks_of
from harness.data.targets import Classes
from harness.data.windows import Windows, find_windows
from harness.errors import InputError
from harness.suite.task import Task


def make_split(task: Task, dataset: Dataset, seed: int) -> Split:
    train, validation = _divide(task, dataset, seed)
    scalings, weights = {}, {}
    for name, own in tasks_of(task, dataset.targets).items():
        if (scaling := dataset.targets[name].fit_scaling(own, train)) is not None:
            scalings[name] = scaling
        if (weight := dataset.targets[name].fit_weights(own, train)) is not None:
            weights[name] = weight
    inputs = _fit_inputs(task, dataset, train)
    words = tuple(text.fit(train) for text in dataset.texts)
    return Split(seed, train, validation, dataset.test_rows, inputs, scalings, weights, words)


def latest_rows(times: Array, share: float) -> Array:
    """Returns about `share` of the rows, all of them later than every other."""
    moments, counts = np.unique(times, return_counts=True)
    later = len(times) - np.cumsum(counts)[:-1]
    last_of_training = moments[np.argmin(np.abs(later - share * len(times)))]
    return np.flatnonzero(times > last_of_training).astype(np.int32)


def is_drawn(task: Task, dataset: Dataset) -> bool:
    """Returns whether each seed has validation rows of its own."""
    return dataset.validation_rows is None and task.split != "tail"


def free_rows(dataset: Dataset) -> Array:
    """Returns the rows that may train."""
    free = np.ones(len(dataset), dtype=bool)
    for held_out in (dataset.validation_rows, dataset.test_rows, dataset.unused_rows):
        if held_out is not None:
            free[held_out] = False
    return np.flatnonzero(free).astype(np.int32)


def _divide(task: Task, dataset: Dataset, seed: int) -> tuple[Array, Array]:
    rows = free_rows(dataset)
    if dataset.validation_rows is not None:
        return rows, dataset.validation_rows
    # The same rounding as Keras's validation_split.
    train_count = math.floor(len(rows) * (1 - task.validation))
    if not 0 < train_count < len(rows):
        raise _too_few(task, len(rows))
    if task.split == "tail":
        return rows[:train_count], rows[train_count:]
    strata = _strata(dataset, rows)
    classes = np.zeros(len(rows), np.int32) if strata is None else strata
    counts = np.unique(classes, return_counts=True)[1]
    groups = dataset.copies if dataset.groups is None else dataset.groups
    fewest = min(train_count, len(rows) - train_count)
    if groups is None and counts.min() > 1 and len(counts) <= fewest:
        from sklearn.model_selection import train_test_split

        train, validation = train_test_split(
            rows, train_size=train_count, stratify=strata, random_state=seed
        )
        return np.sort(train), np.sort(validation)
    chosen = _draw_groups(rows if groups is None else groups[rows], classes, task.validation, seed)
    if chosen.all() or not chosen.any():
        raise _too_few(task, len(rows))
    return rows[~chosen], rows[chosen]


def _strata(dataset: Dataset, rows: Array) -> Array | None:
    """Returns the strata of the target with the rarest class, which a draw could miss."""
    found = (target.strata(rows) for target in dataset.targets.values())
    return min(
        (strata for strata in found if strata is not None),
        key=lambda strata: np.unique(strata, return_counts=True)[1].min(),
        default=None,
    )


def _draw_groups(groups: Array, classes: Array, share: float, seed: int) -> Array:
    """Returns which rows validate: those of `share` of the groups, spread over the classes.

    scikit-learn's stratified splitters refuse a class of one row, and take minutes on a million
    groups.
    """
    generator = np.random.default_rng(seed)
    group_of_row = np.unique(groups, return_inverse=True)[1]
    # A group counts toward its rarest class, so that rare classes reach both sides.
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(group_of_row.max() + 1, len(rarity))
    np.minimum.at(strata, group_of_row, rarity[classes])
    # A class that has one group only must be learnt before it can be tested.
    candidates = np.flatnonzero(np.bincount(strata)[strata] > 1)
    if not len(candidates):
        return np.zeros(len(groups), bool)
    shuffled = generator.permutation(candidates)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    count = int(np.clip(round(share * len(ordered)), 1, len(ordered) - 1))
    picks = ((np.arange(count) + generator.random()) * len(ordered) / count).astype(int)
    return np.isin(group_of_row, ordered[picks])


def _too_few(task: Task, rows: int) -> InputError:
    return InputError(
        f"task.validation: {task.validation} of {rows} rows leaves too few rows on one side. "
        "Move it toward 0.5, or bring more rows or groups for each class."
    )


_VALUES_AT_ONCE = 2_000_000


def _fit_inputs(task: Task, dataset: Dataset, train: Array) -> tuple[Scaling, ...]:
    scale = task.scale or dataset.default_scale
    if dataset.indicators is not None:
        table: Any = dataset.inputs[0]
        if isinstance(table, SlidingWindows):
            table, train = table.table, table.rows_in(train)
        return (_fit_table(table, dataset.indicators, train, scale),)
    alone = len(dataset.inputs) == 1
    scalings = []
    # Among several inputs, whole numbers are ids for an embedding, and only images are pixels.
    for values in dataset.inputs:
        if scale == "standard" and (alone or values.dtype.kind == "f"):
            scaler = _fit_scaler(values, train)
            scalings.append(_like(values, offset=scaler.mean_, scale=scaler.scale_))
        elif scale == "pixels" and (alone or values.ndim > 2):
            scalings.append(Scaling(scale=np.array(255, np.float32)))
        else:
            scalings.append(Scaling())
    return tuple(scalings)


def _fit_table(values: Array, indicators: Array, train: Array, scale: str) -> Scaling:
    """Fits a table's scaling, in which gaps take the mean and indicators stay 0 or 1.

    The features are the same for every seed, so one that never varies in this seed's training
    rows, such as a category that they lack, is divided by infinity: the model cannot have
    learnt what it means.
    """
    from sklearn.preprocessing import StandardScaler

    # A few columns at a time, since partial_fit never recovers from a block that is all gaps.
    step = max(8, _VALUES_AT_ONCE // len(train))
    with np.errstate(invalid="ignore", divide="ignore"):
        scalers = [
            StandardScaler().fit(values[:, start : start + step][train])
            for start in range(0, values.shape[1], step)
        ]
    mean, deviation, variance = np.hstack([[s.mean_, s.scale_, s.var_] for s in scalers])
    mean = np.nan_to_num(mean)
    # The scaler gives a constant feature a deviation of 1.
    constant = ~np.isclose(deviation**2, variance)
    standardised = ~indicators if scale == "standard" else np.zeros_like(indicators)
    divisor = np.where(standardised, deviation, 255.0 if scale == "pixels" else 1.0)
    divisor[constant & (standardised | (mean == 0))] = np.inf
    return _like(values, offset=np.where(standardised, mean, 0), scale=divisor, fill=mean)


def _like(values: Array, **vectors: Array) -> Scaling:
    """Returns a scaling in the values' precision, so that it does not double their size."""
    dtype = np.result_type(values, np.float32)
    return Scaling(**{name: vector.astype(dtype) for name, vector in vectors.items()})


def _fit_scaler(values: Array, train: Array) -> Any:
    """Returns the mean and deviation of each feature on the last axis."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    rows_at_once = max(1, _VALUES_AT_ONCE // values[0].size)
    for start in range(0, len(train), rows_at_once):
        block = values[train[start : start + rows_at_once]]
        scaler.partial_fit(block.reshape(-1, values.shape[-1]))
    return scaler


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
    may_draw = is_open and not windows and task.split in (None, "random")
    if dates and may_draw and _parts_the_classes(dataset, latest_rows(dates.days, task.validation)):
        return dataset.doubting(
            f'The rows are in the order of "{dates.column}", but the latest are all one class, or '
            "mostly of classes that the earlier ones lack. So the validation rows are drawn at "
            "random, which flatters the scores if the model is to predict later rows."
        )
    if task.split == "random" and is_open and (dates or windows):
        what = f'in the order of "{dates.column}"' if dates else "overlapping windows"
        return dataset.doubting(
            f'The rows are {what}, and split = "random" validates on rows that lie between '
            "training rows. That flatters the scores if the model is to predict later rows. "
            "Remove split to validate on the latest."
        )
    if task.split in ("random", "tail"):
        return dataset
    if is_open and dates:
        dataset = _by_dates(task, dataset, dates)
    elif is_open and windows:
        dataset = _by_series(task, dataset, windows)
    elif task.split == "time":
        raise KeyNeededError(
            'split = "time" needs rows in date order or overlapping windows, and these are '
            'neither. Set split = "tail" to validate on the last rows, or remove split.'
        )
    if windows is None:
        return dataset
    if dataset.validation_rows is not None and (is_open or task.split_by_time is not None):
        dataset = _without_overlap(dataset, windows, dataset.validation_rows)
    return dataset.doubting(*_doubts_of_given_parts(dataset, windows))


def _parts_the_classes(dataset: Dataset, latest: Array) -> bool:
    for target in dataset.targets.values():
        if isinstance(target, Classes):
            classes = target.values[free_rows(dataset)]
            unlearnt = ~np.isin(classes[latest], np.delete(classes, latest))
            if np.ptp(classes[latest]) == 0 or unlearnt.mean() > 0.5:
                return True
    return False


def _by_dates(task: Task, dataset: Dataset, dates: DateOrder) -> Dataset:
    note = f'The rows are in the order of "{dates.column}", so the latest validate, for every seed.'
    return replace(
        dataset,
        validation_rows=latest_rows(dates.days, task.validation),
        split_keys={"split": "time"} if dates.has_gaps else {"split_by_time": dates.column},
        notes=(*dataset.notes, f"{note} {_OVERRIDE}"),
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
        raise KeyNeededError(
            "the rows are overlapping windows, and too few for training and validation rows that "
            'share no values. Bring a longer series, or set split = "tail" to let them share some.'
        )
    if not len(unused):
        return dataset
    note = f"Rows that are not used, since they share values with validation rows: {len(unused):,}."
    return replace(dataset, unused_rows=unused, notes=(*dataset.notes, note))


def _doubts_of_given_parts(dataset: Dataset, windows: Windows) -> Iterator[str]:
    train = free_rows(dataset)
    for part, rows in dataset.fixed_parts.items():
        # A few overlap wherever windows were cut in two, and those flatter little.
        if (count := windows.overlap(rows, train).sum()) > len(rows) / 2:
            yield (
                f"{count:,} of the {len(rows):,} {part} rows are windows that overlap training "
                f"rows, which flatters the {part} scores. Split the series first, and then make "
                "the windows of each part."
            )
