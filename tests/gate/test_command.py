import json
import os

import pytest
from handmade import by_rate, made, reaches, timing
from typer.testing import CliRunner

from harness.cli.commands import app
from harness.errors import InputError
from harness.gate.measuring import steps_to_time
from harness.gate.verdict import compare
from harness.reporting.writing import save_results

SUITE = """
[task]
data = "table.csv"
target = "label"
kind = "binary"
[models.net]
builder = "nets.small:build"
[matrix]
optimizer = "sgd"
learning_rate = 0.5
batch_size = 16
seeds = 10
epochs = 2
[criterion]
metric = "val_accuracy"
at_least = 0.9
"""
MODEL = """
import os
import keras

def build(input_shape, outputs):
    print("what the user's code prints is no part of the verdict")
    with open(os.environ["BUILD_LOG"], "a") as log:
        print(os.getpid(), "{side}", file=log)
    gain = keras.layers.Rescaling({gain})
    return keras.Sequential([keras.Input(input_shape), gain, keras.layers.Dense(1, "sigmoid")])
"""
TABLE = "x,label\n" + "".join(f"{row % 2 * 200 + row},{row % 2}\n" for row in range(100))


def invoke(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(("seeds", "epoch", "status"), [(10, 2, 0), (10, None, 1), (2, None, 3)])
@pytest.mark.parametrize("inner", ["", "made"])
def test_the_exit_status_is_the_verdict(tmp_path, seeds, epoch, status, inner):
    save_results(by_rate({0.01: [reaches(2)] * seeds}), tmp_path / "base/made")
    save_results(by_rate({0.01: [reaches(epoch)] * seeds}), tmp_path / "head/made")
    done = invoke(tmp_path / "base" / inner, tmp_path / "head" / inner)
    assert done.exit_code == status
    assert done.stdout.startswith("## Training gate")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "give two result folders"),
        (["a", "b"], "has no results.json"),
        (["a", "b", "--seeds", "3"], "compared as they are"),
        (["--base", "HEAD", "wine"], "not a git repository"),
        (["--base", "HEAD", "wine", "wine"], "the same name"),
        (["--base", "HEAD", "missing.toml"], "no such file"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("LC_ALL", "C")
    with pytest.raises(InputError, match=message):
        invoke(*arguments)


def test_both_sides_time_the_same_steps_whichever_each_ranks_best():
    def side(best):
        matrix = {"batch_size": list(range(200, 230))}
        return made(lambda cell, seed: reaches(2 if cell.batch_size == best else 5), matrix)

    base, head = steps_to_time(side(220), side(225))
    assert base == head and len(base) == 12
    assert {"net/adam/bs=220", "net/adam/bs=225"} <= set(base)


@pytest.mark.parametrize(
    ("head", "decided"),
    [
        ([1.01, 0.98, 1.02, 1, 0.99, 1.03], True),
        ([1.31, 1.28, 1.32, 1.3, 1.29, 1.33], True),
        ([0.6, 1.5, 0.9, 1.3, 0.7, 1.2], False),
        # It would pass, though the estimate is over the threshold.
        ([0.98, 1.25, 1.0, 1.22, 1.02, 1.2], False),
    ],
)
def test_processes_are_added_only_while_a_slowdown_could_hide(head, decided):
    def side(times):
        timings = [timing("a", *times, interleaving="together")]
        return {"made": by_rate({0.01: [reaches(2)]}, extra={"timings": timings})}

    assert compare(side([1] * 6), side(head)).is_decided == decided


def test_a_commit_and_the_working_tree_each_run_their_own_code(repository, command, tmp_path):
    """As under an editable install, the project's package is importable from the checkout."""
    repository.commit(
        {
            "suite.toml": SUITE,
            "src/nets/__init__.py": "",
            "src/nets/small.py": MODEL.format(side="base", gain=1),
            ".gitignore": "*.csv",
        }
    )
    repository.write({"table.csv": TABLE, "src/nets/small.py": MODEL.format(side="head", gain=0)})
    before = repository.snapshot()
    done = command(
        *("compare", "--base", "HEAD", "project/suite.toml", "--out", "gate"),
        *("--processes", 2, "--jobs", 1, "--offline"),
        PYTHONPATH=f"{repository.folder / 'src'}{os.pathsep}{os.environ.get('PYTHONPATH', '')}",
        BUILD_LOG=str(tmp_path / "builds"),
    )
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("## Training gate: ❌")
    assert "| converged | 10 of 10 | 0 of 10 |" in done.stdout
    assert repository.snapshot() == before
    processes = dict(map(str.split, (tmp_path / "builds").read_text().splitlines()))
    timed = list(processes.values())[2:]
    assert sorted(timed[:2]) == sorted(timed[2:]) == ["base", "head"]
    [base], [head] = (
        json.loads((tmp_path / f"gate/{side}/suite/results.json").read_text())["timings"]
        for side in ("base", "head")
    )
    assert len(base["processes"]) == 2
    assert base["interleaving"] == head["interleaving"]
    assert invoke(tmp_path / "gate/base", tmp_path / "gate/head").exit_code == 1
