"""A stored trial is reused if, and only if, nothing that it depends on has changed."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from support import dense, tables

from harness import InputError
from harness.options import Options
from harness.results import Status
from harness.running.runner import run_suites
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
        [results] = run_suites([loaded], pool, options, said.append).results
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
    from harness.running import environment

    def fingerprint():
        return environment.describe_machine(pool.runtime).fingerprint

    seen = {fingerprint(), fingerprint()}
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    assert seen == {fingerprint()}
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    seen.add(fingerprint())
    for name in ("_cpu_info", "_version", "harness_digest"):
        monkeypatch.setattr(environment, name, lambda *_: "other")
        seen.add(fingerprint())
    assert len(seen) == 5


def test_an_edit_to_the_data_the_builder_or_its_import_changes_the_results(again, pool, tmp_path):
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
        # As in a new run, which has new workers.
        pool._slots[0].end()
    assert again(tmp_path / "s.toml")[1] == "training 0 trials, reused 1"
    assert len(histories) == 4


def test_a_closure_is_not_reused_once_its_run_has_ended_but_the_other_models_are(again):
    units = 4

    def build(input_shape, outputs):
        import keras

        layers = [keras.layers.Dense(units), keras.layers.Dense(outputs)]
        return keras.Sequential([keras.Input(input_shape), *layers])

    suite = tables()
    suite["models"]["mine"] = {"builder": build}
    again(suite, engine="fit")
    assert again(suite, engine="fit")[1] == "training 1 trial, reused 1"


def test_an_interrupted_run_of_doubtful_code_goes_on_unless_what_it_read_has_changed(
    again, tmp_path, monkeypatch
):
    rate = tmp_path / "rate.txt"
    (tmp_path / "steps.py").write_text(
        "import keras\n"
        "def make(learning_rate):\n"
        f"    return keras.optimizers.SGD(learning_rate * float(open({str(rate)!r}).read()))\n"
    )
    suite = tables(matrix={"optimizer": f"{tmp_path}/steps.py:make"})

    def interrupted(factor):
        rate.write_text(factor)
        with monkeypatch.context() as patch:
            patch.setattr("harness.running.store.Store.forget", lambda *_: None)
            return again(suite, engine="fit")[1]

    assert [interrupted(factor) for factor in "112"] == [
        *("training 1 trial", "training 0 trials, reused 1", "training 1 trial")
    ]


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
