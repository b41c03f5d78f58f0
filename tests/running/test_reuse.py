"""A stored trial is reused if, and only if, nothing that it depends on has changed."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from support import dense, tables

from harness import InputError
from harness.data.readers.built_in import EMBEDDED
from harness.options import Options
from harness.results.records import Status
from harness.running.execution import Training
from harness.running.preparation import Draws
from harness.running.runner import Runner
from harness.running.store import STORE_FILE, open_store
from harness.suite.loading import load_suite, suite_from_tables

BUILDER = """
import keras
from sizes import UNITS

def build(input_shape, outputs):
    hidden = keras.layers.Dense(UNITS, "{}")
    return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])
"""


@pytest.fixture
def again(pool, store):
    """Run with the test's store. Gives the trials, and the first line that the run said."""

    def again(suite, **options):
        loaded = (
            load_suite(suite) if isinstance(suite, Path) else suite_from_tables("s", suite, None)
        )
        options = Options(**{"timing": False, "quiet": True, "store": store} | options)
        said = []
        with Runner(pool, options, said.append) as runner:
            [results] = runner.run([loaded]).results
        return results.trials, said[0].partition(": ")[2]

    return again


def test_a_wider_matrix_and_more_seeds_train_only_what_is_new(again):
    first, said = again(tables(matrix={"seeds": 2}))
    assert said == "training 2 trials"
    wider = tables(matrix={"seeds": 3, "learning_rate": [0.01, 0.1]})
    trials, said = again(wider)
    assert [trial.history for trial in trials[:2]] == [trial.history for trial in first]
    assert said == "training 4 trials, reused 2"
    assert again(wider, fresh=True) == (trials, "training 6 trials")


def test_a_run_with_nothing_to_train_calls_no_worker(again, pool, monkeypatch):
    trials, _ = again(tables())
    monkeypatch.setattr(pool, "exchange", None)
    assert again(tables()) == (trials, "training 0 trials, reused 1")


def test_stored_trials_are_judged_by_the_criterion_of_today(again):
    def judged(bound, **rest):
        [trial], said = again(tables(criterion={"metric": "val_loss", "at_most": bound} | rest))
        return trial.status, trial.epochs_to_target, len(trial.history["loss"]), "reused" in said

    assert judged(1e-9) == (Status.MISSED, None, 2, False)
    assert judged(99.0) == (Status.CONVERGED, 1, 2, True)
    assert judged(99.0, stop=True) == (Status.CONVERGED, 1, 1, False)


@pytest.mark.parametrize(
    "changed",
    [
        tables({"validation": 0.3}),
        tables({"scale": "none"}),
        tables(matrix={"epochs": 3}),
        tables(layers=[dense(5, "tanh"), dense(3, "softmax")]),
        tables(callback=["TerminateOnNaN"]),
    ],
)
def test_a_changed_setting_trains_anew(again, changed):
    again(tables())
    assert again(changed)[1] == "training 1 trial"


def test_another_machine_library_or_variable_trains_anew(monkeypatch, pool):
    from harness.workers import machine

    def fingerprint():
        return machine.describe_machine(pool.runtime).fingerprint

    seen = {fingerprint(), fingerprint()}
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    assert seen == {fingerprint()}
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    seen.add(fingerprint())
    for name in ("_cpu_info", "_version", "harness_digest"):
        monkeypatch.setattr(machine, name, lambda *_: "other")
        seen.add(fingerprint())
    assert len(seen) == 5


