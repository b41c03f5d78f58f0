"""The data and model of a project with its own `load` and `build`, and how a peer trains them.

It offers the functions that `common` offers for the other suites.
"""

from functools import cache

import keras
import tensorflow as tf
from workload import FILE, MATRIX, SUITE, TASK, function, optimizer

PLAIN_SETTINGS = {"steps_per_execution": 32}


@cache
def load():
    return function(TASK["data"])()


def preload():
    """Loads arrays. A pipeline starts TensorFlow's threads, which a fork would lose."""
    if "tf.data" not in (FILE.parent / TASK["data"].split(":")[0]).read_text():
        load()


def split(_seed):
    return load()


def build(name):
    model = function(SUITE["models"][name]["builder"])()
    if not model.built:
        train = load()[0]
        batch = next(iter(train)) if isinstance(train, tf.data.Dataset) else train
        inputs, _, _ = keras.utils.unpack_x_y_sample_weight(batch)
        model(keras.tree.map_structure(lambda rows: rows[:1], inputs))
    return model


def compiled(trial, steps_per_execution):
    keras.utils.set_random_seed(trial.seed)
    model = build(trial.model)
    model.optimizer, model.steps_per_execution = optimizer(trial), steps_per_execution
    return model


def score(model, trial, parts, scoring_batch_size=None):
    """Trains the model. Returns its final weights' validation accuracy, or else their loss."""
    train, validation = parts
    tables = [dict(table) for table in SUITE.get("callback", [])]
    callbacks = [getattr(keras.callbacks, table.pop("type"))(**table) for table in tables]
    if isinstance(train, tf.data.Dataset):
        data = {"x": train, "validation_data": _rebatched(validation, scoring_batch_size)}
    else:
        data = dict(zip("xy", train, strict=True), validation_data=validation)
        data |= {"batch_size": trial.batch_size, "validation_batch_size": scoring_batch_size}
    logs = model.fit(**data, epochs=MATRIX["epochs"], callbacks=callbacks, verbose=0).history
    kept = [each.best_epoch for each in callbacks if getattr(each, "restore_best_weights", False)]
    return logs.get("val_accuracy", logs["val_loss"])[kept[0] if kept else -1]


@cache
def _rebatched(dataset, size):
    return dataset.rebatch(size).cache() if size else dataset
