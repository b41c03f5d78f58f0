import csv
import math
import subprocess
import sys

import matplotlib
import pytest
from handmade import DIVERGES, FAILS, TARGET, by_rate, made, reaches
from PIL import Image
from support import dense, tables

from harness.errors import InputError
from harness.reporting.writing import (
    render_again,
    require_writable,
    save_results,
    write_run,
    write_summary,
)
from harness.results.records import read_results

GOOD = {0.1: [reaches(2)], 0.2: [reaches(None)]}


def write(results, out):
    write_run(results, out / results.name)
    write_summary(out, {results.name: results}, {})
    return out / results.name


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def rows(folder):
    with (folder / "trials.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_trials_csv_starts_with_its_fixed_columns(tmp_path):
    header, *body = rows(write(by_rate({0.1: [reaches(2), reaches(None), FAILS]}), tmp_path))
    assert header == [
        *("model", "optimizer", "learning_rate", "batch_size", "seed", "status"),
        *("epochs_to_target", "steps_to_target", "engine", "loss", "val_loss", "val_accuracy"),
        *("cell", "error"),
    ]
    assert [",".join(row[:9]) for row in body] == [
        "net,adam,0.1,16,0,converged,2,20,compiled",
        "net,adam,0.1,16,1,missed,,,compiled",
        "net,adam,0.1,16,2,error,,,compiled",
    ]


def test_no_name_is_a_formula_in_a_spreadsheet(tmp_path):
    models = {name: {"layers": [dense(3)]} for name in ("=1+1", "@a", "-a", "+a")}
    results = made(lambda cell, seed: DIVERGES | {"=b": [-1, -1]}, {"seeds": 1}, models=models)
    header, *body = rows(write(results, tmp_path))
    assert [row[0] for row in body] == ["'=1+1", "'@a", "'-a", "'+a"]
    assert body[0][header.index("cell")].startswith("'=")
    assert body[0][header.index("'=b")] == "-1.0"


def test_results_come_back_as_they_were_saved_with_nan_and_infinity(tmp_path):
    wild = {"val_accuracy": [0.1] * 3, "val_loss": [math.inf, -math.inf, math.nan]}
    check = {"name": "c", "metric": "loss", "trend": "falls"}
    results = by_rate({0.1: [wild, FAILS]}, check=[check], rank={"by": "epochs"})
    save_results(results, tmp_path)
    back = read_results(tmp_path)
    assert str(back.trials[0].history["val_loss"]) == "[inf, -inf, nan]"
    assert (back.suite, back.trials[1]) == (results.suite, results.trials[1])
    assert (back.outline, back.suite_cells) == (results.outline, results.suite_cells)
    assert back.to_json() == results.to_json()


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 99}', "newer harness")],
)
def test_results_that_cannot_be_read_are_refused_and_kept(tmp_path, content, message):
    (tmp_path / "made").mkdir()
    (tmp_path / "made" / "results.json").write_text(content)
    with pytest.raises(InputError, match=message):
        require_writable(tmp_path, ["made"])


def test_another_process_renders_the_same_bytes_without_tensorflow(tmp_path):
    with matplotlib.rc_context({"font.size": 30, "figure.facecolor": "red"}):
        for name in ("a", "b"):
            optimizers = {"optimizer": ["sgd", "adam"]}
            write(by_rate({0.1: [reaches(2)] * 5}, optimizers, extra={"name": name}), tmp_path)
    before = files(tmp_path)
    assert {"profile.png", "summary.md", "a/heat-maps.png"} < before.keys()
    for name in before:
        if not name.endswith(".json"):
            (tmp_path / name).unlink()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "harness", "report", tmp_path],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in imported and not imported & {"tensorflow", "keras", "matplotlib.pyplot"}
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "summary.md",
        "profile.png",
        "made/report.md",
        "made/trials.csv",
        "made/pairs.png",
    ],
)
def test_someone_elses_file_is_refused_before_training(tmp_path, name):
    (tmp_path / "made").mkdir()
    Image.new("L", (1, 1)).save(tmp_path / name, "png")
    with pytest.raises(InputError, match=f"{name.rpartition('/')[2]}: is not the harness's"):
        require_writable(tmp_path, ["made"])


@pytest.mark.parametrize("name", ["../up", "..", "a/b", "a\\b", "", "/abs", "readme.md"])
def test_a_suites_name_cannot_lead_out_of_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="Rename the suite"):
        require_writable(tmp_path, [name])


def test_our_stale_figures_go_and_other_files_stay(tmp_path):
    folder = write(by_rate(GOOD), tmp_path)
    require_writable(tmp_path, ["made"])
    (folder / "copy.png").write_bytes((folder / "curves.png").read_bytes())
    (folder / "convergence.png").write_text("mine")
    with pytest.raises(InputError, match=r"convergence\.png: is not the harness's"):
        render_again([folder])
    write(by_rate({0.1: [DIVERGES]}), tmp_path)
    assert {path.name for path in folder.glob("*.png")} == {"copy.png", "convergence.png"}


def test_rendering_again_leaves_a_projects_own_readme_alone(tmp_path):
    save_results(by_rate({0.1: [DIVERGES]}), tmp_path / "made")
    (tmp_path / "README.md").write_text("mine")
    render_again([tmp_path, tmp_path / "made"])
    assert files(tmp_path).keys() == {
        *("README.md", "made/results.json", "made/report.md", "made/trials.csv")
    }
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_run_confirms_its_winner_on_fresh_seeds_and_posts_its_summary(run, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    matrix = {"learning_rate": [1e-7, 0.1], "seeds": 5}
    results = run(tables(matrix=matrix, criterion=TARGET), out=tmp_path)
    best, folder = "net/adam/lr=0.1/bs=16", tmp_path / "suite"
    assert [(t.cell, t.seed) for t in results.confirmation] == [(best, s) for s in range(5, 10)]
    assert [(t.cell, t.seed) for t in results.trials if t.predictions] == [(best, 0)]
    assert len(rows(folder)) == 1 + 10
    assert {"confusion.png", "classes.png", "pairs.png"} < files(folder).keys()
    assert "flavanoids" in results.data.sample.columns
    posted = page.read_text(encoding="utf-8")
    assert posted.startswith("earlier step\n") and "On fresh seeds" in posted


def test_a_costly_winner_is_not_trained_again(run, monkeypatch):
    monkeypatch.setattr("harness.running.runner.cost_of", lambda prepared, cell: 60.0)
    assert run(tables(matrix={"learning_rate": [1e-7, 0.1], "seeds": 5})).confirmation == []


@pytest.mark.parametrize(
    ("data", "layers", "figure"),
    [
        ("digits", [{"type": "Flatten"}, dense(10, "softmax")], "samples.png"),
        ("price", [dense(1)], "predicted.png"),
    ],
)
def test_predictions_are_drawn_in_the_form_of_the_data(run, tmp_path, data, layers, figure):
    run(tables({"data": data}, layers=layers), out=tmp_path)
    assert f"]({figure})" in (tmp_path / "suite" / "report.md").read_text(encoding="utf-8")
    assert (tmp_path / "suite" / figure).is_file()


def test_a_ranking_metric_that_no_trial_reports_is_refused_before_training(run):
    with pytest.raises(InputError, match=r'rank\.by: no metric "val_acuracy"'):
        run(tables(rank={"by": "val_acuracy", "better": "higher"}))
