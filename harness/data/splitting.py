"""Which rows train and which validate, for a seed."""

import math

import numpy as np
from sklearn.model_selection import train_test_split

from harness.data.dataset import Array, Dataset, Split
from harness.data.preprocessing import fit_inputs, fit_target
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
    )


def _divide(task: Task, dataset: Dataset, seed: int) -> tuple[Array, Array]:
    free = np.ones(len(dataset), dtype=bool)
    for held_out in (dataset.validation_rows, dataset.test_rows):
        if held_out is not None:
            free[held_out] = False
    rows = np.flatnonzero(free).astype(np.int32)
    if dataset.validation_rows is not None:
        return rows, dataset.validation_rows
    # The same rounding as Keras's validation_split.
    train_count = math.floor(len(rows) * (1 - task.validation))
    if min(train_count, len(rows) - train_count) < max(1, len(dataset.classes)):
        raise InputError(
            f"task.validation: {task.validation} of {len(rows)} rows leaves too few rows "
            "on one side. Move it toward 0.5."
        )
    if task.split == "tail":
        return rows[:train_count], rows[train_count:]
    classes = dataset.target[rows] if dataset.classes else None
    train, validation = train_test_split(
        rows, train_size=train_count, stratify=classes, random_state=seed
    )
    return np.sort(train), np.sort(validation)
