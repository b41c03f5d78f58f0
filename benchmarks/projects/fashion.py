"""The first 9,000 images of Fashion-MNIST, of which the last fifth validate."""

import gzip
import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("HARNESS_DATA_DIR", "/usr/share/datasets/fashion-mnist"))
ROWS, TRAINING_ROWS = 9000, 7200


def read(name, header, size):
    with gzip.open(FOLDER / f"train-{name}-ubyte.gz") as file:
        return np.frombuffer(file.read(header + ROWS * size), np.uint8, offset=header)


def load():
    x = read("images-idx3", 16, 28 * 28).reshape(-1, 28, 28, 1) / np.float32(255)
    y = read("labels-idx1", 8, 1).astype("int32")
    return (x[:TRAINING_ROWS], y[:TRAINING_ROWS]), (x[TRAINING_ROWS:], y[TRAINING_ROWS:])
