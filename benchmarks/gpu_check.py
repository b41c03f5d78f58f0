"""Check a GPU machine, and print the findings as Markdown.

    python benchmarks/gpu_check.py [--backend jax] [--parts parity step-time small large]

Exits 1 if the engines differ, or if a step time is more than 15% from a stopwatch's.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from speed import JAX, PLAIN, Race, lay_out

import harness

HERE = Path(__file__).parent
# Wider than on a CPU, since TF32 keeps 10 bits of each factor.
TOLERANCE = 2e-3
HEAD = [{"type": "Flatten"}, {"type": "Dense", "units": 10, "activation": "softmax"}]
PARITY_SUITE = {
    "task": {"data": "digits"},
    "models": {
        "dense": {"layers": [{"type": "Dropout", "rate": 0.1}, *HEAD]},
        "convolutional": {
            "layers": [
                {"type": "Conv2D", "filters": 64, "kernel_size": 3, "activation": "relu"},
                {"type": "MaxPooling2D"},
                {"type": "BatchNormalization"},
                *HEAD,
            ]
        },
    },
    "matrix": {"optimizer": "sgd", "learning_rate": [0.01, 0.03], "batch_size": 256, "epochs": 2},
}


def parity(backend, device):
    compiled, fit = (
        harness.run(PARITY_SUITE, seeds=2, timing=False, engine=e, backend=backend, device=device)
        for e in ("compiled", "fit")
    )
    losses = ["loss", "val_loss"]
    gaps = np.abs(compiled.epochs[losses] / fit.epochs[losses] - 1)
    worst = gaps.groupby(fit.epochs["model"]).max()
    environment = pd.Series(compiled.raw.environment, name="value").to_markdown()
    text = f"{environment}\n\nLargest relative difference:\n\n{worst.to_markdown(floatfmt='.1e')}"
    return text, compiled.passed and fit.passed and bool((gaps <= TOLERANCE).all(axis=None))


def step_time(backend, device):
    options = ["--backend", backend, "--device", device, "--rounds", "1", "--offline"]
    command = [sys.executable, HERE / "step_time.py", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip(), done.returncode == 0


def speed(name, every, backend, device):
    with tempfile.TemporaryDirectory() as folder:
        lay_out(Path(folder))
        rows = Race(name, Path(folder), backend, device).rows({PLAIN: every, JAX: 1}, pairs=1)
    return pd.DataFrame(rows).to_markdown(index=False), True


def main():
    parts = {
        "parity": parity,
        "step-time": step_time,
        # The plain loop trains a sample of the trials, which steps through every axis.
        "small": partial(speed, "small", 31),
        "large": partial(speed, "large", 1),
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--device", default="gpu", help="cpu tries this script out")
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    given = parser.parse_args()
    print(f"# {given.backend} on the {given.device.upper()}")
    failed = False
    for name in given.parts:
        try:
            text, passed = parts[name](given.backend, given.device)
        except harness.InputError as error:
            sys.exit(str(error))
        print(f"\n## {name}{'' if passed else ': failed'}\n\n{text}", flush=True)
        failed |= not passed
    sys.exit(failed)


if __name__ == "__main__":
    main()
