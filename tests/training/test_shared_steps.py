"""Callbacks and pipelines on steps that another trial traced give `model.fit`'s numbers."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from harness.running.preparation import Draws
from harness.suite.cells import Trial
from harness.suite.loading import suite_from_tables
from harness.training import survey
from harness.training.engines import tape
from harness.training.engines.trainer import Trainer
from harness.training.loaders import call_loader
from harness.training.plan import Job, Plan

pytestmark = pytest.mark.slow

generator = np.random.default_rng(2)
X = generator.normal(size=(50, 3)).astype("float32")
Y = (X @ [1, -2, 0.5]).astype("float32")
VALIDATION = X[37:], Y[37:] + 1


def arrays():
    return (X[:37], Y[:37]), VALIDATION


def build():
    hidden = [layers.Dense(4, "tanh"), layers.BatchNormalization(), layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((3,)), *hidden, layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    return model


class Worker:
    """Trains in this process, at the rates 0.03 and 0.3."""

    def __init__(self, loader=arrays, builder=build, task=None, **rest):
        tables = {
            "task": {"data": loader, "kind": "custom", "scale": "none"} | (task or {}),
            "models": {"net": {"builder": builder}},
            "matrix": {"learning_rate": [0.03, 0.3], "batch_size": 8, "epochs": 5},
        }
        loaded = suite_from_tables("suite", tables | rest, None)
        data = survey.survey_data(loaded.suite, Path(), call_loader(loaded.suite, Path()))
        self.cells, self.draws = loaded.cells, Draws(loaded.suite, data, range(2))
        self.trainer = Trainer(Plan(loaded.suite, Path(), data))

    def train(self, cell, seed, engine="compiled", shares=False):
        trial = Trial(self.cells[cell], seed)
        job = Job([trial], self.draws, engine, 0, through_fit=True, shares_batches=shares)
        return self.trainer.train_one(job, trial)[0]

    def reused(self):
        """Returns the second cell on seed 1, after the first on seed 0, once it agrees with fit."""
        self.train(0, 0)
        measured, expected = self.train(1, 1), self.train(1, 1, "fit")
        assert (measured.engine, expected.engine) == ("compiled", "fit")
        assert list(measured.history) == list(expected.history)
        for name, values in expected.history.items():
            np.testing.assert_allclose(measured.history[name], values, rtol=5e-5, err_msg=name)
        assert measured.final == pytest.approx(expected.final, rel=5e-5)
        assert measured.restored_epoch == expected.restored_epoch
        assert measured.steps_per_epoch == expected.steps_per_epoch
        return measured


@pytest.fixture
def traces(monkeypatch):
    """Lists the names of the steps for which loops are traced."""
    from harness.training.backends.tensorflow_shared import Sharing

    seen, trace = [], Sharing.trace

    def noting(self, model, step, *rest):
        seen.append(step.__name__)
        return trace(self, model, step, *rest)

    monkeypatch.setattr(Sharing, "trace", noting)
    return seen


def test_callbacks_stop_restore_and_change_the_rate_on_a_reused_program(traces):
    never_better = {"min_delta": 1e9, "restore_best_weights": True, "patience": 3}
    plateau = {"type": "ReduceLROnPlateau", "min_delta": 1e9, "patience": 1, "factor": 1e-9}
    trial = Worker(callback=[{"type": "EarlyStopping", **never_better}, plateau]).reused()
    assert traces == ["train_step", "test_step"]
    assert (len(trial.history["loss"]), trial.restored_epoch) == (4, 1)
    assert trial.final["val_loss"] == pytest.approx(trial.history["val_loss"][0])


class Freezes(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        if self.model.optimizer.learning_rate > 0.1:
            self.model.layers[0].trainable = False


class Recompiles(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        assert self.model.predict(X, batch_size=5, verbose=0).shape == (50, 1)
        assert self.model.steps_per_execution == 1
        if epoch == 1:
            self.model.layers[2].rate = 0.6
            self.model.make_train_function(force=True)


class FollowsEachBatch(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.optimizer.learning_rate = 0.1 / (1 + batch + float(logs["loss"]))


class TrainsOnMore(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.train_on_batch(X[:9], -Y[:9])
        assert self.model.test_on_batch(X[:9], Y[:9] + 100)[0] > 5000


class PenalisesLater(keras.callbacks.Callback):
    """No configuration shows the first change, and no trace may be shared after the second."""

    def on_epoch_end(self, epoch, logs=None):
        kernel = self.model.layers[0].kernel
        if epoch == 0:
            kernel.regularizer = keras.regularizers.L2(0.5)
        if epoch == 2:
            weight = tf.Variable(2.0, trainable=False)
            kernel.regularizer = lambda values: weight * tf.reduce_sum(values**2)
        self.model.make_train_function(force=True)


@pytest.mark.parametrize(
    "callback", [Freezes, Recompiles, FollowsEachBatch, TrainsOnMore, PenalisesLater]
)
def test_what_your_own_callback_does_to_its_model_takes_effect(callback):
    Worker(callback=[callback]).reused()


def augmented(change=lambda data: data):
    def load():
        rows = tf.data.Dataset.from_tensor_slices((X[:37], Y[:37])).shuffle(37)
        return change(rows.map(lambda x, y: (x + tf.random.normal([3]), y))).batch(8), VALIDATION

    return load


@pytest.mark.parametrize(
    ("change", "task"),
    [
        (lambda data: data, None),
        (lambda data: data.filter(lambda x, y: y > -2), None),
        (lambda data: data.repeat(), {"steps_per_epoch": 3}),
        (lambda data: data, {"steps_per_epoch": 2}),
    ],
    ids=["whole", "of unknown length", "endless", "in parts"],
)
@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_a_pipeline_is_shuffled_and_augmented_as_in_fit(change, task):
    Worker(augmented(change), task=task).reused()


def test_batches_may_differ_in_their_length(traces):
    def load():
        rows = tf.data.Dataset.range(1, 30).map(lambda n: (tf.range(n % 7 + 1), n % 3))
        return rows.padded_batch(8), rows.take(9).padded_batch(8)

    def build():
        pooled = [layers.Embedding(8, 3, mask_zero=True), layers.GlobalMaxPooling1D()]
        model = keras.Sequential([*pooled, layers.Dense(3, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    Worker(load, build).reused()
    assert len(traces) == 2


@pytest.mark.parametrize("room", [tape.MOST_BYTES, 100])
def test_a_shared_pass_gives_the_numbers_of_a_trial_alone(room, monkeypatch):
    monkeypatch.setattr(tape, "MOST_BYTES", room)
    calls, load = [], augmented()
    worker = Worker(lambda: calls.append(None) or load())
    alone = worker.train(1, 1)
    other_seed = worker.train(1, 0, shares=True)
    calls.clear()
    worker.train(0, 1, shares=True)
    assert worker.train(1, 1, shares=True) == alone
    assert len(calls) == (1 if room > 100 else 2)
    assert other_seed.history != alone.history