def test_an_edit_to_the_data_the_builder_or_its_import_changes_the_results(again, tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savez(tmp_path / "rows.npz", x=x, y=np.arange(40) % 3)
    (tmp_path / "sizes.py").write_text("UNITS = 4")
    (tmp_path / "nets.py").write_text(BUILDER.format("relu"))
    suite = tables({"data": "rows.npz"}, models={"net": {"builder": "nets.py:build"}})
    (tmp_path / "s.toml").write_text(tomli_w.dumps(suite))
    x[7, 1] += 1
    edits = [
        lambda: None,
        lambda: np.savez(tmp_path / "rows.npz", x=x, y=np.arange(40) % 3),
        lambda: (tmp_path / "nets.py").write_text(BUILDER.format("tanh")),
        lambda: (tmp_path / "sizes.py").write_text("UNITS = 5"),
    ]
    histories = set()
    for edit in edits:
        edit()
        [trial], said = again(tmp_path / "s.toml")
        assert said == "training 1 trial"
        histories.add(str(trial.history))
    assert again(tmp_path / "s.toml")[1] == "training 0 trials, reused 1"
    assert len(histories) == 4


def test_a_notebook_s_function_is_reused_until_what_it_computes_changes(again):
    def suite(slope):
        def build(input_shape, outputs):
            from keras import Input, Sequential, layers

            bent = layers.Lambda(lambda x: x * x * slope)
            return Sequential([Input(input_shape), bent, layers.Dense(outputs)])

        return tables(models={"mine": {"builder": build}})

    said = [again(suite(slope))[1] for slope in (0.5, 0.5, 0.25)]
    assert said == ["training 1 trial", "training 0 trials, reused 1", "training 1 trial"]


CONFIGURED = """
import json, os, pathlib, keras, numpy as np
import registers_an_activation
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
HERE = pathlib.Path(__file__).parent
SETTINGS = {"units": 2}

def load():
    SETTINGS.update(json.loads((HERE / "config.json").read_text()))
    return np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 3

def build(input_shape, outputs):
    dropout = keras.layers.Dropout(float(os.environ.get("APP_" + "DROPOUT", 0.1)))
    hidden = keras.layers.Dense(SETTINGS["units"], keras.saving.get_registered_object("bent"))
    head = keras.layers.Dense(outputs)
    return keras.Sequential([keras.Input(input_shape), hidden, dropout, head])
"""
ACTIVATION = "import keras\nkeras.saving.get_custom_objects()['bent'] = lambda x: x * {}"


def test_a_trial_is_keyed_by_what_its_code_computes_and_not_by_its_text(again, tmp_path):
    files = {"project.py": CONFIGURED, "config.json": '{"units": 4}'}
    files["registers_an_activation.py"] = ACTIVATION.format(2)
    suite = tables(
        {"data": f"{tmp_path}/project.py:load"},
        models={"m": {"builder": f"{tmp_path}/project.py:build"}},
    )

    def trains_after(changes):
        for name, text in (files | changes).items():
            (tmp_path / name).write_text(text)
        return "reused" not in again(suite)[1]

    assert trains_after({})
    assert not trains_after({"project.py": CONFIGURED + "# A comment.\ndef unused(): open('x')"})
    assert trains_after({"config.json": '{"units": 5}'})
    assert trains_after({"registers_an_activation.py": ACTIVATION.format(3)})


def test_every_worker_builds_with_what_the_loader_has_set(run, tmp_path):
    (tmp_path / "project.py").write_text(CONFIGURED)
    (tmp_path / "config.json").write_text('{"units": 7}')
    (tmp_path / "registers_an_activation.py").write_text(ACTIVATION.format(2))
    models = {"m": {"builder": f"{tmp_path}/project.py:build"}}
    results = run(tables({"data": f"{tmp_path}/project.py:load"}, models=models))
    assert results.models["m"].parameters == 4 * 7 + 8 * 3


def test_an_interrupted_callback_goes_on_unless_what_it_read_in_training_has_changed(
    again, tmp_path, monkeypatch
):
    rate = tmp_path / "rate.txt"
    (tmp_path / "rates.py").write_text(
        "import os\n"
        "def rate(epoch):\n"
        "    os.environ.get('APP_' + 'SETTING')\n"
        f"    return float(open({str(rate)!r}).read())\n"
    )
    callback = {"type": "LearningRateScheduler", "schedule": f"{tmp_path}/rates.py:rate"}
    suite = tables(matrix={"epochs": 1}, callback=[callback])

    def resumes(text, interrupted=True):
        rate.write_text(text)
        with monkeypatch.context() as patch:
            if interrupted:
                patch.setattr("harness.running.store.Store.forget", lambda *_: None)
            return "reused" in again(suite)[1]

    assert [resumes("0.1"), resumes("0.1"), resumes("0.2")] == [False, True, False]
    monkeypatch.setenv("APP_SETTING", "other")
    assert not resumes("0.2")
    # A run that ends forgets such trials, since no trace shows what they computed.
    assert [resumes("0.2", interrupted=False), resumes("0.2")] == [True, False]


def test_a_file_that_changes_under_a_run_stops_it(run, tmp_path, monkeypatch):
    (width := tmp_path / "width.txt").write_text("4")
    source = BUILDER.format("relu").replace("from sizes import UNITS", "")
    (tmp_path / "nets.py").write_text(source.replace("UNITS", f"int(open({str(width)!r}).read())"))
    jobs = Training._jobs

    def edit_and_begin(training):
        width.write_text("12")
        return jobs(training)

    monkeypatch.setattr(Training, "_jobs", edit_and_begin)
    with pytest.raises(InputError, match=r"width\.txt: changed during the run"):
        run(tables(models={"net": {"builder": f"{tmp_path}/nets.py:build"}}))


def test_the_splits_of_many_seeds_are_drawn_only_when_asked_for(monkeypatch):
    suite = suite_from_tables("s", tables(criterion={"metric": "loss", "at_most": 0.5}), None).suite
    drawn = []
    monkeypatch.setattr(
        "harness.running.preparation.make_split", lambda *given: drawn.append(given[2])
    )
    draws = Draws(suite, EMBEDDED["wine"](), range(100_000))
    assert (len(draws), draws.target(99_999), draws[7].target, drawn) == (100_000, 0.5, 0.5, [7])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ("PRAGMA user_version = 99", "newer harness"),
        ("PRAGMA application_id = 7", "not the harness's"),
        (None, "is damaged"),
    ],
)
def test_a_store_that_cannot_be_read_is_left_as_it_is(store, spoil, message):
    with open_store(store):
        assert (store / ".gitignore").read_text() == "*\n"
    path = store / STORE_FILE
    if spoil:
        with closing(sqlite3.connect(path)) as database:
            database.execute(spoil)
    else:
        path.write_bytes(b"not a database" * 99)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), open_store(store):
        pass
    assert path.read_bytes() == before
