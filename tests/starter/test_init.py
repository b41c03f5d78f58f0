import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness.data.readers.loading import load_dataset
from harness.data.splitting import make_split
from harness.errors import InputError
from harness.reporting.report import render_report
from harness.starter.initialising import initialise
from harness.suite.loading import load_suite

GENERATOR = np.random.default_rng(0)
SIZE = GENERATOR.uniform(30, 200, 120).round(1)
HOMES = pd.DataFrame(
    {
        "id": GENERATOR.permutation(120),
        "size": SIZE,
        "town": ["Oslo", "Lima", "Lima"] * 40,
        "garden": ["x", "", "", "", ""] * 24,
        "price": (200_000 + 2500 * SIZE + GENERATOR.normal(0, 20_000, 120)).round(-2),
    }
)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HOMES.to_csv("homes.csv", index=False)


def init(data="homes.csv", target="price", *settings, out="suite.toml", force=False):
    """What init says, and the tables that it wrote."""
    account = initialise(Path(data), target, Path(out), list(settings), force)
    return account, tomllib.loads(Path(out).read_text(encoding="utf-8"))


def dataset_of(path):
    loaded = load_suite(path)
    return load_dataset(loaded.suite.task, loaded.folder, True)


def test_the_guesses_are_said_and_stand_in_the_file():
    account, suite = init(out="suites/homes.toml")
    assert suite["task"] == {
        "data": "../homes.csv",
        "target": "price",
        "kind": "regression",
        "validation": 0.2,
        "drop": ["id"],
        "categories": ["town", "garden"],
    }
    for line in ("Rows: 120 (96 training", 'categories "Lima", "Oslo"', "id  it is an id"):
        assert line in account
    features = dataset_of("suites/homes.toml").feature_names
    assert features == ("size", "town=Lima", "town=Oslo", "garden=x")


def test_large_prices_train_to_the_linear_baseline_in_their_own_units(run):
    suite = init()[1]
    # Noise of deviation 20,000 has a mean absolute value of 16,000.
    assert 14_000 < suite["criterion"]["at_most"] < 20_000
    suite["matrix"] |= {"model": "linear", "optimizer": "adam", "learning_rate": 0.01, "seeds": 3}
    errors = [trial.history["val_mae"][-1] for trial in run(suite).trials]
    assert 12_000 < np.mean(errors) < 21_000


def test_a_rare_class_is_positive_weighted_and_judged_by_pr_auc(run):
    HOMES.drop(columns="price").assign(cheap=(HOMES["price"].rank() <= 102) * 1).to_csv("homes.csv")
    suite = init(target="cheap")[1]
    assert (suite["task"]["positive"], suite["task"]["class_weight"]) == ("0", "balanced")
    assert suite["criterion"]["metric"] == "val_pr_auc"
    suite["matrix"] |= {"model": "mlp", "optimizer": "adam", "learning_rate": 0.01, "seeds": 1}
    assert run(suite).trials[0].history["val_pr_auc"][-1] > 0.7


