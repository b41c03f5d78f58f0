"""Time `harness run` beside its peers, each as a whole process, one after the other.

    python benchmarks/speed.py SUITE [--every N] [--vmap] [--backend jax] [--device gpu]

With --every, the plain loop trains every Nth trial, and the time of its loop is scaled up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent


def timed(*arguments, **environment):
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout


def race(suite, every=1, vmap=False, backend="tensorflow", device="cpu"):
    """A Markdown table."""
    environment = {"KERAS_BACKEND": backend}
    if device == "cpu":
        environment |= {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as out:
        options = ["--no-timing", "--offline", "--backend", backend, "--device", device]
        seconds, _ = timed("-m", "harness", "run", suite, *options, "--out", out)
        trials = pd.read_csv(Path(out, suite.stem, "trials.csv"))
    runs = {"harness": (seconds, trials["val_accuracy"])}
    peers = {"plain loop": [HERE / "plain_loop.py", suite, "--every", every]}
    peers |= {"hand-written vmap": [HERE / "jax_vmap.py", suite]} if vmap else {}
    for name, arguments in peers.items():
        seconds, printed = timed(*arguments, **environment)
        said = json.loads(printed)
        accuracies = pd.Series(said["accuracies"]).rename(int)
        untrained = said.get("loop_seconds", 0) * (len(trials) / len(accuracies) - 1)
        runs[name] = seconds + untrained, accuracies
    plain_seconds, sampled = runs["plain loop"]
    return pd.DataFrame(
        {
            suite.name: name,
            "trials trained": len(accuracies),
            "seconds for all": seconds,
            "speed-up": plain_seconds / seconds,
            "mean val_accuracy, same trials": accuracies[sampled.index].mean(),
        }
        for name, (seconds, accuracies) in runs.items()
    ).to_markdown(index=False, floatfmt=".4g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("suite", type=Path)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--vmap", action="store_true")
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--device", default="cpu")
    print(race(**vars(parser.parse_args())))
