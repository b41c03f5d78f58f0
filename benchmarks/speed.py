"""Time `harness run --fresh --no-timing` beside its peers, each as a whole process in its turn.

    python benchmarks/speed.py [WORKLOAD...] [--backend jax] [--device gpu] [--peer NAME]
                               [--pairs N]

A ratio is the median over N pairs of runs. The sides take turns to go first, and one run of the
harness serves all its peers. A slow peer trains a sample of the trials, and the time of the rest
is added at the sample's rate.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections import deque
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from measure import Measured, measure
from workloads.make_data import make_data

HERE = Path(__file__).parent
HARNESS = "harness"
PLAIN, TUNER, TUNED, JAX = "plain loop", "KerasTuner", "tuned Keras", "JAX and optax"
SCRIPTS = {PLAIN: "plain_loop", TUNER: "grid_search", TUNED: "tuned_keras", JAX: "jax_vmap"}


class Workload(NamedTuple):
    peers: dict[str, int]
    """Each trains every so-manyth trial. The closest runs next to the harness, as speed drifts."""
    multiplications: float | None = None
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
PROJECTS = dict.fromkeys(
    ["callbacks", "pipeline", "convolutions", "recommender", "next-token", "vae"],
    Workload({PLAIN: 1, TUNED: 1}),
)
WORKLOADS = PROJECTS | REFERENCE | OTHERS
GENERAL = ("deep-mlp", "lstm", "attention", "rgb")
"""The workloads whose geometric mean has a target."""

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


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    scores: pd.Series
    """The final validation accuracy, or else loss, of each trial that was trained."""


class Race(NamedTuple):
    """Runs one workload's sides."""

    name: str
    folder: Path
    backend: str
    device: str

    @property
    def suite(self) -> Path:
        return (HERE / "projects" if self.name in PROJECTS else self.folder) / f"{self.name}.toml"

    @property
    def results(self) -> Path:
        return self.folder / "out" / self.name

    def measure(self, *arguments) -> Measured:
        environment = {"KERAS_BACKEND": self.backend, "HARNESS_STORE": self.folder / "store"}
        if self.device == "cpu":
            environment |= {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
        return measure(*arguments, **environment)

    def harness(self) -> Run:
        # A store also keeps what the preflight found, which a first run does not have.
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        options = ["--fresh", "--no-timing", "--offline", "--out", self.results.parent]
        options += ["--backend", self.backend, "--device", self.device]
        ours = self.measure("-m", "harness", "run", self.suite, *options)
        trials = pd.read_csv(self.results / "trials.csv")
        return Run(ours.seconds, ours.peak_mib, trials.get("val_accuracy", trials["val_loss"]))

    def peer(self, peer: str, every: int) -> Run:
        theirs = self.measure(HERE / "peers" / f"{SCRIPTS[peer]}.py", self.suite, every)
        said = json.loads(theirs.printed.splitlines()[-1])
        scores = pd.Series(said["scores"]).rename(int)
        seconds = theirs.seconds + said["seconds_a_trial"] * (said["trials"] - len(scores))
        return Run(seconds, theirs.peak_mib, scores)

    def rows(self, peers: dict[str, int], pairs: int) -> list[dict]:
        """Runs all sides `pairs` times, each time starting with the next one."""
        sides = deque([(HARNESS, self.harness)])
        sides += [(peer, partial(self.peer, peer, every)) for peer, every in peers.items()]
        runs = {side: [] for side, _ in sides}
        for _ in range(pairs):
            for side, run in sides:
                runs[side].append(run())
            sides.rotate(-1)
        return [row(self.name, peer, runs[peer], runs[HARNESS]) for peer in peers]


def row(name: str, peer: str, theirs: list[Run], ours: list[Run]) -> dict:
    ratios = [their.seconds / our.seconds for their, our in zip(theirs, ours, strict=True)]
    sample, scores = theirs[0].scores, ours[0].scores
    peaks = [max(run.peak_mib for run in side) for side in (theirs, ours)]
    return {
        "workload": name,
        "peer": peer,
        "trials it trained": f"{len(sample)} of {len(scores)}",
        "peer, s": round(statistics.median(run.seconds for run in theirs), 1),
        "harness, s": round(statistics.median(run.seconds for run in ours), 1),
        "ratio": round(statistics.median(ratios), 2),
        "range": f"{min(ratios):.2f} to {max(ratios):.2f}",
        "score, peer / harness": f"{sample.mean():.3f} / {scores[sample.index].mean():.3f}",
        "peak MiB, peer / harness": "{:.0f} / {:.0f}".format(*peaks),
    }


def lay_out(folder: Path) -> None:
    """Puts the suites that are no projects beside their data."""
    for path in [*(HERE / f"{name}.toml" for name in REFERENCE), *HERE.glob("workloads/*.*")]:
        shutil.copy(path, folder)
    make_data(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--peer", action="append", choices=SCRIPTS, help="Only these.")
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--pairs", type=int, default=3)
    given = parser.parse_args()
    imports = min(measure("-c", _IMPORT, KERAS_BACKEND=given.backend).seconds for _ in range(2))
    rows, runs, rate = [], [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(folder := Path(scratch))
        for name in given.workloads or WORKLOADS:
            peers = WORKLOADS[name].peers
            chosen = {peer: peers.get(peer, 1) for peer in given.peer or peers}
            race = Race(name, folder, given.backend, given.device)
            for finished in race.rows(chosen, given.pairs):
                rows.append(finished)
                print(*finished.values(), sep=" | ", file=sys.stderr, flush=True)
            if WORKLOADS[name].multiplications:
                results = json.loads((race.results / "results.json").read_text())
                runs.append((name, results, rows[-1]["harness, s"]))
                rate = max(rate, float(measure("-c", _MATRIX_RATE, OPENBLAS_NUM_THREADS=1).printed))
    floors = []
    for name, results, seconds in runs:
        floor = floor_seconds(results, WORKLOADS[name], imports, rate)
        floors.append({"workload": name, "floor, s": floor, "harness over floor": seconds / floor})
    print(pd.DataFrame(rows).to_markdown(index=False))
    if others := [r["ratio"] for r in rows if r["workload"] in GENERAL and r["peer"] == TUNED]:
        mean = statistics.geometric_mean(others)
        print(f"\nGeometric mean of {len(others)} of {', '.join(GENERAL)}: {mean:.2f}")
    if floors and given.device == "cpu":
        print(f"\nImport: {imports:.1f} s. One core: {2 * rate / 1e9:.0f} GFLOP/s in float32.\n")
        print(pd.DataFrame(floors).to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    main()
