"""Time `harness run --fresh --no-timing` beside its peers, each as a whole process in its turn.

    python benchmarks/speed.py [WORKLOAD...] [--backend jax] [--device gpu] [--peer NAME]

A workload that is named twice is run twice. A slow peer trains a sample of the trials, and
the time of the rest is added at the sample's rate.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from measure import measure
from workloads.make_data import make_data

HERE = Path(__file__).parent
PLAIN, TUNER, TUNED, JAX = "plain loop", "KerasTuner", "tuned Keras", "JAX and optax"
SCRIPTS = {PLAIN: "plain_loop", TUNER: "grid_search", TUNED: "tuned_keras", JAX: "jax_vmap"}


class Workload(NamedTuple):
    peers: dict[str, int]
    """Each trains every so-manyth trial. The closest runs next to the harness, as speed drifts."""
    multiplications: float
    """In the matrix products of one example's forward pass, as a mean over the models."""


REFERENCE = {
    "small": Workload({JAX: 1, TUNED: 19, PLAIN: 61, TUNER: 61}, (16 * 5 + 29 * 32 + 16 * 3) / 2),
    "large": Workload({TUNED: 1, PLAIN: 1}, (794 * 64 + 26 * 26 * 9 * 16 + 1024 * 10) / 2),
}
OTHERS = {
    "deep-mlp": Workload({TUNED: 1}, 128 * (50 + 3 * 128 + 5)),
    "lstm": Workload({TUNED: 1}, 30 * 4 * 32 * (8 + 32)),
    "attention": Workload({TUNED: 1}, 40 * 32 * (4 * 32 + 2 * 40)),
    "rgb": Workload({TUNED: 1}, 9 * (1024 * 3 * 32 + 256 * 32 * 64) + 4096 * 64),
    "long-trial": Workload({TUNED: 1}, 784 * 128 + 128 * 64 + 64 * 10),
    "many-seeds": Workload({TUNED: 20}, 16 * 16),
}
WORKLOADS = REFERENCE | OTHERS

_MATRIX_RATE = """
import timeit, numpy as np
a = np.ones((1024, 1024), "f")
print(1024**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=30)))
"""
_IMPORT = """
from harness.training.start_up import KerasLibrary
import os
KerasLibrary(own_code=False).load(training=True)
os._exit(0)
"""


def floor_seconds(results: dict, workload: Workload, imports: float, rate: float) -> float:
    """Importing Keras, and the matrix products alone: three for each one of a forward pass."""
    rows, trials = results["data"]["rows"], len(results["trials"])
    epoch = 3 * rows["train"] + rows["validation"]
    passes = results["suite"]["matrix"]["epochs"] * epoch + rows.get("test", 0)
    cores = min(trials, len(os.sched_getaffinity(0)))
    return imports + trials * passes * workload.multiplications / rate / cores


def race(name: str, peers: dict[str, int], folder: Path, backend: str, device: str) -> list[dict]:
    environment = {"KERAS_BACKEND": backend, "HARNESS_STORE": folder / f"store-{name}"}
    if device == "cpu":
        environment |= {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
    suite = folder / f"{name}.toml"
    options = ["--fresh", "--no-timing", "--offline", "--backend", backend, "--device", device]
    ours = measure("-m", "harness", "run", suite, *options, "--out", folder / "out", **environment)
    accuracies = pd.read_csv(folder / "out" / name / "trials.csv")["val_accuracy"]
    rows = []
    for peer, every in peers.items():
        theirs = measure(HERE / "peers" / f"{SCRIPTS[peer]}.py", suite, every, **environment)
        said = json.loads(theirs.printed.splitlines()[-1])
        sample = pd.Series(said["accuracies"]).rename(int)
        seconds = theirs.seconds + said["seconds_a_trial"] * (len(accuracies) - len(sample))
        rows.append(
            {
                "workload": name,
                "peer": peer,
                "trials it trained": f"{len(sample)} of {len(accuracies)}",
                "peer, s": round(seconds, 1),
                "harness, s": round(ours.seconds, 1),
                "ratio": round(seconds / ours.seconds, 2),
                "accuracy, peer / harness": (
                    f"{sample.mean():.3f} / {accuracies[sample.index].mean():.3f}"
                ),
                "peak MiB, peer / harness": f"{theirs.peak_mib:.0f} / {ours.peak_mib:.0f}",
            }
        )
    return rows


def lay_out(folder: Path) -> None:
    """All workloads' suites and data."""
    for path in [*(HERE / f"{name}.toml" for name in REFERENCE), *HERE.glob("workloads/*.*")]:
        shutil.copy(path, folder)
    make_data(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--peer", action="append", choices=SCRIPTS, help="Only these.")
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    imports = min(measure("-c", _IMPORT, KERAS_BACKEND=given.backend).seconds for _ in range(2))
    rows, runs, rate = [], [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(folder := Path(scratch))
        for name in given.workloads or WORKLOADS:
            peers = WORKLOADS[name].peers
            chosen = {peer: peers.get(peer, 1) for peer in given.peer or peers}
            rows += race(name, chosen, folder, given.backend, given.device)
            print(f"{name}: {rows[-1]['ratio']}x", file=sys.stderr, flush=True)
            results = json.loads((folder / "out" / name / "results.json").read_text())
            runs.append((name, results, rows[-1]["harness, s"]))
            rate = max(rate, float(measure("-c", _MATRIX_RATE, OPENBLAS_NUM_THREADS=1).printed))
    floors = []
    for name, results, seconds in runs:
        floor = floor_seconds(results, WORKLOADS[name], imports, rate)
        floors.append({"workload": name, "floor, s": floor, "harness over floor": seconds / floor})
    print(pd.DataFrame(rows).to_markdown(index=False))
    if others := [r["ratio"] for r in rows if r["workload"] in OTHERS and r["peer"] == TUNED]:
        print(f"\nGeometric mean beside small and large: {statistics.geometric_mean(others):.2f}")
    if given.device == "cpu":
        print(f"\nImport: {imports:.1f} s. One core: {2 * rate / 1e9:.0f} GFLOP/s in float32.\n")
        print(pd.DataFrame(floors).to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    main()
