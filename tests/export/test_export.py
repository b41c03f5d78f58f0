import io
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import dense, tables

import harness
from harness import InputError
from harness.api import Result
from harness.export.predicting import write_predictions
from harness.options import Options
from harness.running.preparation import Draws, make_plan

OWN = Path(__file__).parents[1] / "training" / "own_code.py"

pytestmark = pytest.mark.usefixtures("one_worker_for_all")


@pytest.fixture
def table():
    generator = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "size": generator.normal(50, 20, 150).round(1),
            "colour": generator.choice(["red", "green", "blue"], 150),
            "age": generator.normal(9, 2, 150).round(1),
        }
    )
    score = frame["size"] + 30 * (frame["colour"] == "red") + generator.normal(0, 8, 150)
    frame.loc[::17, "age"] = np.nan
    return frame.assign(
        grade=pd.cut(score, [-np.inf, 48, 70, np.inf], labels=["-1", "=mid", "top"]).astype(str),
        price=(200_000 + 3000 * score).round(),
    )


def exported(run, suite, folder, **choice):
    """The result, the manifest, the exported trial and its validation rows."""
    result = Result(run(suite), Path.cwd())
    manifest = result.export(folder, with_data=True, **choice)
    [trial] = [t for t in result.raw.by_cell[manifest.cell] if t.seed == manifest.seed]
    plan = make_plan(result.raw.live_suite, Path.cwd(), None, Options(offline=True), known=True)
    rows = Draws(result.raw.live_suite, plan.dataset, [trial.seed])[trial.seed].split.validation
    return result, manifest, trial, rows


def retrained_loss(folder, capsys):
    runpy.run_path(str(folder / "retrain" / "train.py"))
    return float(capsys.readouterr().out.split()[-1])


def test_a_classifier_reproduces_its_trial_in_the_users_labels(run, table, tmp_path, capsys):
    suite = tables(
        {"data": table, "target": "grade", "drop": "price", "class_weight": "balanced"},
        {
            "optimizer": {"type": "SGD", "schedule": {"type": "CosineDecay", "decay_steps": 90}},
            "learning_rate": [1e-5, 0.3],
            "seeds": 3,
            "epochs": 6,
        },
        [
            dense(8, "relu", kernel_regularizer={"type": "L2"}),
            {"type": "Dropout", "rate": 0.1},
            dense(3),
        ],
    )
    out = tmp_path / "model"
    result, manifest, trial, rows = exported(run, suite, out)
    assert manifest.cell == result.best and manifest.trained.epoch == 6
    losses = sorted(t.final["val_loss"] for t in result.raw.by_cell[result.best])
    assert manifest.trained.scores["val_loss"] == pytest.approx(losses[1], rel=1e-5)
    assert retrained_loss(out, capsys) == pytest.approx(losses[1], rel=1e-4)
    assert "harness" not in (out / "retrain" / "train.py").read_text()

    shutil.rmtree(out / "retrain")
    assert sorted(path.name for path in out.iterdir()) == ["export.json", "model.keras"]
    answers = harness.predict(out, table.iloc[rows, ::-1])
    right = answers["prediction"] == table["grade"].iloc[rows]
    assert right.mean() == pytest.approx(trial.final["val_accuracy"])
    assert answers.filter(like="p(").sum(axis=1).tolist() == pytest.approx([1] * len(rows))

    (tmp_path / "new.csv").write_text("age;colour;size\n9;mauve;5\n;blue;59\n8;red;99\n")
    write_predictions(out, tmp_path / "new.csv", None)
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert printed["prediction"].tolist() == ["-1", "'=mid", "top"]
    with pytest.raises(InputError, match="exists already"):
        write_predictions(out, tmp_path / "new.csv", tmp_path / "new.csv")
    with pytest.raises(InputError, match="is not empty"):
        result.export(out)


