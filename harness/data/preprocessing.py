"""Fitting the inputs' scaling, on training rows alone."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from harness.data.dataset import Array, Dataset, Scaling
from harness.suite.task import Task

_VALUES_AT_ONCE = 2_000_000


def scale_of(task: Task, dataset: Dataset) -> str:
    """Returns the scaling in force: the suite's, or the default for the data's form."""
    form = "images" if dataset.pixel_table else dataset.form
    return task.scale or {"table": "standard", "images": "pixels"}.get(form, "none")


def fit_inputs(task: Task, dataset: Dataset, train: Array) -> tuple[Scaling, ...]:
    scale = scale_of(task, dataset)
    if dataset.indicators is not None:
        return (_fit_table(dataset.inputs[0], dataset.indicators, train, scale),)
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


def _fit_scaler(values: Array, train: Array) -> StandardScaler:
    """Returns the mean and deviation of each feature on the last axis."""
    scaler = StandardScaler()
    rows_at_once = max(1, _VALUES_AT_ONCE // values[0].size)
    for start in range(0, len(train), rows_at_once):
        block = values[train[start : start + rows_at_once]]
        scaler.partial_fit(block.reshape(-1, values.shape[-1]))
    return scaler
