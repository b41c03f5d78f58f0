"""The wine and Fashion-MNIST data for the peers, which share no code with the harness."""

import gzip
import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler


def _fashion_mnist(part):
    folder = Path(os.environ.get("HARNESS_DATA_DIR", "/usr/share/datasets/fashion-mnist"))
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28, 1) / np.float32(255), labels[8:]


def load(task):
    """Inputs, labels, and the test data if there is any."""
    if task["data"] == "wine":
        return *load_wine(return_X_y=True), None
    return *_fashion_mnist("train"), _fashion_mnist("t10k")


def split(task, x, y, seed):
    x_train, x_val, y_train, y_val = train_test_split(
        x, y, test_size=task["validation"], stratify=y, random_state=seed
    )
    if task["data"] == "wine":
        scaler = StandardScaler().fit(x_train)
        x_train, x_val = scaler.transform(x_train), scaler.transform(x_val)
    return x_train, x_val, y_train, y_val
