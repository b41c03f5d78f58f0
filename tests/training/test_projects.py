"""Projects are taken as they are written: their data, loss, optimizer and way of training."""

import inspect
import runpy
from pathlib import Path

import keras
import keras_project as project
import numpy as np
import pytest

from harness import InputError
from harness.analysis.overview import Overview
from harness.training.models.calling import Builder

FILE = Path(project.__file__)


def suite(builder="build", data="load", task=None, model=None, **matrix):
    return {
        "task": {"data": f"{FILE}:{data}"} | (task or {}),
        "models": {"mine": {"builder": f"{FILE}:{builder}"} | (model or {})},
        "matrix": {"batch_size": 48, "epochs": 3, "seeds": 1} | matrix,
    }


def plain(optimizer, seed=0, size=48):
    """Returns the validation losses of plain Keras, on rows in their own order."""
    keras.utils.set_random_seed(seed)
    train, validation = project.load()
    history = project.build_with(optimizer).fit(
        *train, size, 3, 0, validation_data=validation, shuffle=False
    )
    return pytest.approx(history.history["val_loss"], rel=1e-5)


def momentum(rate):
    return keras.optimizers.SGD(rate, momentum=0.5)


def curves(results):
    return {(trial.cell, trial.seed): trial.history["val_loss"] for trial in results.trials}


@pytest.mark.parametrize("builder", ["build", "build_at"])
def test_a_cell_replaces_only_what_it_names(run, builder):
    results = run(suite(builder, optimizer=["own", "adam"], learning_rate=["own", 0.2], seeds=2))
    found = curves(results)
    assert {trial.engine for trial in results.trials} == {"compiled"}
    assert found["mine/own/lr=own/bs=48", 1] == plain(momentum(0.05), seed=1)
    assert found["mine/own/lr=0.2/bs=48", 0] == plain(momentum(0.2))
    assert found["mine/adam/lr=own/bs=48", 0] == plain(keras.optimizers.Adam(0.05))
    assert found["mine/adam/lr=0.2/bs=48", 1] == plain(keras.optimizers.Adam(0.2), seed=1)
    assert [cell.learning_rate for cell in results.cells] == [0.05, 0.2, 0.05, 0.2]
    assert results.data.kind == "custom"
    assert results.outline.better_of("val_mse") == "lower"


def test_a_builder_that_asks_gets_a_new_optimizer_for_each_trial(run):
    results = run(suite("build_with", optimizer="adam", learning_rate=[0.1, 0.2], seeds=2))
    assert curves(results)["mine/adam/lr=0.2/bs=48", 1] == plain(keras.optimizers.Adam(0.2), 1)


def test_another_optimizer_keeps_the_projects_schedule(run):
    [trial] = run(suite("build_scheduled", optimizer="adam")).trials
    schedule = keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)
    assert trial.history["val_loss"] == plain(keras.optimizers.Adam(schedule))


def test_a_pydataset_keeps_its_own_batch_size_or_takes_the_matrixs(run):
    results = run(suite(data="load_batches", task={"shuffle": False}, batch_size=["own", 16]))
    assert [trial.steps_per_epoch for trial in results.trials] == [5, 3]
    assert curves(results)["mine/own/lr=own/bs=own", 0] == plain(momentum(0.05), size=10)
    assert curves(results)["mine/own/lr=own/bs=16", 0] == plain(momentum(0.05), size=16)


def test_an_endless_generator_trains_for_the_steps_that_the_suite_gives(run):
    given = suite(data="load_endless", task={"steps_per_epoch": 3}, batch_size=16)
    assert run(given).trials[0].history["val_loss"] == plain(momentum(0.05), size=16)


def test_a_loader_that_takes_a_seed_gets_each_trials(run):
    first, second = (t.final["val_loss"] for t in run(suite(data="load_by_seed", seeds=2)).trials)
    assert first < 5 and 95 < second < 110


def test_phases_are_recorded_in_turn_and_the_matrix_sets_the_first(run):
    model = {"train": f"{FILE}:train_twice"}
    [trial] = run(suite("uncompiled", model=model, learning_rate=0.2)).trials
    losses = trial.history["val_loss"]
    assert losses[:3] == plain(momentum(0.2))
    assert losses[3:] == [losses[2]]
    assert np.isnan(trial.history["val_mse"]).tolist() == [True, True, True, False]


def test_cells_are_ranked_without_their_penalties(run):
    results = run(suite("build_penalised", model={"arguments": {"l2": [0.0, 3.0]}}))
    free, penalised = (trial.final for trial in results.trials)
    assert free["val_task_loss"] == free["val_loss"]
    assert penalised["val_task_loss"] < penalised["val_loss"] - 1