def test_a_subclass_predicts_in_the_targets_units_without_its_project(run, table, tmp_path, capsys):
    project = tmp_path / "project"
    project.mkdir()
    shutil.copy(OWN, project / "exported_models.py")
    suite = tables(
        {"data": table, "target": "price", "drop": "grade", "kind": "regression"},
        models={"m": {"builder": f"{project}/exported_models.py:Subclassed"}},
    )
    out = tmp_path / "model"
    _, _, trial, rows = exported(run, suite, out)
    shutil.rmtree(project)
    errors = harness.predict(out, table.iloc[rows])["prediction"] - table["price"].iloc[rows]
    assert errors.abs().mean() == pytest.approx(trial.final["val_mae"], rel=1e-4)
    assert retrained_loss(out, capsys) == pytest.approx(trial.final["val_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("target", "units", "metrics"),
    [("price", 1, ["mae"]), ("grade", 3, ["accuracy", {"type": "F1Score", "average": "macro"}])],
)
def test_the_script_scores_its_metrics_as_the_trial_did(
    run, table, tmp_path, target, units, metrics
):
    task = {"data": table[["size", target]], "target": target, "metrics": metrics}
    _, _, trial, _ = exported(run, tables(task, {}, [dense(units)]), tmp_path / "model")
    scores = runpy.run_path(str(tmp_path / "model" / "retrain" / "train.py"))["scores"]
    measured = {f"val_{name}": value for name, value in scores.items() if name != "loss"}
    assert len(measured) == len(metrics)
    assert measured == pytest.approx({name: trial.final[name] for name in measured}, rel=1e-4)


def test_an_own_layer_is_carried_along_and_whole_number_labels_stay_numbers(run, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    y = np.where(x[:, 0] > 0, 7, 3)
    models = {"m": {"builder": f"{OWN}:with_own_layer"}}
    suite = tables({"data": (x, y)}, {"learning_rate": 0.1}, models=models)
    _, manifest, trial, rows = exported(run, suite, tmp_path / "model")
    assert manifest.trained.custom_objects[0].endswith("own_code.py:Doubled")
    right = harness.predict(tmp_path / "model", x[rows])["prediction"] == y[rows]
    assert right.mean() == pytest.approx(trial.final["val_accuracy"])


def test_images_are_predicted_by_name_with_the_epoch_that_a_callback_restored(run, tmp_path):
    generator = np.random.default_rng(0)
    for label, brightness in (("dark", 60), ("light", 190)):
        (tmp_path / "images" / label).mkdir(parents=True)
        for index in range(15):
            pixels = generator.integers(brightness - 50, brightness + 50, (8, 8, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "images" / label / f"{index:02}.png")
    # Watching for the highest loss restores an early epoch.
    restore = {"type": "EarlyStopping", "mode": "max", "patience": 2, "restore_best_weights": True}
    suite = tables(
        {"data": tmp_path / "images"},
        {"epochs": 9, "learning_rate": 0.05},
        [{"type": "GlobalAveragePooling2D"}, dense(1, "sigmoid")],
        callback=[restore],
    )
    _, manifest, trial, rows = exported(run, suite, tmp_path / "model")
    losses = trial.history["val_loss"]
    assert manifest.trained.epoch == np.argmax(losses) + 1 < len(losses)
    assert trial.final["val_loss"] == pytest.approx(max(losses))
    answers = harness.predict(tmp_path / "model", tmp_path / "images").iloc[rows]
    chances = [row[f"p({row['file'].split('/')[0]})"] for _, row in answers.iterrows()]
    assert -np.log(chances).mean() == pytest.approx(max(losses), rel=1e-4)


def test_changed_data_is_said_and_a_newer_export_is_refused(run, table, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    suite = tables({"data": tmp_path / "t.csv", "target": "grade", "drop": "price"})
    run(suite, out=tmp_path / "reports")
    table.iloc[10:].to_csv(tmp_path / "t.csv", index=False)
    result = harness.load(tmp_path / "reports" / "suite")
    with pytest.raises(InputError, match=r'Did you mean "net/adam/lr=0\.01/bs=16"'):
        result.export(tmp_path / "model", cell="net/adam/lr=0.1/bs=16", suite=suite)
    with pytest.raises(InputError, match=r"where <outside>/t\.csv is\. Name the suite"):
        result.export(tmp_path / "model")
    assert "This is not the run's trial" in str(result.export(tmp_path / "model", suite=suite))
    (tmp_path / "model" / "export.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="newer harness"):
        harness.predict(tmp_path / "model", table)


def test_a_script_with_no_main_guard_trains_a_builder_of_its_own_on_several_inputs(tmp_path):
    (tmp_path / "script.py").write_text("""
import numpy as np
import harness

print("started")
x = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 200, 3))))
y = np.where(x["a"][:, 0] > x["b"][:, 1], "yes", "no")

def build(input_shape, outputs):
    import keras
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shape.items()}
    joined = keras.layers.Concatenate()(list(inputs.values()))
    return keras.Model(inputs, keras.layers.Dense(outputs)(joined))

matrix = dict(optimizer="adam", learning_rate=np.logspace(-5, -1, 2), batch_size=16, epochs=5)
suite = {"task": {"data": (x, y)}, "models": {"mine": build}, "matrix": matrix}
result = harness.run(suite, seeds=2, jobs=1, timing=False)
print(result.best, len(result.trials), len(result.epochs), result.cells.index[0] == result.best)
print("mine" in result._repr_markdown_())
result.export("model")
print((harness.predict("model", x)["prediction"] == y).mean() > 0.9)
""")
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed == "started\nmine/adam/lr=0.1/bs=16 4 20 True\nTrue\nTrue\n"


def test_a_model_of_text_reproduces_its_trial_and_only_its_export_holds_words(
    run, table, tmp_path, capsys
):
    table["note"] = [f"a zebra of {grade} grade, no. {n}" for n, grade in enumerate(table["grade"])]
    suite = tables({"data": table, "target": "grade", "drop": "price"}, {"epochs": 8})
    result, _, trial, rows = exported(run, suite, tmp_path / "m")
    assert trial.engine == "compiled"
    assert "zebra" not in result.raw.model_dump_json()
    answers = harness.predict(tmp_path / "m", table.iloc[rows].drop(columns="grade"))
    chances = [answers.loc[row, f"p({table['grade'][row]})"] for row in rows]
    assert -np.log(chances).mean() == pytest.approx(trial.final_value("val_loss"), rel=1e-4)
    assert retrained_loss(tmp_path / "m", capsys) == pytest.approx(-np.log(chances).mean(), 1e-4)


def test_a_forecast_from_the_last_rows_is_the_trials_own(run, table, tmp_path, capsys):
    table["day"] = pd.date_range("2024-01-01", periods=150)
    task = {"data": table, "target": "size", "window": 3, "horizon": 2, "validation": 0.01}
    suite = tables(task, layers=[{"type": "Flatten"}, dense(2)])
    _, _, trial, rows = exported(run, suite, tmp_path / "m")
    answer = harness.predict(tmp_path / "m", table[:-2])
    assert (len(rows), answer.pop("after").tolist()) == (1, ["2024-05-27"])
    error = np.abs(answer.to_numpy() - table["size"][-2:].to_numpy()).mean()
    assert error == pytest.approx(trial.final_value("val_mae"), rel=1e-4)
    assert retrained_loss(tmp_path / "m", capsys) == pytest.approx(trial.final["val_loss"], 1e-4)


X = np.random.default_rng(3).normal(size=(60, 4)).astype("float32")
TARGETS = {
    "sale price": 300_000 + 40_000 * X[:, 0],
    "kind": np.array(["cat", "dog", "eel"])[np.digitize(X[:, 1], [-0.2, 0.9])],
    "file": (X[:, 1:] > 0.4).astype(int),
}


def test_several_targets_are_predicted_by_name_and_trained_again(run, tmp_path, capsys):
    task = {"data": (X, TARGETS), "class_weight": "balanced", "loss_weights": {"kind": 3}}
    out = tmp_path / "model"
    _, _, trial, rows = exported(run, tables(task, layers=[dense(5, "tanh")]), out)
    frame = harness.predict(out, X[rows])
    assert list(frame)[:3] == ["sale price", "kind", "p(kind=cat)"]
    mae = np.abs(frame["sale price"] - TARGETS["sale price"][rows]).mean()
    assert mae == pytest.approx(trial.final["val_sale_price_mae"], rel=1e-4)
    right = np.mean(frame["kind"] == TARGETS["kind"][rows])
    assert right == pytest.approx(trial.final["val_kind_accuracy"])
    assert retrained_loss(out, capsys) == pytest.approx(trial.final["val_loss"], rel=1e-4)
    np.save(tmp_path / "new.npy", X[rows])
    for name in ("said.csv", "said.npz"):
        write_predictions(out, tmp_path / "new.npy", tmp_path / name)
    given = frame[[f"p(file={label})" for label in range(3)]].to_numpy() > 0.5
    lists = [np.flatnonzero(row).tolist() for row in given]
    assert list(map(json.loads, pd.read_csv(tmp_path / "said.csv")["file"])) == lists
    np.testing.assert_array_equal(np.load(tmp_path / "said.npz")["file"], given)


COMPILES = """
import keras

def quartic(true, given):
    return keras.ops.mean((true - given) ** 4, axis=-1)

def build(shape, outputs):
    inputs = keras.Input(shape)
    model = keras.Model(inputs, [keras.layers.Dense(n, name=k)(inputs) for k, n in outputs.items()])
    losses = {"b": quartic, "a": keras.losses.Huber(0.3)}
    model.compile("sgd", losses, {"a": 5.0, "b": 0.1}, {"a": ["mse"], "b": [quartic]})
    return model
"""


SETTINGS = """
import keras

def build(batch_size, width=3):
    layers = [keras.layers.Dense(width + batch_size // 8, "tanh"), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((13,)), *layers])
    model.compile(keras.optimizers.SGD(0.2, momentum=0.5), "sparse_categorical_crossentropy")
    return model
"""


@pytest.mark.parametrize("named", [{"learning_rate": 0.03}, {"optimizer": "rmsprop"}])
def test_the_script_calls_the_builder_and_keeps_its_settings_as_the_trial_did(
    run, tmp_path, capsys, named
):
    (tmp_path / "settings.py").write_text(SETTINGS)
    suite = tables(
        {"shuffle": False}, models={"net": {"builder": f"{tmp_path / 'settings.py'}:build"}}
    )
    suite["matrix"] = {"batch_size": 16, "epochs": 2, "seeds": 1} | named
    trial = exported(run, suite, tmp_path / "m")[2]
    assert retrained_loss(tmp_path / "m", capsys) == pytest.approx(trial.final["val_loss"], 1e-4)


def test_the_script_trains_with_the_builders_own_losses_and_weights(run, tmp_path, capsys):
    (tmp_path / "compiles.py").write_text(COMPILES)
    models = {"net": {"builder": f"{tmp_path / 'compiles.py'}:build"}}
    y, out = {"b": X[:, 0] + 1, "a": 3 * X[:, 1]}, tmp_path / "model"
    suite = tables({"data": (X, y), "kind": "regression"}, models=models)
    _, _, trial, rows = exported(run, suite, out)
    said = harness.predict_arrays(out, X[rows])
    quartic = np.mean((said["b"] - y["b"][rows]) ** 4)
    assert quartic == pytest.approx(trial.final["val_b_quartic"], rel=1e-4)
    total = 0.1 * quartic + 5 * trial.final["val_a_loss"]
    assert [trial.final["val_loss"], retrained_loss(out, capsys)] == pytest.approx(
        [total] * 2, 1e-4
    )
