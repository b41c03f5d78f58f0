"""The data that needs no file of the user's: the built-in sets, and random rows for timing."""

import gzip
import hashlib
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Array, Dataset, describe_inputs
from harness.data.readers.assembly import allocate, refuse_keys_for_other_data
from harness.data.targets import Classes, Labels, Quantities, Target
from harness.errors import DataUnavailableError, InputError
from harness.suite.task import Task


def _bundled(name: str) -> Any:
    # Late, since a custom task needs none of scikit-learn.
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")()


def _price() -> Dataset:
    """Draws a line with Gaussian noise, so that least squares gives the exact optimum."""
    generator = np.random.default_rng(0)
    size = generator.uniform(0, 10, size=(500, 1))
    price = 50 + 25 * size[:, 0] + generator.normal(0, 15, size=500)
    credit = "Generated: price = 50 + 25 * size, with Gaussian noise of standard deviation 15."
    targets: dict[str, Target] = {"price": Quantities(price)}
    return Dataset((size,), targets, "table", feature_names=("size",), credit=credit)


def _breast_cancer() -> Dataset:
    source = _bundled("breast_cancer")
    return Dataset(
        (source.data,),
        {"diagnosis": Classes(1 - source.target, ("benign", "malignant"), "binary")},
        "table",
        feature_names=tuple(map(str, source.feature_names)),
        credit="Breast Cancer Wisconsin (Wolberg, Street and Mangasarian; UCI), via scikit-learn.",
    )


def _wine() -> Dataset:
    source = _bundled("wine")
    return Dataset(
        (source.data,),
        {"cultivar": Classes(source.target, ("1", "2", "3"))},
        "table",
        feature_names=tuple(source.feature_names),
        credit="Wine (Forina et al.; UCI), via scikit-learn.",
    )


def _digits() -> Dataset:
    source = _bundled("digits")
    # The source counts ink from 0 to 16; as 8-bit images they are scaled like any others.
    images = np.round(source.images * 255 / 16).astype(np.uint8)[..., np.newaxis]
    return Dataset(
        (images,),
        {"digit": Classes(source.target, tuple("0123456789"))},
        "images",
        credit="Handwritten digits (Alpaydin and Kaynak; UCI), via scikit-learn.",
    )


EMBEDDED: dict[str, Callable[[], Dataset]] = {
    "price": _price,
    "breast-cancer": _breast_cancer,
    "wine": _wine,
    "digits": _digits,
}


DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"

# SHA-256 of the decompressed bytes, since Debian compresses the files anew.
DIGESTS = {
    "train-images-idx3-ubyte.gz": (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"
    ),
    "train-labels-idx1-ubyte.gz": (
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"
    ),
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
REMEDY = (
    "Install Debian's dataset-fashion-mnist, set HARNESS_DATA_DIR to a folder with its four .gz "
    "files, or run once with a network."
)


def load_fashion_mnist(offline: bool) -> Dataset:
    folder = _find() or _download(offline)
    train_images, train_labels, test_images, test_labels = (_read(folder / n) for n in DIGESTS)
    labels = np.concatenate([train_labels[8:], test_labels[8:]])
    return Dataset(
        (np.concatenate([train_images[16:], test_images[16:]]).reshape(-1, 28, 28, 1),),
        {"garment": Classes(labels, CLASSES)},
        "images",
        test_rows=np.arange(len(train_labels[8:]), len(labels)),
        credit="Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; Zalando Research).",
    )


def _keras_cache() -> Path:
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    return home / "datasets" / "fashion-mnist"


def _find() -> Path | None:
    folders = [DEBIAN_FOLDER, _keras_cache()]
    if chosen := os.environ.get("HARNESS_DATA_DIR"):
        folders[:0] = [Path(chosen) / "fashion-mnist", Path(chosen)]
    return next((f for f in folders if all((f / name).is_file() for name in DIGESTS)), None)


def _download(offline: bool) -> Path:
    if offline:
        raise DataUnavailableError(f"Fashion-MNIST is not on this machine. {REMEDY}")
    import pooch

    url = os.environ.get("HARNESS_FASHION_MNIST_URL", URL).rstrip("/")
    pooch.get_logger().setLevel("WARNING")
    for name in DIGESTS:
        try:
            path = pooch.retrieve(f"{url}/{name}", None, fname=name, path=_keras_cache())
        except OSError as error:
            raise DataUnavailableError(
                f"Fashion-MNIST could not be downloaded ({type(error).__name__}). {REMEDY}"
            ) from error
        try:
            _read(Path(path))
        except InputError:
            # A proxy's error page, say. Left in the cache, it would fail every later run.
            Path(path).unlink()
            raise DataUnavailableError(f"the download of {name} was damaged. {REMEDY}") from None
    return _keras_cache()


def _read(path: Path) -> Array:
    try:
        content = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error):
        content = b""
    if hashlib.sha256(content).hexdigest() != DIGESTS[path.name]:
        raise InputError(f"{path} is damaged, or is not Fashion-MNIST's. Replace or remove it.")
    return np.frombuffer(content, np.uint8)


_VALUES = 1 << 22
_LEAST_ROWS = 16
_MOST_ROWS = 4096
_VALIDATION_ROWS = 4


def made_up_dataset(task: Task) -> Dataset:
    assert task.input_shape and task.outputs
    refuse_keys_for_other_data(task, "an input_shape")
    row_values = math.prod(task.input_shape) + task.outputs
    rows = min(max(_VALUES // row_values, _LEAST_ROWS), _MOST_ROWS)
    generator = np.random.default_rng(0)
    dtype = "int32" if task.vocabulary else "float32"
    inputs = allocate((rows, *task.input_shape), dtype, "Check input_shape.")
    if task.vocabulary:
        inputs[:] = generator.integers(task.vocabulary, size=inputs.shape, dtype=np.int32)
    else:
        generator.random(dtype=np.float32, out=inputs)
    named = task.for_targets(["y"])["y"].kind
    kind = named if isinstance(named, str) else "regression" if task.outputs == 1 else "multiclass"
    target: Target
    if kind == "multilabel":
        flags = generator.integers(2, size=(rows, task.outputs), dtype=np.uint8)
        target = Labels(flags, tuple(map(str, range(task.outputs))))
    elif kind == "regression":
        values = generator.standard_normal((rows, task.outputs), np.float32)
        target = Quantities(values[:, 0] if task.outputs == 1 else values)
    else:
        names = tuple(map(str, range(max(2, task.outputs))))
        codes = (generator.permutation(rows) % len(names)).astype(np.int32)
        target = Classes(codes, names, kind, one_hot=bool(task.one_hot))
    return Dataset(
        (inputs,),
        {"y": target},
        "arrays",
        validation_rows=np.arange(_VALIDATION_ROWS, dtype=np.int32),
        encoding=describe_inputs("arrays", (inputs,)),
    )
