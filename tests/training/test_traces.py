"""A fingerprint is the same where a program is, and names what a reused program would get wrong."""

import dataclasses
import random

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import dense

from harness.training.plan import Share
from harness.training.preflight import further_traces
from harness.training.traces import trace_setting, trace_trial

ON_JAX = keras.backend.backend() == "jax"


def around(make):
    def build(input_shape, outputs):
        inputs = keras.Input(input_shape)
        return keras.Model(inputs, layers.Dense(outputs)(make()(layers.Dense(4)(inputs))))

    return {"m": {"builder": build}}


def traced(training, seed=0, cell=0, trace=trace_trial, **options):
    split = dataclasses.replace(training.draw(0).split, seed=seed)
    return trace(training.blueprint(), training.cells[cell], split, **options)


def applying(function):
    return layers.Lambda(function, output_shape=lambda shape: shape)


def test_another_seed_or_rate_has_the_same_program_and_other_weights(bench):
    def stack():
        sequence = [layers.Reshape((2, 2)), layers.LSTM(3, dropout=0.1)]
        return keras.Sequential([layers.BatchNormalization(), *sequence])

    training = bench(models=around(stack), matrix={"learning_rate": [0.01, 0.3]})
    first, again, other = traced(training), traced(training), traced(training, seed=1, cell=1)
    assert first == again and first.obstacle is None
    assert other.fingerprint == first.fingerprint and other.start != first.start


@pytest.mark.parametrize(
    "make",
    [
        lambda value: layers.Dropout(value),
        lambda value: layers.Dense(4, kernel_constraint=keras.constraints.MaxNorm(value)),
        lambda value: applying(lambda x: x + np.arange(4000, dtype="f")[-4:] * value),
        lambda value: applying(
            lambda x: x + ops.convert_to_tensor(np.arange(9e3) * value, "float32")[-4:]
        ),
    ],
    ids=["dropout", "constraint", "constant", "large-constant"],
)
def test_another_setting_is_another_program(bench, make):
    first, second = (traced(bench(models=around(lambda v=v: make(v)))) for v in (0.25, 0.5))
    assert first.fingerprint != second.fingerprint


def test_a_rate_inside_a_schedule_is_part_of_the_program(bench):
    def warm(learning_rate):
        schedules = keras.optimizers.schedules
        return keras.optimizers.SGD(schedules.CosineDecay(0.0, 9, 0.0, "", learning_rate, 3))

    training = bench(matrix={"optimizer": warm, "learning_rate": [0.01, 0.1]})
    first, second = (traced(training, cell=cell, trace=trace_setting) for cell in (0, 1))
    assert first.fingerprint != second.fingerprint


def test_workers_share_out_the_traces_of_a_builder_that_takes_the_rate(bench):
    def build(input_shape, outputs, learning_rate):
        # Only the greatest rate changes the program.
        dropout = layers.Dropout(0.5 if learning_rate > 0.2 else 0.25)
        model = keras.Sequential([keras.Input(input_shape), dropout, layers.Dense(outputs)])
        model.compile(keras.optimizers.SGD(learning_rate))
        return model

    training = bench(models={"m": {"builder": build}}, matrix={"learning_rate": [0.3, 0.1, 0.01]})
    given = training.blueprint(), training.cells, training.draw(0).split
    alone = list(further_traces(*given, Share(0, 1)))
    assert [each for n in range(3) for each in further_traces(*given, Share(n, 3))] == alone
    low, middle, high, _ = (each.trace for each in alone)
    assert low.fingerprint == middle.fingerprint != high.fingerprint and low.start != middle.start


class Counting(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(ops.mean(y_pred))

    def reset_state(self):
        self.count.assign(0)


class OwnFit(keras.Sequential):
    def fit(self, *arguments, **keywords):
        return super().fit(*arguments, **keywords)


def calls_python():
    if ON_JAX:
        import jax

        def through(x):
            constant = jax.lax.stop_gradient(x)
            return x + jax.pure_callback(np.sign, jax.ShapeDtypeStruct(x.shape, x.dtype), constant)

        return applying(through)
    import tensorflow as tf

    return applying(lambda x: x + tf.reshape(tf.numpy_function(np.sign, [x], x.dtype), (-1, 4)))


@pytest.mark.parametrize(
    ("parts", "obstacle", "runs_python"),
    [
        ({"models": around(lambda: applying(lambda x: x * random.random()))}, "draw numbers", True),
        ({"models": around(calls_python)}, "call back into Python", True),
        ({"models": {"m": {"builder": lambda *_: OwnFit([layers.Dense(3)])}}}, "own fit", True),
    ],
    ids=["random", "python", "fit"],
)
def test_what_a_reused_program_would_get_wrong_is_named(bench, parts, obstacle, runs_python):
    trace = traced(bench(**parts), twice=True)
    assert obstacle in trace.obstacle and trace.runs_python == runs_python


def test_a_metric_that_outlasts_its_epoch_needs_a_new_model_for_each_trial(bench):
    trace = traced(bench(task={"metrics": Counting}), twice=True)
    assert "keeps values" in trace.needs_fit and not trace.runs_python


@pytest.mark.skipif(ON_JAX, reason="only TensorFlow has tables and variables of its own")
def test_tensorflow_s_own_tables_and_variables_count_by_their_values(bench):
    import tensorflow as tf

    def looking_up(words):
        def build(input_shape, outputs):
            lookup = layers.IntegerLookup(vocabulary=words, output_mode="count")
            inputs = keras.Input(input_shape, dtype="int64")
            return keras.Sequential([inputs, lookup, layers.Dense(outputs)])

        return traced(bench(tokens=True, models={"m": {"builder": build}}))

    first, again, other = map(looking_up, ([1, 2, 9], [1, 2, 9], [1, 2, 8]))
    assert first == again and first.obstacle is None and other.fingerprint != first.fingerprint

    def scaled_by(value):
        factor = tf.Variable(value, trainable=False)
        return traced(bench(models=around(lambda: applying(lambda x: x * factor))))

    first, other = scaled_by(1.0), scaled_by(2.0)
    assert "does not track" in first.obstacle and other.fingerprint != first.fingerprint


@pytest.mark.parametrize("always", [False, True])
def test_predicting_between_epochs_draws_masks_just_as_fit_does(bench, always):
    def dropout():
        layer = layers.Dropout(0.5)
        return (lambda x: layer(x, training=True)) if always else layer

    training = bench(models=around(dropout), task={"metrics": "auc"}, matrix={"epochs": 3})
    measured = training.reused().history
    for name, values in training.train("fit", seed=1).history.items():
        np.testing.assert_allclose(measured[name], values, rtol=1e-5, err_msg=name)


def test_predictions_are_made_without_augmentation(bench):
    stack = [{"type": "RandomRotation", "factor": 0.4}, "Flatten", dense(3)]
    training = bench(shape=(6, 6, 1), layers=stack, task={"metrics": "auc"})
    expected = training.train("fit").history["val_auc"]
    assert training.train("compiled").history["val_auc"] == pytest.approx(expected, rel=1e-5)
