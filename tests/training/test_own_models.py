import math
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from support import dense, tables

from harness import InputError
from harness.results.records import Status

OWN = f"{Path(__file__).with_name('own_code.py')}:"
HEAD = dense(3, "softmax")


def assert_like_fit(run, suite, engine, tolerance=1e-4):
    """`auto` takes `engine`, and its last trial has the reference's numbers."""
    results = run(suite, seeds=2)
    assert {trial.engine for trial in results.trials} == {engine}, results.notes
    if engine == "compiled":
        last = {"learning_rate": results.cells[-1].learning_rate}
        expected = run(suite | {"matrix": suite["matrix"] | last}, seeds=2, engine="fit").trials[-1]
        for name, values in expected.history.items():
            np.testing.assert_allclose(results.trials[-1].history[name], values, rtol=tolerance)
    return results


def test_a_builders_arguments_reach_it(run):
    model = {"builder": OWN + "functional", "arguments": {"width": [2, 9]}}
    results = run(tables(models={"m": model}))
    sizes = {label: summary.parameters for label, summary in results.models.items()}
    assert sizes == {"m(width=2)": 14 * 2 + 3 * 3, "m(width=9)": 14 * 9 + 10 * 3}


def test_a_subclass_with_its_own_step_an_own_loss_and_an_own_optimizer_is_compiled(run):
    suite = tables(
        {"loss": OWN + "absolute_error", "one_hot": True, "metrics": OWN + "absolute_error"},
        {"optimizer": OWN + "SignSGD", "learning_rate": [0.001, 0.01]},
        models={"m": {"builder": OWN + "OwnStep"}},
    )
    final = assert_like_fit(run, suite, "compiled").trials[-1].final
    assert final["val_absolute_error"] == pytest.approx(final["val_loss"])


@pytest.mark.parametrize(
    ("layer", "reason"),
    [("Noisy", "draw from tf.random"), ("Untraceable", "cannot be traced")],
)
def test_code_that_a_trace_would_freeze_takes_fit_and_the_run_says_why(run, layer, reason):
    results = run(tables(layers=[{"type": OWN + layer}, HEAD], matrix={"batch_size": 64}))
    assert [(trial.engine, trial.status) for trial in results.trials] == [("fit", Status.FINISHED)]
    assert reason in results.notes[0]


def test_a_constant_drawn_while_building_is_traced_anew_for_each_seed(run):
    assert_like_fit(run, tables(layers=[{"type": OWN + "Shifted"}, HEAD]), "compiled")


def test_the_users_compile_settings_are_kept(run):
    suite = tables(matrix={"batch_size": 71}, models={"m": {"builder": OWN + "precompiled"}})
    results = assert_like_fit(run, suite, "compiled")
    assert results.trials[0].mode == "xla"


def test_a_dtype_policy_holds_for_its_own_model_alone(run):
    layers = [dense(5, "relu"), HEAD]
    models = {
        "half": {"layers": layers, "dtype_policy": "mixed_float16"},
        "net": {"layers": layers},
    }
    half, whole = run(tables(models=models)).trials
    assert whole.history == run(tables()).trials[0].history
    assert 1e-6 < abs(half.final["val_loss"] - whole.final["val_loss"]) < 0.02


def test_each_trial_gets_new_callbacks_which_see_the_exact_metrics(run):
    suite = tables(
        {"metrics": "auc"}, {"epochs": 6, "seeds": 2}, callback=[OWN + "StopsAtThirdEpochSeen"]
    )
    for engine in ("compiled", "fit"):
        trials = run(suite, engine=engine).trials
        assert [trial.error or len(trial.history["loss"]) for trial in trials] == [3, 3]


def test_a_trial_that_kills_its_worker_is_an_error_and_the_rest_finish(run):
    suite = tables(layers=[{"type": OWN + "CrashesAtFive"}, HEAD], matrix={"batch_size": [5, 71]})
    assert [trial.status for trial in run(suite, engine="fit").trials] == ["error", "finished"]


