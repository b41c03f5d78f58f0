"""The formulas against worked values and one another, and Keras against the formulas."""

import math
import subprocess
import sys

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

from harness.testing import conformance, formulas
from harness.testing.computing import path_error, path_of, value_of, with_settings
from harness.testing.examples import Batch, Descent
from harness.testing.strategies import batches, descents

few = settings(max_examples=15)
LABELS = [0, 0, 0, 1, 1, 1]
CLASSIFYING = [name for name, (*_, kind) in conformance.LOSSES.items() if kind != "regression"]


def batch_of(y_true, y_pred):
    return Batch(np.array(y_true, float), np.array(y_pred, float))


def test_the_formulas_import_no_keras():
    code = "import sys; from harness.testing import formulas; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("predictions", "losses", "mean", "right"),
    [
        (
            [0.2, 0.3, 0.1, 0.8, 0.9, 0.7],
            [0.2231436, 0.3566749, 0.1053605, 0.2231436, 0.1053605, 0.3566749],
            0.228393,
            6,
        ),
        (
            [0.2, 0.9, 0.1, 0.8, 0.9, 0.2],
            [0.2231436, 2.3025851, 0.1053605, 0.2231436, 0.1053605, 1.6094379],
            0.761505,
            4,
        ),
    ],
)
def test_worked_binary_values(predictions, losses, mean, right):
    batch = batch_of(np.c_[LABELS], np.c_[predictions])
    each = [
        formulas.binary_crossentropy([y], [p]) for y, p in zip(LABELS, predictions, strict=True)
    ]
    assert each == approx(losses, abs=1e-7)
    assert formulas.binary_crossentropy(LABELS, predictions) == approx(mean, abs=1e-6)
    assert value_of(keras.losses.BinaryCrossentropy(), batch) == approx(mean, abs=1e-6)
    assert formulas.accuracy(LABELS, predictions) == right / 6
    assert value_of(keras.metrics.BinaryAccuracy(), batch) == approx(right / 6)


def test_worked_parameter_counts():
    assert formulas.dense_parameters(784, 64, 10) == 50_890
    convolution = formulas.convolution_parameters(1, 16, (3, 3))
    assert convolution + formulas.dense_parameters(8 * 8 * 16, 10) == 10_410


def test_weights_are_divided_by_the_rows_in_a_loss_and_by_their_sum_in_accuracy():
    assert formulas.mse([0, 0, 0], [1, 2, 9], [3, 1, 0]) == approx(7 / 3)
    assert formulas.mae([0, 0, 0], [1, -2, 9]) == 4
    assert formulas.accuracy([1, 1, 1], [0.9, 0.5, 0.9], [3, 1, 0]) == 3 / 4


@given(batches("regression"))
def test_mae_squared_is_at_most_mse(batch):
    pair = batch.y_true, batch.y_pred
    assert 0 <= formulas.mae(*pair) ** 2 <= formulas.mse(*pair) + 1e-9
    mae, mse = (
        value_of(loss, batch)
        for loss in (keras.losses.mean_absolute_error, keras.losses.mean_squared_error)
    )
    assert 0 <= mae**2 <= mse * (1 + 1e-5)


@few
@pytest.mark.parametrize("logits", [False, True])
@given(data=batches("sparse", weighted=True))
def test_sparse_equals_one_hot(logits, data):
    sparse = value_of(keras.losses.SparseCategoricalCrossentropy(from_logits=logits), data)
    one_hot = Batch(data.truth, data.y_pred, data.sample_weight)
    dense = value_of(keras.losses.CategoricalCrossentropy(from_logits=logits), one_hot)
    assert sparse == approx(dense, rel=1e-5)


@few
@given(batches("categorical", outputs=2))
def test_two_class_categorical_equals_binary(batch):
    binary = Batch(batch.y_true[:, 1:], batch.y_pred[:, 1:])
    expected = formulas.categorical_crossentropy(batch.y_true, batch.y_pred)
    assert formulas.binary_crossentropy(binary.y_true, binary.y_pred) == approx(expected)
    assert value_of(keras.losses.BinaryCrossentropy(), binary) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", conformance.LOSSES)
def test_weighted_losses_agree_even_at_0_and_1_and_on_huge_logits(name):
    make, formula, kind = conformance.LOSSES[name]
    for options in [{"from_logits": False}, {"from_logits": True}] if name in CLASSIFYING else [{}]:
        usual, extreme = (batches(kind, weighted=True, extreme=e, **options) for e in (False, True))
        agree_on(usual | extreme, make(**options), with_settings(formula, options))


def agree_on(examples, loss, formula):
    @few
    @given(examples)
    def agree(batch):
        expected = formula(batch.y_true, batch.y_pred, batch.sample_weight)
        assert value_of(loss, batch) == approx(expected, rel=1e-5, abs=1e-5)

    agree()


@pytest.mark.parametrize("kind", conformance.ACCURACIES)
def test_accuracy_agrees_ties_included(kind):
    examples = batches(kind, weighted=True, outputs=1 if kind == "binary" else 3)

    @few
    @given(examples.filter(lambda batch: batch.sample_weight.any()))
    def agree(batch):
        expected = formulas.accuracy(batch.y_true, batch.y_pred, batch.sample_weight)
        assert value_of(conformance.ACCURACIES[kind](), batch) == approx(expected, abs=1e-6)

    agree()


def test_a_certain_mistake_is_clipped_as_a_probability_and_not_as_a_logit():
    clipped, exact = (keras.losses.BinaryCrossentropy(from_logits=b) for b in (False, True))
    assert value_of(clipped, batch_of([[1]], [[0]])) == approx(16.118, abs=1e-3)
    assert value_of(clipped, batch_of([[0]], [[1]])) == approx(15.942, abs=1e-3)
    assert value_of(exact, batch_of([[1]], [[-1e4]])) == 1e4


@pytest.mark.parametrize("name", ["RMSprop", "Adam", "Adagrad"])
def test_epsilon_stands_where_the_rules_say(name):
    make, rule, _ = conformance.OPTIMIZERS[name]
    options = {"initial_accumulator_value": 0.0} if name == "Adagrad" else {}

    @settings(max_examples=8)
    @given(descents(tiny=True))
    def agree(descent):
        expected = rule(descent.weights, descent.gradients, **options)
        assert path_error(path_of(make(**options), descent), expected, descent) < 1e-4

    agree()


def test_adams_first_step_on_a_tiny_gradient_is_shorter_than_the_papers():
    descent = Descent(np.zeros(2), np.full((1, 2), 1e-7))
    [[step, _]] = path_of(keras.optimizers.Adam(1.0), descent)
    # The paper's rule gives g / (|g| + ε), which is a half.
    assert -step == approx(1 / (1 + 1 / math.sqrt(0.001)), rel=1e-4)


def test_conformance_is_repeatable_and_notices_a_changed_keras():
    rows = conformance.measure()
    assert len(rows) == 16
    assert [row for row in rows if not row.conforms] == []
    keras.config.set_epsilon(1e-3)
    try:
        changed = [new for new, old in zip(conformance.measure(), rows, strict=True) if new != old]
    finally:
        keras.config.set_epsilon(1e-7)
    assert [(row.formula, row.conforms) for row in changed] == [(n, False) for n in CLASSIFYING]
