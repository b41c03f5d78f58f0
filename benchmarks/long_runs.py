"""Kills, memory and Dask's overhead, on real runs.

python benchmarks/long_runs.py [kills] [memory] [dask]
"""

import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import tomli_w
from measure import measure

KILLS = 20
RUN = ["-m", "harness", "run", "--no-timing"]


def write_suite(path: Path, models: int = 1, **matrix) -> Path:
    head = {"type": "Dense", "units": 3, "activation": "softmax"}
    nets = {
        f"net{units}": {"layers": [{"type": "Dense", "units": units, "activation": "relu"}, head]}
        for units in range(8, 8 + models)
    }
    grid = {"optimizer": "adam", "learning_rate": 0.01, "batch_size": 32, "epochs": 10} | matrix
    path.write_text(tomli_w.dumps({"task": {"data": "wine"}, "models": nets, "matrix": grid}))
    return path


def rates(count: int) -> dict:
    return {"min": 0.0001, "max": 0.1, "count": count}


def stored(folder: Path) -> set:
    """A trial that is trained again gets a new row number."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(folder / "store.sqlite")) as store:
        return set(store.execute("SELECT rowid, definition, seed FROM trials"))
    return set()


def kills(folder: Path) -> None:
    suite = write_suite(folder / "s.toml", learning_rate=rates(20), seeds=10, epochs=150)
    for name in ("calm", "killed"):
        (folder / name).mkdir()
    calm = measure(*RUN, suite, cwd=folder / "calm")
    store, draw, seen, counts = folder / "killed/.harness", random.Random(0), set(), []
    for kill in range(KILLS):
        command = [sys.executable, *RUN, suite]
        with subprocess.Popen(command, cwd=store.parent, stderr=subprocess.DEVNULL) as run:
            # One kill in four falls in the start-up, and the others in training or the report.
            while kill % 4 and run.poll() is None and len(stored(store)) == len(seen):
                time.sleep(0.05)
            time.sleep(draw.uniform(0, calm.seconds / (KILLS if kill % 4 else 3)))
            run.kill()
        seen |= stored(store)
        counts.append(len(seen))
    measure(*RUN, suite, cwd=store.parent)
    first, second = ((folder / n / "reports/s/trials.csv").read_bytes() for n in ("calm", "killed"))
    print(f"trials stored after each kill: {counts}")
    print(f"same trials.csv: {first == second}; trained again: {len(seen - stored(store))}")


def memory(folder: Path) -> None:
    sizes = {
        "1,000 trials": {"learning_rate": rates(20), "seeds": 50},
        "10,000 trials": {"learning_rate": rates(20), "seeds": 500},
        "20 models": {"models": 20, "seeds": 2},
        "200 models": {"models": 200, "seeds": 2},
    }
    for name, size in sizes.items():
        run = measure(*RUN, "--fresh", write_suite(folder / "s.toml", **size), cwd=folder)
        print(f"{name}: {run.seconds:.1f} s, {run.peak_mib:.0f} MiB", flush=True)


def dask(folder: Path) -> None:
    """Calls that do nothing show what Dask adds to each job, and who pays for it."""
    import psutil
    from distributed import LocalCluster

    from harness.options import Options
    from harness.training.start_up import KerasLibrary
    from harness.workers.cluster import Cluster
    from harness.workers.local import Pool

    calls, suite = 500, Path(__file__).with_name("small.toml").resolve()
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address = cluster.scheduler_address
        for name, options in {"local": [], "Dask": ["--scheduler", address]}.items():
            run = measure(*RUN, "--fresh", suite, *options, cwd=folder)
            print(f"small.toml, {name}: {run.seconds:.1f} s")
        for workers in (
            Pool(2, KerasLibrary(own_code=False)),
            Cluster(Options(scheduler=address), KerasLibrary(own_code=False), print),
        ):
            with workers:
                workers.run_all([int] * 10)
                began, before = time.perf_counter(), sum(psutil.Process().cpu_times()[:2])
                workers.run_all([int] * calls)
                waited = (time.perf_counter() - began) * len(workers.slots())
                used = sum(psutil.Process().cpu_times()[:2]) - before
            print(
                f"{type(workers).__name__}, a job: a worker waits {1000 * waited / calls:.1f} ms; "
                f"the run and the scheduler use {1000 * used / calls:.1f} ms of a core"
            )


if __name__ == "__main__":
    parts = {"kills": kills, "memory": memory, "dask": dask}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
