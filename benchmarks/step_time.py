"""Check `harness time` against a stopwatch around a long plain `model.fit`.

    python benchmarks/step_time.py [--backend jax] [--device gpu] [--rounds N]

The plain side shares only the models with the harness. It has no callback, and it times whole
epochs of 12,800 Fashion-MNIST images in a process of its own, after a first epoch that traces.
Exits 1 where the two differ by more than 15%.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = 12_800
BATCH_SIZE = 32
SECONDS = 4
TOLERANCE = 0.15
MODELS = ("dense", "convolutional")
SUITE = f"""
task = {{ data = "rows.npz" }}
models.dense = {{ builder = "step_time.py:dense" }}
models.convolutional = {{ builder = "step_time.py:convolutional" }}
matrix = {{ optimizer = "adam", learning_rate = 0.001, batch_size = {BATCH_SIZE}, epochs = 1 }}
"""


def dense(input_shape, outputs):
    from keras import Input, Sequential, layers

    hidden = [layers.Flatten(), layers.Dense(128, "relu")]
    return Sequential([Input(input_shape), *hidden, layers.Dense(outputs, "softmax")])


def convolutional(input_shape, outputs):
    from keras import Input, Sequential, layers

    hidden = [layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    return Sequential([Input(input_shape), *hidden, layers.Dense(outputs, "softmax")])


def plain_fit(folder: Path) -> dict[str, float]:
    """Milliseconds a step."""
    import keras
    import numpy as np

    with np.load(folder / "rows.npz") as rows:
        x, y = rows["x"], rows["y"]
    found = {}
    for build in (dense, convolutional):
        model = build(x.shape[1:], 10)
        model.compile(keras.optimizers.Adam(), "sparse_categorical_crossentropy", metrics=["acc"])
        start = time.perf_counter()
        model.fit(x, y, BATCH_SIZE, verbose=0)
        epochs = max(2, round(SECONDS / (time.perf_counter() - start)))
        start = time.perf_counter()
        # `fit` reads the epoch's loss, and so waits for the device.
        model.fit(x, y, BATCH_SIZE, epochs, verbose=0)
        found[build.__name__] = (time.perf_counter() - start) * 1000 * BATCH_SIZE / (epochs * ROWS)
    return found


def output_of(*arguments: object, **variables: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="tensorflow")
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--offline", action="store_true")
    parser.add_argument("--plain", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.plain:
        print(json.dumps(plain_fit(given.plain)))
        return

    import numpy as np

    from harness.data.readers.built_in import load_fashion_mnist
    from harness.results.records import read_results

    data = load_fashion_mnist(given.offline)
    variables = {"KERAS_BACKEND": given.backend}
    if given.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = "-1"
    ours, plain = {name: [] for name in MODELS}, {name: [] for name in MODELS}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        images = data.inputs[0][:ROWS].reshape(ROWS, 28, 28, 1)
        np.savez(
            folder / "rows.npz", x=images.astype("float32") / 255, y=data.only_target.values[:ROWS]
        )
        (folder / "step_time.py").write_bytes(Path(__file__).read_bytes())
        (folder / "suite.toml").write_text(SUITE)
        options = ["--backend", given.backend, "--device", given.device, "--processes", 5]
        for _ in range(given.rounds):
            output_of("-m", "harness", "time", folder / "suite.toml", "--out", folder, *options)
            stopwatch = json.loads(output_of(__file__, "--plain", folder, **variables))
            for name, timing in zip(MODELS, read_results(folder / "suite").timings, strict=True):
                ours[name].append(timing.median_ms)
                plain[name].append(stopwatch[name])
    print("| backend | model | `harness time`, ms | stopwatch, ms | difference |")
    print("| --- | --- | --- | --- | --- |")
    differences = []
    for name in MODELS:
        reported, measured = statistics.median(ours[name]), statistics.median(plain[name])
        differences.append(reported / measured - 1)
        figures = f"{reported:.2f} | {measured:.2f} | {differences[-1]:+.0%}"
        print(f"| {given.backend} | {name} | {figures} |")
    sys.exit(max(map(abs, differences)) > TOLERANCE)


if __name__ == "__main__":
    main()
