"""Reference formulas in float64 NumPy. They import no Keras, and follow it where books differ.

A loss takes one row an example, and gives the batch's value. Classes or channels are on the last
axis, and steps or pixels whose label is `padding` are left out. An update rule takes the first
weights and one gradient a step, and gives the weights after each step.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

EPSILON = 1e-7
# float32 has no 1 - 1e-7. Its nearest number is 1 - 1.19e-7.
_HIGHEST_PROBABILITY = float(np.float32(1 - EPSILON))


def _rows(values: ArrayLike) -> Floats:
    array = np.asarray(values, np.float64)
    return array.reshape(len(array), -1)


def _channels_last(values: ArrayLike) -> Floats:
    array = np.asarray(values, np.float64)
    return array if array.ndim > 1 else array[:, None]


def _paired(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[Floats, Floats]:
    true, predicted = _channels_last(y_true), _channels_last(y_pred)
    if _rows(true).shape != _rows(predicted).shape:
        raise ValueError(f"y_true is {true.shape} and y_pred {predicted.shape}: they must agree.")
    return true.reshape(predicted.shape), predicted


def _kept(true: Floats, padding: float | None) -> NDArray[np.bool_]:
    if padding is None:
        return np.ones(true.shape[:-1], bool)
    return np.asarray(~np.isclose(true, padding, rtol=0, atol=0, equal_nan=True).all(axis=-1))


def _batch_mean(losses: Floats, sample_weight: ArrayLike | None, kept: NDArray[np.bool_]) -> float:
    """Σ wᵢ lᵢ / n. The divisor is the number of kept losses, not the sum of the weights."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    weights = weights.reshape((*weights.shape, *[1] * losses.ndim)[: losses.ndim])
    return float(np.sum(weights * losses, where=kept) / max(kept.sum(), 1))


def _clipped(probabilities: Floats) -> Floats:
    return np.clip(probabilities, EPSILON, _HIGHEST_PROBABILITY)


def _log_softmax(logits: Floats) -> Floats:
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def softmax(logits: ArrayLike) -> Floats:
    return np.exp(_log_softmax(np.asarray(logits, np.float64)))


def sigmoid(logits: ArrayLike) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64))))


def one_hot(labels: ArrayLike, classes: int) -> Floats:
    positions = np.asarray(labels).astype(int).reshape(-1)
    rows = np.zeros((len(positions), classes))
    rows[np.arange(len(positions)), positions] = 1
    return rows


def mse(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None = None,
    padding: float | None = None,
) -> float:
    """mean((y - p)²)"""
    true, predicted = _paired(y_true, y_pred)
    losses = np.mean((true - predicted) ** 2, axis=-1)
    return _batch_mean(losses, sample_weight, _kept(true, padding))


def mae(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None = None,
    padding: float | None = None,
) -> float:
    """mean(|y - p|)"""
    true, predicted = _paired(y_true, y_pred)
    losses = np.mean(np.abs(true - predicted), axis=-1)
    return _batch_mean(losses, sample_weight, _kept(true, padding))


def binary_crossentropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None = None,
    from_logits: bool = False,
    padding: float | None = None,
) -> float:
    """-mean(y log p + (1 - y) log(1 - p)). Probabilities are clipped, and logits are not."""
    true, predicted = _paired(y_true, y_pred)
    if from_logits:
        log_yes, log_no = -np.logaddexp(0, -predicted), -np.logaddexp(0, predicted)
    else:
        log_yes, log_no = np.log(_clipped(predicted)), np.log1p(-_clipped(predicted))
    losses = -np.mean(true * log_yes + (1 - true) * log_no, axis=-1)
    return _batch_mean(losses, sample_weight, _kept(true, padding))


def categorical_crossentropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None = None,
    from_logits: bool = False,
    padding: float | None = None,
) -> float:
    """-mean(Σ y log p). Probabilities are divided by their sum and then clipped."""
    true, predicted = _paired(y_true, y_pred)
    if from_logits:
        logs = _log_softmax(predicted)
    else:
        logs = np.log(_clipped(predicted / predicted.sum(axis=-1, keepdims=True)))
    losses = -np.sum(true * logs, axis=-1)
    return _batch_mean(losses, sample_weight, _kept(true, padding))


