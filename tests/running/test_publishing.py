"""Saving results that are made by hand, for suites in real files."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from handmade import made, reaches, timing
from support import tables

import harness
from harness.errors import InputError
from harness.reporting.writing import render_again, require_writable
from harness.results.records import read_results
from harness.running.publishing import publish, publish_run
from harness.running.store import open_store
from harness.suite.loading import load_suite, suite_for_model, suite_from_tables

SUITE = """
task.data = "wine"
models.net.layers = [{ type = "Dense", units = 3 }]
matrix = { optimizer = "adam", learning_rate = [0.1, 0.2], batch_size = 16, epochs = 10, seeds = 3 }
"""


@pytest.fixture(autouse=True)
def _in_a_project_without_figures(tmp_path, monkeypatch):
    for name in ("churn", "fraud"):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "suite.toml").write_text(SUITE)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("harness.reporting.report.draw_figures", lambda _: ([], [], []))


def save(source="churn/suite.toml", seeds=None, where=None, out="reports", error=None):
    """Returns the name of the folder that was written. With `error`, rate 0.2 fails."""
    loaded = load_suite(source, seeds).only(where) if isinstance(source, str) else source
    matrix = {
        "learning_rate": [cell.learning_rate for cell in loaded.cells],
        "seeds": loaded.suite.matrix.seeds,
    }
    results = made(
        lambda cell, _: None if error and cell.learning_rate == 0.2 else reaches(2),
        matrix,
        criterion=None,
        extra={"name": loaded.name, "suite": loaded.suite},
    )
    trials = [t.model_copy(update={"error": t.error and error}) for t in results.trials]
    with open_store(None) as store:
        finished = [(loaded, results.replace(trials=trials))]
        return publish_run(finished, {}, Path(out), store, {}, print)[0].name


def test_a_filtered_run_keeps_the_full_one_and_its_verdict():
    save(error="no")
    full = Path("reports/suite/results.json").read_bytes()
    assert save(where={"learning_rate": 0.1}) == "suite-partial"
    assert save(where={"learning_rate": 0.1}) == "suite-partial"
    assert save(seeds=1) == "suite-partial-2"
    assert Path("reports/suite/results.json").read_bytes() == full
    assert "1 of 1 suite failed" in Path("reports/README.md").read_text(encoding="utf-8")


def test_a_filtered_run_that_fails_is_not_hidden_by_an_earlier_pass():
    save()
    save(where={"learning_rate": 0.2}, error="no")
    assert "1 of 2 suites failed" in Path("reports/summary.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("out", ["reports", "../elsewhere"])
def test_two_suites_of_one_name_each_keep_their_folder(out):
    order = ["churn", "fraud", "churn", "fraud"]
    assert [save(f"{name}/suite.toml", out=out) for name in order] == ["suite", "suite-2"] * 2


@pytest.mark.parametrize("out", ["reports", "../elsewhere"])
def test_a_suite_replaces_its_own_results_when_moved_or_edited(out, tmp_path, monkeypatch):
    save(seeds=1, out=out)
    monkeypatch.chdir(shutil.copytree(tmp_path / "project", tmp_path / "clone"))
    assert save(seeds=4, out=out) == "suite"
    Path("churn/suite.toml").write_text(SUITE.replace("seeds = 3", "seeds = 2").replace("0.1", "1"))
    assert save(out=out) == "suite"


def test_unnamed_dictionaries_are_one_suite_only_for_one_task():
    def given(data, rate, seeds=None):
        tables = load_suite("churn/suite.toml").suite.model_dump(exclude_unset=True)
        tables["task"]["data"], tables["matrix"]["learning_rate"] = data, rate
        return suite_from_tables("suite", tables, seeds)

    suites = [given("wine", 0.1), given("digits", 0.1), given("wine", 0.3), given("wine", 0.3, 1)]
    assert list(map(save, suites)) == ["suite", "suite-2", "suite", "suite-partial"]


def test_timings_of_two_files_of_one_name_are_both_kept():
    def time(file):
        loaded = suite_for_model(file, "4", 2, [])
        timed = {"trials": [], "timings": [timing(loaded.cells[0].step_id, 1, 2, 9)]}
        results = made(lambda *_: reaches(2), extra={"name": "net", "suite": loaded.suite} | timed)
        with open_store(None) as store:
            return publish(loaded, results, Path("timings"), store, None, print)[0].name

    assert [time(f"{folder}/net.keras") for folder in "aba"] == ["net", "net-2", "net"]


def test_a_file_written_during_training_is_kept_and_so_are_the_results(capsys):
    Path("reports/suite").mkdir(parents=True)
    require_writable(Path("reports"), ["suite"])
    theirs = [Path("reports/README.md"), Path("reports/suite/trials.csv")]
    for path in theirs:
        path.write_text("mine")
    save()
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    assert len(read_results(Path("reports/suite")).trials) == 6
    assert "README.md: is not the harness's, and is kept" in capsys.readouterr().out


def test_the_remedy_for_truncated_results_works():
    save()
    Path("reports/suite/results.json").write_text('{\n"format_v')
    with pytest.raises(InputError, match="Delete or move that file"):
        require_writable(Path("reports"), ["suite"])
    Path("reports/suite/results.json").unlink()
    require_writable(Path("reports"), ["suite"])
    assert save() == "suite"


def test_no_file_names_a_path_outside_the_project_and_the_suite_is_found_again(
    tmp_path, monkeypatch
):
    out, page = tmp_path / "elsewhere", tmp_path / "page.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    save(out=out, error=f"no '{tmp_path}/a.txt' and no {tmp_path}/project/churn/b.txt")
    for path in [page, *out.rglob("*.*")]:
        text = path.read_text(encoding="utf-8")
        assert tmp_path.name[:9] not in text and "../project" not in text
    result = harness.load(out / "suite")
    assert result.raw.trials[-1].error == "no '<outside>/a.txt' and no churn/b.txt"
    assert result.folder == tmp_path / "project" / "churn"
    monkeypatch.chdir(tmp_path / "project" / "fraud")
    assert harness.load(out / "suite").folder is None


def test_rendering_into_a_read_only_folder_gives_a_message(monkeypatch):
    save()
    opened = Path.open

    def refuse(path, mode="r", **settings):
        if "w" in mode:
            raise OSError(errno.EROFS, "Read-only file system")
        return opened(path, mode, **settings)

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(InputError, match="suite: cannot be written"):
        render_again([Path("reports")])


def test_unnamed_dictionaries_with_other_arrays_of_one_shape_are_both_kept(run):
    def saved(shift):
        data = np.arange(80.0).reshape(40, 2) ** 2 % 7 + shift, np.arange(40) % 3
        run(tables({"data": data}, {"epochs": 1}), out=Path("out"))
        return sorted(path.parent.name for path in Path("out").glob("*/results.json"))

    assert [saved(0), saved(0), saved(1)] == [["suite"], ["suite"], ["suite", "suite-2"]]