def test_init_settles_a_kind_that_run_would_ask_about():
    HOMES.assign(price=3 + SIZE // 40).to_csv("homes.csv", index=False, header=False, sep=";")
    suite = init(target="4")[1]
    assert (suite["task"]["target"], suite["task"]["header"]) == (4, False)
    assert dataset_of("suite.toml").only_target.kind == "regression"
    assert len(init("homes.csv", "4", "kind=multiclass", force=True)[1]["models"]) == 2
    assert dataset_of("suite.toml").only_target.classes == ("3.0", "4.0", "5.0", "6.0", "7.0")


def test_names_stay_text():
    names = {"town": 'to"wn\\ ] # \x1b[31m', "price": "[matrix] ''' = 1"}
    HOMES.rename(columns=names).to_csv("wine", index=False)
    account, suite = init("wine", names["price"])
    assert (suite["task"]["target"], suite["task"]["categories"][0]) == tuple(names.values())[::-1]
    assert "\x1b" not in account
    assert len(dataset_of("suite.toml")) == 120


def test_a_message_says_how_to_give_init_the_key():
    HOMES.assign(size=["unknown", *SIZE[1:]]).to_csv("homes.csv", index=False)
    with pytest.raises(InputError, match=r'"unknown" is not a number.*--set KEY=VALUE'):
        init()
    assert not Path("suite.toml").exists()
    task = init("homes.csv", "price", "missing=unknown", "drop=town", "drop=garden")[1]["task"]
    assert (task["missing"], task["drop"]) == (["unknown"], ["id", "town", "garden"])


def test_a_file_is_replaced_only_when_that_is_asked_for():
    Path("suite.toml").write_text("# mine")
    with pytest.raises(InputError, match=r"exists.*--force"):
        init()
    with pytest.raises(InputError, match=r"should end in \.toml"):
        init(out="homes.csv", force=True)
    assert Path("suite.toml").read_text() == "# mine"
    assert init(force=True)[1]["title"] == "homes.csv"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent.csv", "price"), "absent.csv: no such file"),
        (("homes.csv", None), 'with --target: "id", "size"'),
        (("homes.csv", "price", "knid=binary"), 'no key "knid". Did you mean "kind"'),
        (("homes.csv", "price", "binary"), "should look like kind=regression"),
        (("homes.csv", "price", "test_data=3"), "3: no such file"),
        (("homes.csv", "price", "target=size"), "target is given by --target too"),
        (("homes.csv", "price", "data=homes.csv"), "data is given by init's first argument too"),
        (("homes.csv", None, "target=size", "target=price"), "target is given twice"),
        (("homes.csv", "price", "scale=none", "scale=pixels"), "scale is given twice"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        init(*arguments)


@pytest.mark.parametrize("form", ["folder", "grey arrays", "sequences"])
def test_both_models_train_on_images_and_arrays(run, form):
    y = np.arange(24) % 3
    x = (GENERATOR.integers(60, size=(24, 8, 8)) + 90 * y[:, None, None]).astype(np.uint8)
    if form == "folder":
        for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
            Path(f"data.d/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"data.d/{label}/{index}.png")
    elif form == "grey arrays":
        np.savez("data.npz", x=x, y=y)
    else:
        np.savez("data.npz", x=x * 1.5, y=x[:, :2, :2] * 0.5)
    suite = init("data.d" if form == "folder" else "data.npz", None)[1]
    assert suite["task"].get("scale") == ("standard" if form == "sequences" else None)
    assert ('# scale = "pixels"' in Path("suite.toml").read_text()) == (form != "sequences")
    suite["matrix"] |= {"optimizer": "adam", "learning_rate": 0.003, "seeds": 1}
    losses = {trial.cell.split("/")[0]: trial.history["loss"] for trial in run(suite).trials}
    assert list(losses) == ["linear", "cnn"]
    assert all(loss[-1] < loss[0] for loss in losses.values())


def test_repeated_metrics_are_all_kept():
    assert init("homes.csv", "price", "metrics=mse", "metrics=mae")[1]["task"]["metrics"] == [
        "mse",
        "mae",
    ]


def test_a_table_of_pixels_is_written_as_one():
    pixels = pd.DataFrame(GENERATOR.integers(256, size=(60, 64))).add_prefix("p")
    pixels.assign(label=np.arange(60) % 3).to_csv("homes.csv", index=False)
    assert init(target="label")[1]["task"]["scale"] == "pixels"


@pytest.mark.parametrize(
    ("form", "key", "value"),
    [
        ("dates", "split_by_time", "day"),
        ("dates with a gap", "split", "time"),
        ("windows", "split", "time"),
    ],
)
def test_a_split_by_time_stands_in_the_file(form, key, value):
    days = pd.date_range("2022-05-01", periods=120)
    HOMES.assign(day=days.where((days != days[7]) | (form == "dates"))).to_csv("homes.csv")
    windows = np.lib.stride_tricks.sliding_window_view(GENERATOR.normal(size=125), 6)
    np.savez("windows.npz", x=windows[:, :5], y=windows[:, 5])
    source = ("windows.npz", None) if form == "windows" else ("homes.csv", "price")
    assert init(*source)[1]["task"][key] == value
    split = make_split(load_suite("suite.toml").suite.task, dataset_of("suite.toml"), 3)
    assert split.validation.tolist() == list(range(96, 120))
    account, suite = init(*source, "split=random", force=True)
    assert [key for key in suite["task"] if "split" in key] == ["split"]
    assert "WARNING: The rows are" in account


def test_text_and_several_targets_give_a_suite_that_trains(run):
    sold = np.arange(120) % 10 == 0
    notes = [
        f"home {row} is {'a bargain' if each else 'too dear'}" for row, each in enumerate(sold)
    ]
    tags = ["old", "big|old", "big"] * 40
    HOMES.assign(sold=sold, note=notes, tags=tags).to_json("h.jsonl", orient="records", lines=True)
    account, suite = init("h.jsonl", ["sold", "price", "tags"])
    kinds = {"sold": "binary", "price": "regression", "tags": "multilabel"}
    assert (suite["task"]["kind"], suite["task"]["text"]) == (kinds, ["note"])
    assert suite["task"]["class_weight"] == {"sold": "balanced"}
    assert suite["criterion"] == {"metric": "val_sold_pr_auc", "at_least": 0.99}
    assert 'Target "tags": A linear model scores a validation pr_auc of' in account
    suite["matrix"] |= {"learning_rate": 0.02, "seeds": 1}
    assert [trial.final_value("val_sold_pr_auc") for trial in run(suite).trials] == [1, 1]


def test_a_forecast_has_to_beat_repeating_the_last_value(run):
    days = pd.date_range("2024-01-01", periods=60)
    pd.DataFrame({"day": days, "units": 7 * np.arange(60)}).to_csv("sales.csv", index=False)
    _, suite = init("sales.csv", "units", "window=4", "horizon=2")
    assert suite["task"]["split_by_time"] == "day"
    assert suite["criterion"] == {"metric": "val_mae", "at_most": 10.4}
    assert dataset_of("suite.toml").input_shapes == (4, 1)
    del suite["models"]["mlp"]
    suite["matrix"] |= {"learning_rate": [1e-6, 0.03], "seeds": 1}
    report, _ = render_report(run(suite))
    assert "Repeating the last value gives a validation MAE of 10.5 " in report
    assert "10.50, which 1 of 2 cells beat" in report
