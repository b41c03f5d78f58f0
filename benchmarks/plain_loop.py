"""The peer: build, compile and fit each trial of a suite, as a first script would.

    python benchmarks/plain_loop.py SUITE [--every N]

It shares no code with the harness, and knows the wine and Fashion-MNIST data alone.
"""

import argparse
import gzip
import itertools
import json
import time
import tomllib
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler


def read_idx(name: str, header: int) -> np.ndarray:
    path = Path("/usr/share/datasets/fashion-mnist") / name
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("suite", type=Path)
    parser.add_argument("--every", type=int, default=1, help="train only every Nth trial")
    arguments = parser.parse_args()
    suite = tomllib.loads(arguments.suite.read_text())
    task, matrix = suite["task"], suite["matrix"]
    if task["data"] == "wine":
        x, y = load_wine(return_X_y=True)
    else:
        x = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1) / np.float32(255)
        y = read_idx("train-labels-idx1-ubyte.gz", 8)
        x_test = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1) / np.float32(255)
        y_test = read_idx("t10k-labels-idx1-ubyte.gz", 8)

    axes = (matrix[axis] for axis in ("optimizer", "learning_rate", "batch_size"))
    trials = list(itertools.product(suite["models"].values(), *axes, range(matrix["seeds"])))
    accuracies = {}
    start = time.perf_counter()
    for index in range(0, len(trials), arguments.every):
        spec, optimizer, rate, batch_size, seed = trials[index]
        x_train, x_val, y_train, y_val = train_test_split(
            x, y, test_size=task["validation"], stratify=y, random_state=seed
        )
        if task["data"] == "wine":
            scaler = StandardScaler().fit(x_train)
            x_train, x_val = scaler.transform(x_train), scaler.transform(x_val)
        keras.utils.set_random_seed(seed)
        model = keras.Sequential([keras.Input(x.shape[1:])])
        for layer in map(dict, spec["layers"]):
            model.add(getattr(keras.layers, layer.pop("type"))(**layer))
        model.compile(
            keras.optimizers.get({"class_name": optimizer, "config": {"learning_rate": rate}}),
            "sparse_categorical_crossentropy",
            metrics=["accuracy"],
        )
        history = model.fit(
            x_train,
            y_train,
            batch_size=batch_size,
            epochs=matrix["epochs"],
            validation_data=(x_val, y_val),
            verbose=0,
        )
        if task["data"] != "wine":
            # The harness scores every trial on the test images too.
            model.evaluate(x_test, y_test, batch_size=batch_size, verbose=0)
        accuracies[index] = history.history["val_accuracy"][-1]
    seconds = time.perf_counter() - start
    print(json.dumps({"trials": len(trials), "loop_seconds": seconds, "accuracies": accuracies}))


if __name__ == "__main__":
    main()
