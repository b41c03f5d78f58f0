"""How far this process's Keras is from each formula, on fixed inputs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, losses

from harness.results.records import Conformance
from harness.testing import formulas
from harness.testing.computing import gradient_of, one_place, path_error, path_of, slopes, value_of
from harness.testing.examples import Batch, Descent, Kind, labels_of

TOLERANCE = 1e-4
# One shape throughout: JAX compiles each operation again for each.
_ROWS, _OUTPUTS = 8, 3

LOSSES: dict[str, tuple[Any, Callable[..., float], Kind]] = {
    "MSE": (losses.MeanSquaredError, formulas.mse, "regression"),
    "MAE": (losses.MeanAbsoluteError, formulas.mae, "regression"),
    "binary cross-entropy": (losses.BinaryCrossentropy, formulas.binary_crossentropy, "binary"),
    "categorical cross-entropy": (
        losses.CategoricalCrossentropy,
        formulas.categorical_crossentropy,
        "categorical",
    ),
    "sparse cross-entropy": (
        losses.SparseCategoricalCrossentropy,
        formulas.sparse_categorical_crossentropy,
        "sparse",
    ),
}
ACCURACIES: dict[Kind, Any] = {
    "binary": keras.metrics.BinaryAccuracy,
    "categorical": keras.metrics.CategoricalAccuracy,
    "sparse": keras.metrics.SparseCategoricalAccuracy,
}
OPTIMIZERS: dict[str, tuple[Any, Callable[..., Any], dict[str, Any]]] = {
    "SGD": (keras.optimizers.SGD, formulas.sgd, {}),
    "SGD, momentum": (keras.optimizers.SGD, formulas.sgd, {"momentum": 0.9}),
    "SGD, Nesterov": (keras.optimizers.SGD, formulas.sgd, {"momentum": 0.9, "nesterov": True}),
    "RMSprop": (keras.optimizers.RMSprop, formulas.rmsprop, {}),
    "Adam": (keras.optimizers.Adam, formulas.adam, {}),
    "Adagrad": (keras.optimizers.Adagrad, formulas.adagrad, {}),
}


def measure() -> list[Conformance]:
    return [
        Conformance(formula=name, error=float(f"{np.max(errors):.2g}"), tolerance=TOLERANCE)
        for name, errors in _errors()
    ]


def _errors() -> Iterator[tuple[str, list[float]]]:
    for name, (make, formula, kind) in LOSSES.items():
        if kind == "regression":
            yield name, _of_loss(make(), formula, kind, False)
            continue
        for suffix, logits in (("", False), (", from logits", True)):
            reference = partial(formula, from_logits=logits)
            yield name + suffix, _of_loss(make(from_logits=logits), reference, kind, logits)
    yield "accuracy", [_of_accuracy(make(), kind) for kind, make in ACCURACIES.items()]
    # The scales show where epsilon stands.
    gradients = np.random.default_rng(0).normal(size=(10, 4)) * [10, 1, 1e-4, 1e-7]
    descent = Descent(np.zeros(4), gradients)
    for name, (make, rule, settings) in OPTIMIZERS.items():
        expected = rule(descent.weights, gradients, **settings)
        yield name, [path_error(path_of(make(**settings), descent), expected, descent)]
    yield "parameter counts", [_of_parameters()]


def _gap(found: Any, expected: Any) -> float:
    return float(np.max(np.abs(found - expected)) / np.max(np.abs(expected)))


def _batch(kind: Kind, from_logits: bool, spread: float = 1) -> Batch:
    """Returns fixed rows. With a huge `spread`, their probabilities are exactly 0 and 1."""
    generator = np.random.default_rng(0)
    true, scores = generator.normal(size=(2, _ROWS, _OUTPUTS))
    predicted = spread * scores
    if kind == "binary":
        true = 1.0 * (true > 0)
        predicted = predicted if from_logits else formulas.sigmoid(predicted)
    elif kind != "regression":
        true = labels_of(kind, true.argmax(axis=1), _OUTPUTS)
        predicted = predicted if from_logits else formulas.softmax(predicted)
    return Batch(true, predicted, generator.uniform(0, 3, _ROWS))


def _expected(formula: Callable[..., float], batch: Batch) -> float:
    return formula(batch.y_true, batch.y_pred, batch.sample_weight)


def _of_loss(
    loss: Any, formula: Callable[..., float], kind: Kind, from_logits: bool
) -> list[float]:
    weighted, expected = _batch(kind, from_logits), partial(_expected, formula)
    cases = weighted, replace(weighted, sample_weight=None), _batch(kind, from_logits, 1e4)
    directions = (one_place(weighted.y_pred, place) for place in np.ndindex(weighted.y_pred.shape))
    differences = np.array([np.mean(slopes(expected, weighted, each, 1e-6)) for each in directions])
    return [
        *(_gap(value_of(loss, batch), expected(batch)) for batch in cases),
        _gap(gradient_of(loss, weighted).ravel(), differences),
    ]


def _of_accuracy(metric: Any, kind: Kind) -> float:
    batch = _batch(kind, False)
    if kind == "binary":
        batch = replace(batch, y_true=batch.y_true[:, :1], y_pred=batch.y_pred[:, :1])
    return abs(value_of(metric, batch) - _expected(formulas.accuracy, batch))


def _of_parameters() -> float:
    model = keras.Sequential(
        [
            keras.Input((6, 6, 2)),
            layers.Conv2D(4, (3, 2), kernel_initializer="zeros"),
            layers.Flatten(),
            layers.Dense(7, kernel_initializer="zeros"),
            layers.Dense(3, kernel_initializer="zeros"),
        ]
    )
    convolution = formulas.convolution_parameters(2, 4, (3, 2))
    return _gap(model.count_params(), convolution + formulas.dense_parameters(4 * 5 * 4, 7, 3))
