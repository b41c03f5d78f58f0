"""A real Dask scheduler and two workers on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest
import tomli_w
from support import tables

import harness
from harness.running.store import Store
from harness.workers.cluster import Cluster

BUILDER = """
import keras
from parts.sizes import UNITS

def build(input_shape, outputs):
    hidden = keras.layers.Dense(UNITS, "relu")
    return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])
"""


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the workers' processes by name."""
    from distributed import Client

    file, started = tmp_path / "scheduler.json", {}

    def start(name, *arguments):
        (tmp_path / name).mkdir()
        common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
        started[name] = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *common, "--dashboard-address=127.0.0.1:0"],
            cwd=tmp_path / name,
            env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path / name)},
            stderr=subprocess.DEVNULL,
        )

    try:
        start("scheduler", "scheduler", "--port=0")
        for name in "ab":
            start(name, "worker", "--nthreads=1", "--no-nanny", f"--name={name}")
        with Client(scheduler_file=str(file), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads(file.read_text())["address"], started
    finally:
        for process in started.values():
            process.kill()
            process.wait()


def test_a_worker_is_killed_midway_and_the_numbers_are_the_local_run_s(
    cluster, run, tmp_path, monkeypatch
):
    address, processes = cluster
    project = tmp_path / "project"
    (project / "parts").mkdir(parents=True)
    (project / "parts/sizes.py").write_text("UNITS = 6")
    (project / "nets.py").write_text(BUILDER)
    (project / "rows.csv").write_text(
        "a,b,label\n" + "".join(f"{i % 17},{i * i % 23},{'xyz'[i % 3]}\n" for i in range(120))
    )
    matrix = {"learning_rate": [0.01, 0.03], "seeds": 4, "epochs": 250, "batch_size": 4}
    suite = tables({"data": "rows.csv", "target": "label"}, matrix)
    suite["models"] = {"net": {"builder": "nets.py:build"}}
    (project / "s.toml").write_text(tomli_w.dumps(suite))
    local = run(project / "s.toml").trials

    share, add, places = Cluster.share, Store.add, set()

    def share_and_hide_the_project(*arguments):
        share(*arguments)
        shutil.rmtree(project)

    def add_and_kill(store, definition, machine, trial):
        places.add(trial.ran_on.split()[0])
        if len(places) == 2:
            # Once it has been given its next job.
            threading.Timer(0.1, processes["a"].kill).start()
        add(store, definition, machine, trial)

    monkeypatch.setattr(Cluster, "share", share_and_hide_the_project)
    monkeypatch.setattr(Store, "add", add_and_kill)
    found = harness.run(project / "s.toml", scheduler=address, processes=1, quiet=True).raw
    assert processes["a"].poll() is not None
    assert [(t.cell, t.seed, t.history) for t in found.trials] == [
        (t.cell, t.seed, t.history) for t in local
    ]
    assert {trial.ran_on.split()[0] for trial in found.trials} == {"a", "b"}
    assert len(found.timings) == 1 and not found.timing_errors
    with pytest.raises(harness.InputError, match="no Dask worker has a GPU"):
        harness.run("wine", scheduler=address, device="gpu")


def test_an_address_that_is_none_is_refused():
    with pytest.raises(harness.InputError, match="--scheduler: cannot reach"):
        harness.run("wine", scheduler="nonsense://127.0.0.1:1")
