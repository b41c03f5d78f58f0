"""The compiled engine gives `model.fit`'s numbers, epoch by epoch."""

import inspect

import keras
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from support import dense, tables

pytestmark = pytest.mark.slow

WRAPPERS = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer"}
OPTIMIZERS = [
    name
    for name, member in inspect.getmembers(keras.optimizers, inspect.isclass)
    if issubclass(member, keras.optimizers.Optimizer) and name not in WRAPPERS
]
# 37 rows in batches of 8 end with a batch of 5.
TWO_RATES = {"learning_rate": [0.003, 0.01], "batch_size": 8, "epochs": 3}
HEAD = dense(3, "softmax")


def assert_same(measured, expected, tolerance):
    assert list(measured.history) == list(expected.history)
    assert len(set(expected.history["val_loss"])) == 3, "nothing was learnt, so nothing is compared"
    for name, values in expected.history.items():
        np.testing.assert_allclose(measured.history[name], values, rtol=tolerance, err_msg=name)
    assert measured.test == pytest.approx(expected.test, rel=tolerance)


def assert_parity(bench, **parts):
    """In `fit`'s own execution mode, and in the one that the harness would choose."""
    parts["matrix"] = TWO_RATES | parts.get("matrix", {})
    chosen = bench(**parts)
    expected = chosen.train("fit", -1, seed=1)
    measured = chosen.reused()
    if measured.mode != expected.mode:
        assert_same(measured, expected, tolerance=1e-5)
        forced = bench(**parts)
        forced.blueprint().mode = expected.mode
        measured = forced.reused()
    assert_same(measured, expected, tolerance=2e-6)


def test_the_list_of_optimizers_is_whole():
    assert {"SGD", "Adagrad", "Muon", "ScheduleFreeAdamW"} <= set(OPTIMIZERS)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_on_a_second_seed_and_rate(bench, optimizer):
    assert_parity(bench, matrix={"optimizer": optimizer})


@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "SGD", "momentum": 0.9, "nesterov": True, "global_clipnorm": 0.5},
        {"type": "Adam", "use_ema": True, "ema_momentum": 0.8},
        {"type": "Adam", "gradient_accumulation_steps": 2},
        {"type": "Adam", "schedule": {"type": "CosineDecay", "decay_steps": 12}},
    ],
    ids=["nesterov", "ema", "accumulation", "schedule"],
)
def test_optimizer_arguments(bench, optimizer):
    assert_parity(bench, matrix={"optimizer": optimizer}, test=True)


MODELS = {
    "batch-norm": {"layers": [dense(8, use_bias=False), {"type": "BatchNormalization"}, HEAD]},
    "dropout": {"layers": [dense(8, "relu"), {"type": "Dropout", "rate": 0.4}, HEAD]},
    "regularizer": {
        "layers": [
            dense(8, kernel_regularizer={"type": "L2", "l2": 0.1}, activity_regularizer="l1"),
            HEAD,
        ]
    },
    "convolution": {
        "shape": (8, 8, 1),
        "layers": [
            {"type": "Conv2D", "filters": 4, "kernel_size": 3, "activation": "relu"},
            {"type": "MaxPooling2D"},
            {"type": "Flatten"},
            HEAD,
        ],
    },
    "two-pooled-convolutions": {
        "shape": (14, 2),
        "layers": [
            {"type": "Conv1D", "filters": 4, "kernel_size": 3, "bias_regularizer": "l2"},
            {"type": "MaxPooling1D", "pool_size": 3, "strides": 2, "padding": "same"},
            {"type": "Conv1D", "filters": 4, "kernel_size": 2, "activation": "gelu"},
            {"type": "MaxPooling1D"},
            {"type": "Flatten"},
            HEAD,
        ],
    },
    "pooling-that-leaves-a-margin": {
        "shape": (13, 9, 1),
        "layers": [
            {"type": "Conv2D", "filters": 4, "kernel_size": 3, "strides": [2, 1]},
            {"type": "MaxPooling2D", "pool_size": [4, 3]},
            {"type": "Flatten"},
            HEAD,
        ],
    },
    "embedding": {
        "tokens": True,
        "layers": [
            {"type": "Embedding", "input_dim": 12, "output_dim": 4},
            {"type": "Flatten"},
            HEAD,
        ],
    },
    "recurrent": {"shape": (5, 2), "layers": [{"type": "LSTM", "units": 4, "dropout": 0.2}, HEAD]},
    "class-weights": {"weights": np.array([1.0, 2.0, 9.0])},
    "binary-logits": {"classes": 2, "layers": [dense(1)], "task": {"metrics": ["accuracy", "auc"]}},
    "scaled-target": {"classes": 0, "layers": [dense(4, "tanh"), dense(1)]},
}


@pytest.mark.parametrize("name", MODELS)
def test_models(bench, name):
    assert_parity(bench, **MODELS[name])


def test_a_batch_larger_than_the_data_on_a_program_traced_with_a_small_one(bench):
    assert_parity(bench, matrix={"batch_size": [8, 10**12]})


def test_data_that_takes_several_slabs(bench, monkeypatch):
    monkeypatch.setattr("harness.training.engines.compiled.SLAB_VALUES", 6 * 20)
    monkeypatch.setattr("harness.training.models.batches._EVALUATION_ROWS", 8)
    assert_parity(bench, criterion={"metric": "loss", "at_most": 0.1})


def test_a_second_trial_traces_nothing(bench, monkeypatch):
    training = bench(matrix=TWO_RATES | {"batch_size": [8, 5]})
    training.train("compiled")
    monkeypatch.setattr("harness.training.engines.compiled.backend.trace", None)
    assert training.train("compiled", -1, seed=1).steps_per_epoch == 8


def plain_script(seed):
    """The documented draws of a seed, written with Keras and scikit-learn alone."""
    x, y = load_wine(return_X_y=True)
    train, validation = map(
        np.sort, train_test_split(np.arange(178), test_size=0.2, stratify=y, random_state=seed)
    )
    x = StandardScaler().fit(x[train]).transform(x)
    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input((13,)),
            keras.layers.Dense(5, activation="relu"),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile(
        keras.optimizers.RMSprop(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    epochs = []
    for epoch in range(3):
        rows = np.random.default_rng([seed, epoch]).permutation(train)
        fitted = model.fit(
            x[rows],
            y[rows],
            batch_size=8,
            shuffle=False,
            validation_data=(x[validation], y[validation]),
            verbose=0,
        )
        epochs.append(fitted.history)
    return {name: [epoch[name][0] for epoch in epochs] for name in epochs[0]}


def test_both_engines_match_a_plain_keras_script(run):
    suite = tables(
        layers=[dense(5, "relu"), {"type": "Dropout", "rate": 0.2}, HEAD],
        matrix={"optimizer": "rmsprop", "batch_size": 8, "epochs": 3, "seeds": 2},
    )
    expected = plain_script(seed=1)
    for engine in ("compiled", "fit"):
        trial = run(suite, engine=engine).trials[1]
        assert trial.engine == engine
        assert trial.history.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(trial.history[name], values, rtol=1e-5, err_msg=name)
