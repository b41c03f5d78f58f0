"""Saved results stand on their own, and those of the first release still open."""

import json
import shutil
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import pandas as pd
import pytest
from handmade import made, reaches
from support import tables

import harness
from harness.analysis.checks import judge_checks
from harness.errors import InputError
from harness.gate.verdict import compare
from harness.reporting.writing import render_again, save_results
from harness.results.public_paths import public_results
from harness.results.records import parse_results, read_results, suite_fields
from harness.running.store import STORE_FILE, open_store
from harness.suite.loading import load_suite

SHOP = Path("reports/shop")
RENDERED = ("report.md", "trials.csv", "benchmark.json")


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_released_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "released", tmp_path / "copy"))


@pytest.fixture
def _one_worker(pool, monkeypatch):
    for module in ("exporting", "predicting"):
        monkeypatch.setattr(
            f"harness.export.{module}.start_pool", lambda *_, **__: nullcontext(pool)
        )


def rendered():
    return [(SHOP / name).read_text(encoding="utf-8") for name in RENDERED]


def test_format_1_gets_the_cells_and_the_outline_that_its_suite_gives():
    results = read_results(SHOP)
    today = suite_fields(load_suite("shop.toml").suite, "regression")
    assert (results.suite_cells, results.outline) == (today["suite_cells"], today["outline"])
    assert [cell.id for cell in results.cells] == [
        "net(width=2)/adam/lr=0.1/bs=8",
        "net(width=2)/sgd(momentum=0.9)/lr=0.1/bs=8",
        "net(width=4)/adam/lr=0.1/bs=8",
        "net(width=2)/adam/lr=0.1/bs=8/epochs=3",
        "net(width=4)/adam/lr=0.1/bs=8/epochs=3",
    ]
    assert (results.format_version, results.outline.directions) == (2, {"miss": "lower"})


def test_a_check_still_knows_of_the_cells_that_a_filter_left_out():
    results = parse_results(read_results(SHOP).to_json())
    assert judge_checks(results)[1].evidence == (
        "net(width=2)/adam/lr=0.01/bs=8 was not run; it holds in 5 of its 8 cells"
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_suite_that_is_refused_today_stops_nothing_but_an_export(version, monkeypatch):
    monkeypatch.setattr("harness.reporting.report.draw_figures", lambda _: ([], [], []))
    [before] = render_again([SHOP]).values()
    expected = rendered()
    if version == 2:
        save_results(before, SHOP)
    saved = json.loads((SHOP / "results.json").read_bytes())
    suite = saved["suite"]
    for table in (suite, suite["matrix"], suite["criterion"], suite["check"][0], suite["compare"]):
        table["withdrawn"] = True
    suite["task"]["validation"] = 7
    # No suite may give a share of seeds together with an epoch.
    (suite["check"] if version == 1 else saved["outline"]["checks"])[1]["epoch"] = 1
    (SHOP / "results.json").write_text(json.dumps(saved))

    render_again([SHOP])
    assert rendered() == expected
    result = harness.load(SHOP)
    assert result.best == "net(width=4)/adam/lr=0.1/bs=8/epochs=3"
    assert compare({"shop": before}, {"shop": result.raw}).exit_status == 0
    with pytest.raises(InputError, match="in the saved suite, and so cannot train it again"):
        result.export("again")


def test_cells_keep_their_ids_whatever_python_gave_as_an_argument():
    values = [len, None, float("inf"), (1, 2), Path("w.h5"), range(3), {"a": (1,)}]
    models = {"m": {"builder": "net.py:build", "arguments": {"x": values}}}
    optimizer = {"type": "SGD", "clipnorm": None}
    results = made(lambda *_: reaches(2), {"seeds": 1, "optimizer": optimizer}, models=models)
    assert results.cells[0].model.arguments["x"] is len
    assert [cell.id for cell in parse_results(results.to_json()).cells] == list(results.by_cell)


def test_released_results_give_the_released_trials_and_benchmarks(monkeypatch):
    monkeypatch.setattr("harness.reporting.report.draw_figures", lambda _: ([], [], []))
    released = rendered()
    render_again([SHOP])
    assert rendered()[1:] == released[1:]


def test_a_released_store_keeps_its_trials():
    with closing(sqlite3.connect(Path("store", STORE_FILE))) as database:
        keys = database.execute("SELECT definition, machine, seed FROM trials").fetchall()
    with open_store(Path("store")) as store:
        trials = [store.trials(key, [machine])[seed][1] for key, machine, seed in keys]
    histories = {(trial.cell, trial.seed): trial.history for trial in trials}
    assert histories == {(t.cell, t.seed): t.history for t in read_results(SHOP).trials}


@pytest.mark.usefixtures("_one_worker")
def test_a_released_export_predicts_as_it_did():
    expected = pd.read_csv("expected.csv")["prediction"]
    found = harness.predict("model", "new.csv")["prediction"]
    assert list(found) == pytest.approx(list(expected), rel=1e-5)


@pytest.mark.usefixtures("_one_worker")
def test_an_export_from_saved_results_gives_the_builder_its_hidden_path(run, tmp_path):
    (tmp_path / "width.txt").write_text("3")
    Path("sized.py").write_text(
        "import pathlib, net\n"
        "def build(shape, outputs, file):\n"
        "    return net.build(shape, outputs, int(pathlib.Path(file).read_text()))\n"
    )
    model = {"builder": "sized.py:build", "arguments": {"file": str(tmp_path / "width.txt")}}
    suite = tables(models={"net": model})
    save_results(public_results(run(suite), Path.cwd()), Path("saved"))
    result = harness.load("saved")
    assert result.best == "net(file=<outside>/width.txt)/adam/lr=0.01/bs=16"
    loss = result.export("again", suite=suite).trained.last_val_loss
    assert loss == pytest.approx(result.raw.trials[0].final["val_loss"], rel=1e-4)
