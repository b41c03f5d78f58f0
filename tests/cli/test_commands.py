import subprocess
import sys

import pandas as pd
import pytest

from harness.cli import commands
from harness.data.readers import built_in
from harness.results.records import read_results

SUITE = """
[task]
data = "wine"

[models.net]
layers = [{ type = "Dense", units = 3, activation = "softmax" }]

[matrix]
optimizer = ["sgd", "adam"]
learning_rate = [1e-7, 0.1]
batch_size = 16
seeds = 2
epochs = 3

[criterion]
metric = "val_accuracy"
at_least = 0.9

[[check]]
name = "A tiny rate gets there"
where = { learning_rate = 1e-7 }
min_converged = 1.0
"""


@pytest.fixture
def in_process(tmp_path, monkeypatch, capsys):
    """Like `command`, for tests that must patch the product."""
    monkeypatch.chdir(tmp_path)

    def main(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *arguments])
        with pytest.raises(SystemExit) as exit:
            commands.main()
        return exit.value.code, *capsys.readouterr()

    return main


def test_a_failed_check_exits_1_with_reports_that_render_again_to_the_same_bytes(command, tmp_path):
    (tmp_path / "mine.toml").write_text(SUITE)
    done = command("run", "mine.toml", "--jobs", 1, "--where", "optimizer=adam", "--label", "box")
    assert done.returncode == 1, done.stderr
    assert "A tiny rate gets there" in done.stdout
    # None of TensorFlow's noise.
    assert all(line.startswith(("mine: ", "timing")) for line in done.stderr.splitlines())

    folder = tmp_path / "reports" / "mine"
    trials = pd.read_csv(folder / "trials.csv")
    assert trials["status"].tolist() == ["missed", "missed", "converged", "converged"]
    results = read_results(folder)
    assert results.label == "box"
    assert [timing.step_id for timing in results.timings] == ["net/adam/bs=16"]

    def files():
        return {path: path.read_bytes() for path in folder.parent.rglob("*.*")}

    before = files()
    (folder / "report.md").unlink()
    assert command("report", folder).returncode == 0
    assert files() == before


def test_bad_input_exits_2_in_a_line_and_writes_nothing(command, tmp_path):
    (tmp_path / "mine.toml").write_text(SUITE.replace('"adam"', '"adma"'))
    done = command("run", "wine", "mine.toml", "--jobs", 1)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == (
        'mine.toml: matrix.optimizer[1]: no optimizer "adma". Did you mean "adam"?\n'
    )
    assert not (tmp_path / "reports").exists()


def test_missing_data_skips_a_default_suite_but_refuses_a_named_one(
    in_process, tmp_path, monkeypatch
):
    monkeypatch.setattr(built_in, "DEBIAN_FOLDER", tmp_path / "absent")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.delenv("HARNESS_DATA_DIR", raising=False)
    (tmp_path / "mine.toml").write_text(SUITE + "required = false")
    monkeypatch.setattr("harness.suite.loading.DEFAULT_SUITES", ("fashion-mnist", "mine.toml"))

    status, _, _ = in_process("run", "--offline", "--no-timing", "--jobs", "1")
    summary = (tmp_path / "reports" / "README.md").read_text(encoding="utf-8")
    assert status == 0
    assert "not run" in summary and "dataset-fashion-mnist" in summary
    assert "mine/report.md" in summary

    status, _, error = in_process("run", "fashion-mnist", "--offline", "--jobs", "1")
    assert status == 2
    assert "dataset-fashion-mnist" in error


def test_list_shows_suites_and_cells(in_process, tmp_path):
    assert "wine-tail" in in_process("list")[1]
    (tmp_path / "mine.toml").write_text(SUITE)
    assert in_process("list", "mine.toml", "--seeds", "7", "--where", "learning_rate=1e-1")[1] == (
        "net/sgd/lr=0.1/bs=16\nnet/adam/lr=0.1/bs=16\n2 cells x 7 seeds = 14 trials\n"
    )
    assert in_process("list", "whine") == (2, "", 'no suite "whine". Did you mean "wine"?\n')


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("harness.cli.commands", "numpy pydantic pandas"),
        ("harness.api, harness.running.runner", "keras tensorflow"),
    ],
)
def test_the_parent_process_imports_nothing_that_it_does_not_need(tmp_path, modules, absent):
    code = f"import sys, {modules}; print(*(set({absent.split()}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "\n"