def test_a_loss_that_grows_with_its_batch_does_not_crown_the_smallest(run):
    results = run(suite("build_summing", batch_size=[4, 16], learning_rate=1e-9))
    small, large = (trial.final for trial in results.trials)
    assert large["val_loss"] == pytest.approx(4 * small["val_loss"], rel=1e-4)
    assert large["val_task_loss"] == pytest.approx(small["val_task_loss"], rel=1e-4)
    assert Overview(results).objective.by == "val_task_loss"


def test_a_stateful_model_gets_whole_batches_in_order_on_both_engines(run):
    given = suite("build_stateful", "load_unsplit", batch_size=[3, 6])
    fitted = run(given, engine="fit")
    assert fitted.data.rows == {"train": 48, "validation": 12}
    keras.utils.set_random_seed(0)
    validation = project.X[48:60], project.Y[48:60]
    history = project.build_stateful(6).fit(
        project.X[:48], project.Y[:48], 6, 3, 0, validation_data=validation, shuffle=False
    )
    # Scoring the training rows for a criterion must leave the state as it was.
    judged = run(given | {"criterion": {"metric": "loss", "at_most": 1}})
    for results in (fitted, judged):
        found = curves(results)["mine/own/lr=own/bs=6", 0]
        assert found == pytest.approx(history.history["val_loss"], rel=1e-5)


MODULE_LEVEL = """
import keras
BASE, OPTIMIZER = keras.layers.Dense(4, "tanh"), keras.optimizers.Adam(0.1)
BASE.build((None, 3))

def build():
    model = keras.Sequential([keras.Input((3,)), BASE, keras.layers.Dense(1)])
    model.compile(OPTIMIZER, "mae")
    return model
"""


def test_layers_and_optimizers_that_a_module_made_start_anew_in_each_trial(run, tmp_path):
    (file := tmp_path / "top.py").write_text(MODULE_LEVEL)
    results = run(suite(model={"builder": f"{file}:build"}, seeds=2))
    assert "same weights in every seed" in results.data.findings[0].text
    keras.utils.set_random_seed(0)
    build = runpy.run_path(str(file))["build"]
    keras.utils.set_random_seed(1)
    train, validation = project.load()
    history = build().fit(*train, 48, 3, 0, validation_data=validation).history
    assert results.trials[1].history["val_loss"] == pytest.approx(history["val_loss"], rel=1e-5)


def test_a_model_trains_with_the_threads_that_it_names(run):
    given = suite(model={"threads": 2}, learning_rate=[0.1, 0.2])
    results = run(given)
    assert [trial.threads for trial in results.trials] == [2, 2]
    assert curves(results)["mine/own/lr=0.2/bs=48", 0] == plain(momentum(0.2))


def test_the_compiled_engine_is_refused_where_it_could_not_be_right(run):
    with pytest.raises(InputError, match=r"runs eagerly.* Use --engine auto"):
        run(suite(data="load_batches", model={"run_eagerly": True}), engine="compiled")


def line_of(function):
    return inspect.getsourcelines(function)[1] + 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (suite("build_with_bad_loss"), rf"\(keras_project.py, line {line_of(project.bad_loss)}\)$"),
        (suite("build_for"), r"project.py, line \d+\). It was called with vocabulary_size = \(3,"),
        (suite("build_with"), "matrix.optimizer is missing"),
        (suite("uncompiled"), "matrix.optimizer is missing"),
        (suite("build_scheduled", learning_rate=0.1), "follows a schedule"),
        (suite(data="load_endless"), "never ends.*steps_per_epoch"),
        (suite(model={"train": f"{FILE}:train_unrecorded"}), "Pass its callbacks to each fit"),
        (suite(task={"kind": "custom", "scale": "standard"}), "task.scale: .*untouched"),
        (suite(task={"data": "wine", "kind": "custom"}), "takes a loader, arrays"),
    ],
)
def test_a_fault_is_found_before_training(run, given, message):
    with pytest.raises(InputError, match=message):
        run(given)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: {}, {}),
        (lambda shape, classes: locals(), {"shape": (3,), "classes": 7}),
        (lambda width=9, rate=0.5: locals(), {"width": 9, "rate": 0.5}),
        (lambda outputs, input_shape=None: locals(), {"outputs": 7, "input_shape": (3,)}),
        (lambda learning_rate, size, /: locals(), {"learning_rate": 0.1, "size": (3,)}),
        (lambda *given: {"given": given}, {"given": ((3,), 7)}),
    ],
)
def test_a_builders_parameters_get_what_their_names_ask_for(function, expected, monkeypatch):
    monkeypatch.setattr("harness.training.models.calling._the_model", lambda built: built)
    assert Builder(function, {})((3,), 7, {"learning_rate": 0.1, "batch_size": 4}) == expected