def sparse_categorical_crossentropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None = None,
    from_logits: bool = False,
    padding: float | None = None,
) -> float:
    """Computes the cross-entropy with each class given by its position."""
    predicted = _channels_last(y_pred)
    labels = np.asarray(y_true, np.float64).reshape(*predicted.shape[:-1], 1)
    kept = _kept(labels, padding)[..., None]
    true = one_hot(np.where(kept, labels, 0), predicted.shape[-1]).reshape(predicted.shape)
    return categorical_crossentropy(true * kept, predicted, sample_weight, from_logits, padding=0)


def accuracy(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """Σ wᵢ [right] / Σ wᵢ. Labels are positions or one-hot; one output is a probability of 1.

    Exactly 0.5 answers 0, and of equal scores the first wins.
    """
    true, predicted = _rows(y_true), _rows(y_pred)
    labels = true[:, 0] if true.shape[1] == 1 else true.argmax(axis=1)
    answers = predicted[:, 0] > 0.5 if predicted.shape[1] == 1 else predicted.argmax(axis=1)
    weights = None if sample_weight is None else np.asarray(sample_weight, np.float64).reshape(-1)
    return float(np.average(labels == answers, weights=weights))


def _walk(weights: ArrayLike, moves: Sequence[Floats]) -> Floats:
    return np.asarray(weights, np.float64) + np.cumsum(moves, axis=0)


def sgd(
    weights: ArrayLike,
    gradients: ArrayLike,
    learning_rate: float = 0.01,
    momentum: float = 0.0,
    nesterov: bool = False,
) -> Floats:
    """v ← μv - ηg, and w ← w + v. With Nesterov's rule, w ← w + μv - ηg."""
    velocity, moves = np.zeros(()), []
    for gradient in np.asarray(gradients, np.float64):
        velocity = momentum * velocity - learning_rate * gradient
        moves.append(momentum * velocity - learning_rate * gradient if nesterov else velocity)
    return _walk(weights, moves)


def rmsprop(
    weights: ArrayLike,
    gradients: ArrayLike,
    learning_rate: float = 0.001,
    rho: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = EPSILON,
    centered: bool = False,
) -> Floats:
    """s ← rho s + (1 - rho) g², and w ← w - ηg / √(s + ε). Centering takes mean(g)² from s."""
    square = mean = velocity = np.zeros(())
    moves = []
    for gradient in np.asarray(gradients, np.float64):
        square = rho * square + (1 - rho) * gradient**2
        mean = rho * mean + (1 - rho) * gradient
        spread = square - mean**2 if centered else square
        velocity = momentum * velocity - learning_rate * gradient / np.sqrt(spread + epsilon)
        moves.append(velocity)
    return _walk(weights, moves)


def adam(
    weights: ArrayLike,
    gradients: ArrayLike,
    learning_rate: float = 0.001,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = EPSILON,
    amsgrad: bool = False,
) -> Floats:
    """w ← w - η √(1 - β₂ᵗ) / (1 - β₁ᵗ) · m / (√v + ε), with m and v running means of g and g²."""
    mean = square = used = np.zeros(())
    moves = []
    for step, gradient in enumerate(np.asarray(gradients, np.float64), start=1):
        mean = beta_1 * mean + (1 - beta_1) * gradient
        square = beta_2 * square + (1 - beta_2) * gradient**2
        used = np.maximum(used, square) if amsgrad else square
        rate = learning_rate * math.sqrt(1 - beta_2**step) / (1 - beta_1**step)
        moves.append(-rate * mean / (np.sqrt(used) + epsilon))
    return _walk(weights, moves)


def adagrad(
    weights: ArrayLike,
    gradients: ArrayLike,
    learning_rate: float = 0.001,
    initial_accumulator_value: float = 0.1,
    epsilon: float = EPSILON,
) -> Floats:
    """s ← s + g², and w ← w - ηg / √(s + ε)."""
    steps = np.asarray(gradients, np.float64)
    sums = initial_accumulator_value + np.cumsum(steps**2, axis=0)
    return _walk(weights, list(-learning_rate * steps / np.sqrt(sums + epsilon)))


def dense_parameters(inputs: int, *units: int) -> int:
    """Counts the parameters of a stack of Dense layers: i·h + h for each."""
    return sum((before + 1) * after for before, after in zip((inputs, *units), units, strict=False))


def convolution_parameters(channels: int, filters: int, kernel: Sequence[int]) -> int:
    """A filter has a weight for each channel at each place of the kernel, and a bias."""
    return (math.prod(kernel) * channels + 1) * filters
