"""`init --builder` writes a suite around a project, whose own settings are the recipe."""

import shutil
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[1] / "keras_project.py"


def test_init_then_run_says_whether_a_cell_beats_the_project(command, tmp_path):
    shutil.copy(PROJECT, tmp_path / "project.py")
    code = "--builder", "project.py:build_scheduled", "--loader", "project.py:load"
    done = command("init", *code, "--epochs", 2, "--out", "bench/suite.toml")
    assert done.returncode == 0, done.stderr
    assert "own optimizer is SGD, at a rate of 0.05" in done.stdout
    suite = tomllib.loads((tmp_path / "bench/suite.toml").read_text())
    assert suite["task"] == {"data": "../project.py:load"}
    # No rate can be set inside its schedule.
    assert suite["matrix"] == {
        "optimizer": ["own", "adam"],
        "learning_rate": ["own"],
        "batch_size": ["own", 16],
        "epochs": 2,
        "seeds": 5,
    }
    done = command("run", "bench/suite.toml", "--no-timing", "--offline", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    [line] = [line for line in done.stdout.splitlines() if "The recipe:" in line]
    assert "mine/own/lr=own/bs=own" in line and "beat" in line