@pytest.mark.parametrize(
    ("classes", "last", "squash"),
    [
        (2, dense(1), expit),
        (2, dense(1, "sigmoid"), np.asarray),
        (2, dense(2), lambda logits: softmax(logits, axis=1)),
        (2, dense(2, "softmax"), np.asarray),
    ],
    ids=["logit", "sigmoid", "two-logits", "softmax"],
)
def test_logits_and_probabilities_score_as_scikit_learn_does(bench, classes, last, squash):
    names = ["accuracy", "auc", "pr_auc", "precision", "recall"]
    names.append({"type": "SensitivityAtSpecificity", "specificity": 0.5, "name": "sensitivity"})
    training = bench(classes=classes, layers=[last], task={"metrics": names})
    result, model = training.train_one("compiled")
    rows = training.draw(0).split.validation
    true = training.dataset.only_target.values[rows]
    positive = squash(np.asarray(model(training.dataset.inputs[0][rows])))[:, -1]
    at_thresholds = [
        (np.mean(positive[true == 0] > each), np.mean(positive[true == 1] > each))
        for each in np.linspace(0, 1, 200)
    ]
    expected = {
        "val_loss": metrics.log_loss(true, positive),
        "val_accuracy": metrics.accuracy_score(true, positive > 0.5),
        "val_auc": metrics.roc_auc_score(true, positive),
        "val_pr_auc": metrics.average_precision_score(true, positive),
        "val_precision": metrics.precision_score(true, positive > 0.5),
        "val_recall": metrics.recall_score(true, positive > 0.5),
        "val_sensitivity": max(rate for miss, rate in at_thresholds if miss <= 0.5),
    }
    assert {name: result.final[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_large_target_trains_and_is_scored_in_its_own_units(bench):
    training = bench(
        classes=0,
        layers=[dense(1)],
        task={"metrics": ["mae", "RootMeanSquaredError"]},
        matrix={"optimizer": "sgd", "learning_rate": 0.05, "epochs": 8},
    )
    result, model = training.train_one("compiled")
    split = training.draw(0).split
    answers = split.target_scalings["y"].undo(np.asarray(model(training.dataset.inputs[0]))[:, 0])
    errors = (answers - training.dataset.only_target.values)[split.validation]
    assert 100 < result.final["val_mae"] < training.dataset.only_target.values.std() / 2
    assert result.final["val_mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert result.final["val_loss"] == pytest.approx(np.square(errors).mean(), rel=1e-4)
    assert result.final["val_root_mean_squared_error"] == pytest.approx(
        math.sqrt(result.final["val_loss"]), rel=1e-4
    )


@pytest.fixture
def saved(tmp_path):
    """A .keras file with a frozen first layer, whose weights are all 0.25."""
    model = keras.Sequential(
        [keras.Input((6,)), keras.layers.Dense(4, trainable=False), keras.layers.Dense(3)]
    )
    model.set_weights([np.full(weight.shape, 0.25) for weight in model.weights])
    model.save(tmp_path / "model.keras")
    return str(tmp_path / "model.keras")


def test_a_files_weights_are_drawn_for_each_seed_unless_frozen_or_kept(bench, saved):
    source = bench(models={"m": {"file": saved}}).blueprint().source
    first, again, second = (source.build(seed).get_weights() for seed in (0, 0, 1))
    assert np.array_equal(first[2], again[2]) and not np.array_equal(first[2], second[2])
    assert np.all(second[0] == 0.25)
    kept = bench(models={"m": {"file": saved, "keep_weights": True}}).blueprint().source
    assert np.all(kept.build(1).get_weights()[2] == 0.25)


def test_a_frozen_base_is_kept_though_its_layers_are_named_like_the_head_s(bench, tmp_path):
    def block(flow):
        return keras.layers.BatchNormalization(name="norm")(keras.layers.Dense(6, name="d")(flow))

    base = keras.Model(inputs := keras.Input((6,)), block(inputs))
    base.trainable = False
    flow = keras.layers.Reshape((2, 3))(block(base(inputs := keras.Input((6,)))))
    flow = keras.layers.Bidirectional(keras.layers.SimpleRNN(2))(flow)
    model = keras.Model(inputs, keras.layers.Dense(3)(flow))
    model.set_weights([np.full(weight.shape, 0.25) for weight in model.weights])
    model.save(tmp_path / "model.keras")
    source = bench(models={"m": {"file": str(tmp_path / "model.keras")}}).blueprint().source
    kept = [bool(np.all(weight == 0.25)) for weight in source.build(0).get_weights()]
    assert kept == [True] * 6 + [False] * 14


def test_kept_weights_need_fixed_validation_rows(run, saved):
    with pytest.raises(InputError, match="keep_weights: a random split"):
        run(tables(models={"m": {"file": saved, "keep_weights": True}}))


def test_a_file_that_holds_python_code_is_refused(bench, tmp_path):
    layers = [keras.Input((6,)), keras.layers.Lambda(lambda x: x * 2), keras.layers.Dense(3)]
    keras.Sequential(layers).save(tmp_path / "code.keras")
    with pytest.raises(InputError, match="safe mode"):
        bench(models={"m": {"file": str(tmp_path / "code.keras")}}).blueprint()


def test_two_suites_do_not_share_a_module_of_the_same_name(run, tmp_path):
    sizes = []
    for width in (2, 7):
        folder = tmp_path / str(width)
        folder.mkdir()
        (folder / "sizes.py").write_text(f"WIDTH = {width}")
        (folder / "models.py").write_text(
            "from keras import Sequential, layers\nfrom sizes import WIDTH\n"
            "def build(shape, outputs): return Sequential([layers.Dense(WIDTH), layers.Dense(3)])"
        )
        (folder / "suite.toml").write_text(
            'task.data = "wine"\nmodels.m.builder = "models.py:build"\n'
            'matrix = { optimizer = "sgd", learning_rate = 0.1, batch_size = 200, epochs = 1 }'
        )
        sizes.append(run(folder / "suite.toml", seeds=1, engine="fit").models["m"].parameters)
    assert sizes == [14 * 2 + 3 * 3, 14 * 7 + 8 * 3]


def test_a_files_adapted_preprocessing_still_works(bench, tmp_path):
    tokens = np.random.default_rng(7).integers(0, 12, (50, 6))
    normalise, look_up = (
        keras.layers.Normalization(),
        keras.layers.IntegerLookup(output_mode="count"),
    )
    look_up.adapt(tokens)
    normalise.adapt(np.asarray(look_up(tokens)) * 9 + 100)
    model = keras.Sequential(
        [keras.Input((6,), dtype="int64"), look_up, normalise, keras.layers.Dense(3)]
    )
    model.save(tmp_path / "adapted.keras")
    training = bench(tokens=True, models={"m": {"file": str(tmp_path / "adapted.keras")}})
    built = training.blueprint().source.build(seed=1)
    built.layers[-1].set_weights(model.layers[-1].get_weights())
    np.testing.assert_allclose(built(tokens), model(tokens))


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        ("NoTestStep", "Add a test_step"),
        ("OwnMetrics", "Set scale_target = false"),
    ],
)
def test_a_model_that_would_be_scored_wrongly_is_refused(bench, builder, message):
    with pytest.raises(InputError, match=message):
        bench(classes=0, models={"m": {"builder": OWN + builder}}).blueprint()


def test_keras_objects_from_python_train_like_their_names(bench):
    parts = {"classes": 2, "layers": [dense(1)]}
    objects = bench(
        task={"loss": keras.losses.BinaryCrossentropy(), "metrics": keras.metrics.Recall()},
        matrix={"optimizer": [keras.optimizers.SGD(momentum=0.5), keras.optimizers.SGD()]},
        **parts,
    )
    names = bench(
        task={"metrics": "recall"}, matrix={"optimizer": {"type": "sgd", "momentum": 0.5}}, **parts
    )
    assert objects.train("compiled") == names.train("compiled")


def test_callbacks_take_a_function_know_a_metrics_direction_and_keep_to_their_own_files(
    run, tmp_path
):
    callbacks = [
        {"type": "LearningRateScheduler", "schedule": OWN + "freeze_after_first"},
        {"type": "EarlyStopping", "monitor": "val_accuracy", "patience": 2},
        {"type": "EarlyStopping", "monitor": "val_auc", "patience": 2},
        {"type": "CSVLogger", "filename": f"{tmp_path}/logs/{{trial}}.csv"},
    ]
    suite = tables({"metrics": ["accuracy", "auc"]}, {"epochs": 9}, [dense(3)], callback=callbacks)
    [trial] = run(suite).trials
    assert trial.history["val_loss"] == trial.history["val_loss"][:1] * 3
    assert [path.name for path in tmp_path.glob("logs/*")] == ["net-adam-lr=0.01-bs=16-seed=0.csv"]
    with pytest.raises(InputError, match="all trials would write there"):
        run(tables(callback=[{"type": "CSVLogger", "filename": "log.csv"}]))
    with pytest.raises(InputError, match='Did you mean "val_loss"'):
        run(tables(callback=[{"type": "EarlyStopping", "monitor": "val_los"}]))


def test_a_py_function_may_call_a_traced_function(run):
    [trial] = run(tables(layers=[{"type": OWN + "CallsBack"}, HEAD]), time_limit=30).trials
    assert trial.status is Status.FINISHED
