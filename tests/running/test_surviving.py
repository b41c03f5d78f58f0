"""Crashes, hangs, leaks, kills and full disks."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest
import tomli_w
from support import dense, tables

from harness import InputError
from harness.results.records import Status
from harness.running.store import STORE_FILE
from harness.suite.loading import load_suite
from harness.workers import machine

FAULTS = """
import os, signal, sys, time, keras

class Faults(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        rate = round(float(self.model.optimizer.learning_rate), 3)
        if rate == 0.002:
            os.kill(os.getpid(), signal.SIGSEGV)
        if rate == 0.003:
            time.sleep(600)
        if rate == 0.004:
            os.kill(os.getpid(), signal.SIGKILL)
        if rate == 0.005:
            raise MemoryError("no room")
        if rate == 0.006:
            sys.exit(3)
"""


def test_each_fault_is_its_own_trial_s_error_and_is_tried_again(run, tmp_path, store):
    (tmp_path / "faults.py").write_text(FAULTS)
    rates = [0.001, 0.002, 0.003, 0.004, 0.005, 0.006, 0.007]
    suite = tables(
        matrix={"learning_rate": rates, "epochs": 1}, callback=[f"{tmp_path}/faults.py:Faults"]
    )
    with pytest.MonkeyPatch.context() as patch:
        # All in one job, so that they share a worker.
        patch.setattr("harness.running.scheduling._JOB", 99)
        patch.setattr("harness.running.store.Store.forget", lambda *_: None)
        trials = run(suite, time_limit=8, store=store).trials
    assert [trial.error for trial in trials] == [
        None,
        "its process crashed (Segmentation fault)",
        "its process was stopped at the time limit of 8 s",
        "its process was killed, most likely for lack of memory",
        "MemoryError: no room (faults.py, line 14)",
        "SystemExit: 3 (faults.py, line 16)",
        None,
    ]
    assert trials[-1].status is Status.FINISHED
    assert len(stored(store)) == 2


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"task": {"data": "{}:hang"}}, r"task\.data: .*hang: the loader's .* time limit of 2 s"),
        ({"models": {"slow": {"builder": "{}:hang"}}}, r"models\.slow: .* time limit of 2 s"),
        ({"models": {"bad": {"builder": "{}:crash"}}}, r"models\.bad: .*Segmentation fault"),
    ],
    ids=["loader", "builder", "crash"],
)
def test_code_that_hangs_or_crashes_before_training_is_named(run, tmp_path, parts, message):
    (tmp_path / "stuck.py").write_text(
        "import os, time\ndef hang(*_): time.sleep(600)\ndef crash(*_): os.kill(os.getpid(), 11)"
    )
    parts = json.loads(json.dumps(parts).replace("{}:", f"{tmp_path}/stuck.py:"))
    with pytest.raises(InputError, match=message):
        run(tables(**parts), time_limit=2 if "limit" in message else None)


def test_a_worker_that_keeps_growing_is_replaced(pool):
    def leak():
        sys.__dict__.setdefault("leaked", []).append(bytearray(b"x") * (20 << 20))
        return len(sys.leaked)

    counts = pool.run_all([leak] * 40)
    assert 4 < max(counts) < 16


def test_an_edit_during_a_run_reaches_no_trial_of_it(run, tmp_path):
    """The first trial edits the code and dies. A new worker takes over."""
    code = """
import os, pathlib, keras
FAILS = False
class Edits(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        assert not FAILS
        file = pathlib.Path(__file__)
        if (text := file.read_text()) != (edited := text.replace("= Fal" + "se", "= True")):
            file.write_text(edited)
            os._exit(1)
"""
    (tmp_path / "edits.py").write_text(code)
    [trial] = run(tables(callback=[f"{tmp_path}/edits.py:Edits"])).trials
    assert "FAILS = True" in (tmp_path / "edits.py").read_text()
    assert trial.error is None


def stored(store):
    with suppress(sqlite3.Error), closing(sqlite3.connect(store / STORE_FILE)) as database:
        return set(database.execute("SELECT rowid, definition, seed FROM trials"))
    return set()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_run_that_is_stopped_in_any_way_goes_on_and_leaves_no_process(run, store, tmp_path):
    suite = tables(matrix={"seeds": 6, "epochs": 300, "learning_rate": [0.001, 0.002, 0.003]})
    (tmp_path / "s.toml").write_text(tomli_w.dumps(suite))
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "harness", "run", "s.toml", "--no-timing", "--jobs", "1"]
    kept = set()

    def start():
        environment = os.environ | {"TMPDIR": str(scratch)}
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE)

    for number, status in [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]:
        running, before = start(), len(kept)
        wait_for(lambda count=before: len(stored(store)) > count)
        workers = psutil.Process(running.pid).children(recursive=True)
        running.send_signal(number)
        assert b"Traceback" not in running.communicate(timeout=60)[1]
        assert running.returncode == status
        wait_for(lambda each=workers: all(map(has_ended, each)))
        assert workers and not list(scratch.glob("harness-*"))
        kept |= stored(store)
    assert f"reused {len(kept)}".encode() in start().communicate(timeout=120)[1]
    # The matrix, and the best cell on fresh seeds.
    assert kept < stored(store) and len(stored(store)) == 18 + 6
    run(tmp_path / "s.toml", out=tmp_path / "calm")
    resumed, calm = (tmp_path / out / "s" / "trials.csv" for out in ("reports", "calm"))
    assert resumed.read_bytes() == calm.read_bytes()


def test_a_full_disk_leaves_the_old_report_whole(run, tmp_path):
    run(tables(), out=tmp_path)
    folder = tmp_path / "suite"
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    (folder / ".report.md.draft").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        run(tables(matrix={"seeds": 2}), out=tmp_path)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_workers_fit_the_tightest_memory_limit_above_this_process(tmp_path, monkeypatch):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job/step\n")
    for group, limit in [("job", 2 << 30), ("job/step", "max")]:
        (folder := tmp_path / "sys/fs/cgroup" / group).mkdir(parents=True)
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.current").write_text(f"{1 << 30}\n")
        (folder / "memory.stat").write_text(f"anon 5\ninactive_file {1 << 28}\n")
    free = machine.free_memory(tmp_path)
    assert free == 1280 << 20
    monkeypatch.setattr(machine, "core_count", lambda: 64)
    assert [machine.worker_count(free, each) for each in (0, 1 << 40)] == [2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (".".join("a" * 200_000) + " = 1", "more than 32 deep"),
        ("a = " + "[" * 40 + "]" * 40, "more than 32 deep"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("a = " + "9" * 5000, "not valid TOML"),
        (tomli_w.dumps(tables(layers=[dense(10**12)])), r"layers\[0\].units: 1,000,000,000,000"),
        (tomli_w.dumps(tables(matrix={"seeds": 10**9})), "1,000,000,000 trials"),
    ],
    ids=range(6),
)
def test_absurd_suites_are_refused_as_they_are_read(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_suite(tmp_path / "s.toml")


def test_an_absurd_model_is_refused_before_its_weights_are_made(run):
    with pytest.raises(InputError, match="has 1,000,018,000,003 parameters, over the limit"):
        run(tables(layers=[dense(10**6), dense(10**6), dense(3)]))
