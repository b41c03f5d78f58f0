"""The data and models of a suite that spells its task out, and how a peer trains them."""

import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np
from workload import FILE, MATRIX, SUITE, TASK, function, optimizer

PLAIN_SETTINGS = {}


def _fashion_mnist(part):
    folder = Path(os.environ.get("HARNESS_DATA_DIR", "/usr/share/datasets/fashion-mnist"))
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28, 1) / np.float32(255), labels[8:]


@cache
def load():
    """Inputs, labels, and the test data if there is any."""
    if TASK["data"] == "wine":
        from sklearn.datasets import load_wine

        return *load_wine(return_X_y=True), None
    if TASK["data"] == "fashion-mnist":
        return *_fashion_mnist("train"), _fashion_mnist("t10k")
    with np.load(FILE.parent / TASK["data"]) as saved:
        x = saved["x"] / np.float32(255) if TASK.get("scale") == "pixels" else saved["x"]
        return x, saved["y"], None


def split(seed):
    from sklearn.model_selection import train_test_split

    x, y, _ = load()
    x_train, x_val, y_train, y_val = train_test_split(
        x, y, test_size=TASK.get("validation", 0.2), stratify=y, random_state=seed
    )
    if TASK["data"] == "wine":
        mean, deviation = x_train.mean(axis=0), x_train.std(axis=0)
        x_train, x_val = (((part - mean) / deviation).astype("f") for part in (x_train, x_val))
    return x_train, x_val, y_train, y_val


def build(name):
    import keras

    x, y, _ = load()
    spec = SUITE["models"][name]
    if "builder" in spec:
        return function(spec["builder"])(x.shape[1:], int(y.max()) + 1)
    tables = [{"type": each} if isinstance(each, str) else dict(each) for each in spec["layers"]]
    layers = [getattr(keras.layers, table.pop("type"))(**table) for table in tables]
    return keras.Sequential([keras.Input(x.shape[1:]), *layers])


def compiled(trial, **settings):
    import keras

    keras.utils.set_random_seed(trial.seed)
    model = build(trial.model)
    loss = "sparse_categorical_crossentropy"
    model.compile(optimizer(trial), loss, metrics=["accuracy"], **settings)
    return model


def fit(model, trial, parts, scoring_batch_size=None, callbacks=None):
    """Its history. Like the harness, it also scores the test data."""
    x_train, x_val, y_train, y_val = parts
    history = model.fit(
        x_train,
        y_train,
        batch_size=trial.batch_size,
        epochs=MATRIX["epochs"],
        validation_data=(x_val, y_val),
        validation_batch_size=scoring_batch_size,
        callbacks=callbacks,
        verbose=0,
    )
    if test := load()[2]:
        model.evaluate(*test, batch_size=scoring_batch_size or trial.batch_size, verbose=0)
    return history


def score(model, trial, parts, scoring_batch_size=None):
    return fit(model, trial, parts, scoring_batch_size).history["val_accuracy"][-1]


def preload():
    split(0)
