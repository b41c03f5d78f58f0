"""What the harness reports, held to the formulas."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import dense, tables

from harness.cli.commands import _measure_conformance
from harness.testing import assert_converges, formulas

KERNEL = 0.3


def constant(units, activation=None):
    initializer = {"class_name": "Constant", "config": {"value": KERNEL}}
    return dense(units, activation, kernel_initializer=initializer, use_bias=False)


def mse_and_gradient(x, y, kernel):
    return formulas.mse(y, x @ kernel), 2 * x.T @ (x @ kernel - y) / len(y)


def bce_and_gradient(x, y, kernel):
    loss = formulas.binary_crossentropy(y, x @ kernel, from_logits=True)
    return loss, x.T @ (formulas.sigmoid(x @ kernel) - y) / len(y)


@pytest.mark.parametrize(
    ("kind", "activation", "objective", "metric", "measure"),
    [
        ("regression", None, mse_and_gradient, "val_mae", formulas.mae),
        (
            "binary",
            "sigmoid",
            bce_and_gradient,
            "val_accuracy",
            lambda y, logits: formulas.accuracy(y, formulas.sigmoid(logits)),
        ),
    ],
)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), rate=st.sampled_from([0.1, 0.03]))
def test_a_trial_is_the_formulas_applied_by_hand(
    run, kind, activation, objective, metric, measure, seed, rate
):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(40, 3))
    y = x @ [1, -2, 0.5] + generator.normal(size=40)
    y = y if kind == "regression" else (y > 0).astype(int)
    task = {"data": (x, y), "kind": kind, "split": "tail", "validation": 0.25, "scale": "none"}
    matrix = {"learning_rate": rate, "batch_size": 30, "epochs": 3}
    results = run(tables(task, matrix, [constant(1, activation)]))
    start, gradients, history = np.full(3, KERNEL), [], {"loss": [], "val_loss": [], metric: []}
    kernel = start
    for _ in range(3):
        loss, gradient = objective(x[:30], y[:30], kernel)
        gradients.append(gradient)
        kernel = formulas.adam(start, gradients, rate)[-1]
        history["loss"].append(loss)
        history["val_loss"].append(objective(x[30:], y[30:], kernel)[0])
        history[metric].append(measure(y[30:], x[30:] @ kernel))
    for name, expected in history.items():
        assert results.trials[0].history[name] == approx(expected, rel=1e-4)


def test_assert_converges_passes_or_gives_the_figures(pool, monkeypatch):
    monkeypatch.setattr("harness.running.launch.start_pool", lambda *_: nullcontext(pool))
    layers = [dense(5, "relu"), dense(3, "softmax")]
    options = {"metric": "val_accuracy", "learning_rate": 0.05, "epochs": 4, "seeds": 2}
    result = assert_converges(layers, "wine", at_least=0.8, **options)
    assert list(result.trials.status) == ["converged"] * 2
    assert result.raw.models["model"].parameters == formulas.dense_parameters(13, 5, 3)
    with pytest.raises(AssertionError, match=r"converged in 0 of 2 seeds(.|\n)*val_accuracy 0\.\d"):
        assert_converges(layers, "wine", at_least=0.99, **options | {"learning_rate": 1e-6})


def test_a_worker_measures_conformance_for_the_results(run):
    measured = run(tables(), conformance=_measure_conformance).conformance
    assert {"Adam", "MSE", "parameter counts"} < {row.formula for row in measured if row.conforms}
