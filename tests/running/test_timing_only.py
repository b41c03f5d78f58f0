import re

import numpy as np
import pytest
from handmade import made, reaches
from support import tables
from typer.testing import CliRunner

from harness.cli.commands import app
from harness.data.readers.loading import load_dataset
from harness.errors import InputError
from harness.reporting.writing import save_results
from harness.results.records import read_results
from harness.suite.loading import suite_from_tables

BUILDER = """
import keras

def build(input_shape, outputs):
    assert (input_shape, outputs) == ((4, 2), 3)
    layers = keras.layers.Flatten(), keras.layers.Dense(3)
    return keras.Sequential([keras.Input(input_shape), *layers])
"""


def shaped(**task):
    return tables() | {"task": task}


def test_a_model_is_timed_with_a_shape_and_no_data(command, tmp_path, pool):
    (tmp_path / "net.py").write_text(BUILDER)
    options = ["--input-shape=4,2", "--outputs=3", "--batch-size=5000", "--processes=2"]
    done = command("time", "net.py:build", *options, f"--backend={pool.runtime.backend}")
    assert done.returncode == 0, done.stderr
    assert re.search(r"build/adam/bs=5000: [\d.]+ \(.+ to .+\) ms a step", done.stdout)
    folder = tmp_path / "timings" / "build"
    results = read_results(folder)
    [timing] = results.timings
    assert (results.trials, timing.batch_rows, len(timing.processes)) == ([], 5000, 2)
    written = (folder / "report.md").read_text()
    assert "Rows are random numbers, of shape 4 x 2." in written
    (folder / "report.md").unlink()
    CliRunner().invoke(app, ["report", str(folder.parent)], catch_exceptions=False)
    assert (folder / "report.md").read_text() == written


def test_a_run_s_results_are_never_replaced_by_timings(tmp_path):
    results = made(lambda cell, seed: reaches(2))
    save_results(results, tmp_path / "wine")
    with pytest.raises(InputError, match="holds a run's trials"):
        CliRunner().invoke(app, ["time", "wine", f"--out={tmp_path}"], catch_exceptions=False)
    assert read_results(tmp_path / "wine").trials == results.trials


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.keras --outputs=3", "a model needs the shape"),
        ("net.keras --outputs=3 --input-shape=28x28", "should look like 28,28,1"),
        ("wine --input-shape=4", "A suite gives its own"),
        ("wine --tune --processes=2", "needs at least 3"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["time", *arguments.split()], catch_exceptions=False)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({}, "data is missing"),
        ({"input_shape": 4}, "needs outputs"),
        ({"input_shape": 4, "outputs": 3, "data": "wine"}, "Keep one"),
        ({"data": "wine", "outputs": 3}, "goes with input_shape"),
        ({"input_shape": 4, "outputs": 3, "kind": "binary"}, "outputs = 1"),
        ({"input_shape": [9999] * 3, "outputs": 3}, "Check input_shape"),
    ],
)
def test_a_bad_shape_is_refused(task, message):
    with pytest.raises(InputError, match=message):
        load_dataset(suite_from_tables("suite", shaped(**task), None).suite.task, None, True)


def test_random_rows_are_never_trained_on(run):
    with pytest.raises(InputError, match="nothing to train on"):
        run(shaped(input_shape=13, outputs=3))


def test_a_vocabulary_gives_whole_numbers_below_it():
    suite = shaped(input_shape=7, outputs=1, kind="binary", vocabulary=5)
    dataset = load_dataset(suite_from_tables("suite", suite, None).suite.task, None, True)
    assert np.unique(dataset.inputs[0]).tolist() == [0, 1, 2, 3, 4]
    assert (dataset.only_target.units, np.unique(dataset.only_target.values).tolist()) == (
        1,
        [0, 1],
    )
