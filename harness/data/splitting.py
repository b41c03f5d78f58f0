"""Which rows train and which validate, for a seed."""

import math

import numpy as np
from sklearn.model_selection import train_test_split

from harness.data.dataset import Array, Dataset, Split
from harness.data.preprocessing import fit_class_weights, fit_inputs, fit_target
from harness.errors import InputError
from harness.suite.task import Task


def make_split(task: Task, dataset: Dataset, seed: int) -> Split:
    train, validation = _divide(task, dataset, seed)
    return Split(
        seed,
        train,
        validation,
        dataset.test_rows,
        fit_inputs(task, dataset, train),
        fit_target(task, dataset, train),
        fit_class_weights(task, dataset, train),
    )


def latest_rows(times: Array, share: float) -> Array:
    """About `share` of the rows, all of them later than every other."""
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
    classes = dataset.target[rows] if dataset.classes else np.zeros(len(rows), np.int32)
    counts = np.bincount(classes)
    groups = dataset.copies if dataset.groups is None else dataset.groups
    present = counts[counts > 0]
    if (
        groups is None
        and present.min() > 1
        and len(present) <= min(train_count, len(rows) - train_count)
    ):
        train, validation = train_test_split(
            rows,
            train_size=train_count,
            stratify=classes if dataset.classes else None,
            random_state=seed,
        )
        return np.sort(train), np.sort(validation)
    chosen = _draw_groups(rows if groups is None else groups[rows], classes, task.validation, seed)
    if chosen.all() or not chosen.any():
        raise _too_few(task, len(rows))
    return rows[~chosen], rows[chosen]


def _draw_groups(groups: Array, classes: Array, share: float, seed: int) -> Array:
    """Which rows validate: those of `share` of the groups, spread evenly over the classes.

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
