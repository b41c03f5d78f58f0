"""Fitting the preprocessing, on training rows alone."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from harness.data.dataset import Array, Dataset, Scaling
from harness.errors import InputError
from harness.suite.task import Task

_VALUES_AT_ONCE = 2_000_000


def scale_of(task: Task, dataset: Dataset) -> str:
    """The scaling in force: the suite's, or the default for the data's form."""
    return task.scale or {"table": "standard", "images": "pixels"}.get(dataset.form, "none")


def fit_inputs(task: Task, dataset: Dataset, train: Array) -> tuple[Scaling, ...]:
    scale = scale_of(task, dataset)
    if scale == "standard":
        return tuple(_standardise(values, train) for values in dataset.inputs)
    scaling = Scaling(scale=np.array(255, np.float32)) if scale == "pixels" else Scaling()
    return (scaling,) * len(dataset.inputs)


def fit_target(task: Task, dataset: Dataset, train: Array) -> Scaling | None:
    possible = dataset.kind == "regression" and task.loss_degree is not None
    if task.scale_target and not possible:
        raise InputError("task.scale_target: needs a regression with mse or mae as its loss.")
    wanted = task.scale != "none" if task.scale_target is None else task.scale_target
    if not (possible and wanted):
        return None
    scaler = StandardScaler().fit(dataset.target[train].reshape(len(train), -1))
    # One scale for all outputs keeps their weights in the loss as they were.
    return Scaling(offset=scaler.mean_, scale=np.sqrt(np.mean(scaler.scale_**2)))


def _standardise(values: Array, train: Array) -> Scaling:
    """To mean 0 and deviation 1, for each feature on the last axis."""
    scaler = StandardScaler()
    rows_at_once = max(1, _VALUES_AT_ONCE // values[0].size)
    for start in range(0, len(train), rows_at_once):
        scaler.partial_fit(
            values[train[start : start + rows_at_once]].reshape(-1, values.shape[-1])
        )
    return Scaling(offset=scaler.mean_, scale=scaler.scale_)
