"""The peer: build, compile and fit each trial of a suite, as a first script would.

    python benchmarks/plain_loop.py SUITE [--every N]

It shares no code with the harness.
"""

import argparse
import itertools
import json
import time
import tomllib
from pathlib import Path

import keras
from peer_data import load, split


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("suite", type=Path)
    parser.add_argument("--every", type=int, default=1, help="train only every Nth trial")
    arguments = parser.parse_args()
    suite = tomllib.loads(arguments.suite.read_text())
    task, matrix = suite["task"], suite["matrix"]
    x, y, test = load(task)

    axes = (matrix[axis] for axis in ("optimizer", "learning_rate", "batch_size"))
    trials = list(itertools.product(suite["models"].values(), *axes, range(matrix["seeds"])))
    accuracies = {}
    start = time.perf_counter()
    for index in range(0, len(trials), arguments.every):
        spec, optimizer, rate, batch_size, seed = trials[index]
        x_train, x_val, y_train, y_val = split(task, x, y, seed)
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
        if test:
            # The harness scores every trial on the test images too.
            model.evaluate(*test, batch_size=batch_size, verbose=0)
        accuracies[index] = history.history["val_accuracy"][-1]
    seconds = time.perf_counter() - start
    print(json.dumps({"trials": len(trials), "loop_seconds": seconds, "accuracies": accuracies}))


if __name__ == "__main__":
    main()
