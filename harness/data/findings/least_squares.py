"""What theory says of a linear model on a regression task."""

import numpy as np

from harness.data.dataset import Array, Dataset, Split
from harness.data.target_tasks import tasks_of
from harness.data.targets import Quantities
from harness.errors import InputError
from harness.suite.target_names import figure_prefixes, without_prefix
from harness.suite.task import Task

_DEGREES = {"val_mse": 2, "val_mean_squared_error": 2, "val_mae": 1, "val_mean_absolute_error": 1}


def flat_features(dataset: Dataset, split: Split, rows: Array) -> Array:
    """Returns the rows as a linear model sees them."""
    flat = [values.reshape(len(rows), -1) for values in split.inputs(dataset, rows)]
    return np.hstack(flat, dtype=np.float64)


def least_squares_error(task: Task, dataset: Dataset, split: Split, metric: str) -> float:
    """Returns the validation error of the exact least-squares fit to the training rows."""
    target, degree = None, None
    for name, prefix in figure_prefixes(dataset.targets).items():
        own, its = without_prefix(metric, prefix), tasks_of(task, dataset.targets)[name]
        if found := its.loss_degree if own == "val_loss" else _DEGREES.get(own or ""):
            target, degree = dataset.targets[name], found
    if not isinstance(target, Quantities) or degree is None:
        raise InputError("criterion.relative_to: needs a regression's validation MSE or MAE.")
    if dataset.texts:
        raise InputError(
            "criterion.relative_to: least squares fits free text's many features exactly, and so "
            "is no yardstick. Remove it, and give the bound in the target's units."
        )
    # Late, since a custom task needs none of scikit-learn.
    from sklearn.linear_model import LinearRegression

    fitted = LinearRegression().fit(
        flat_features(dataset, split, split.train), target.values[split.train]
    )
    predicted = fitted.predict(flat_features(dataset, split, split.validation))
    return float(np.mean(np.abs(predicted - target.values[split.validation]) ** degree))


def stable_rate_bound(dataset: Dataset, split: Split) -> float:
    """Returns 1 / λmax(XᵀX / n), with a column of ones: above it, descent on MSE diverges."""
    features = flat_features(dataset, split, split.train)
    design = np.column_stack([features, np.ones(len(features))])
    return float(1 / np.linalg.eigvalsh(design.T @ design / len(design))[-1])
