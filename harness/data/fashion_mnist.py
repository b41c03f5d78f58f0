"""Fashion-MNIST, from this machine or from a download."""

import gzip
import hashlib
import os
import zlib
from pathlib import Path

import numpy as np

from harness.data.dataset import Array, Dataset
from harness.errors import DataUnavailableError, InputError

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
        labels,
        "multiclass",
        "images",
        classes=CLASSES,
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
