"""The data of the built-in suites."""

from collections.abc import Callable

import numpy as np
from sklearn import datasets

from harness.data.dataset import Dataset


def _price() -> Dataset:
    """Linear with Gaussian noise, so that least squares gives the exact optimum."""
    generator = np.random.default_rng(0)
    size = generator.uniform(0, 10, size=(500, 1))
    price = 50 + 25 * size[:, 0] + generator.normal(0, 15, size=500)
    credit = "Generated: price = 50 + 25 * size, with Gaussian noise of standard deviation 15."
    return Dataset((size,), price, "regression", "table", feature_names=("size",), credit=credit)


def _breast_cancer() -> Dataset:
    source = datasets.load_breast_cancer()
    return Dataset(
        (source.data,),
        1 - source.target,
        "binary",
        "table",
        classes=("benign", "malignant"),
        feature_names=tuple(map(str, source.feature_names)),
        credit="Breast Cancer Wisconsin (Wolberg, Street and Mangasarian; UCI), via scikit-learn.",
    )


def _wine() -> Dataset:
    source = datasets.load_wine()
    return Dataset(
        (source.data,),
        source.target,
        "multiclass",
        "table",
        classes=("1", "2", "3"),
        feature_names=tuple(source.feature_names),
        credit="Wine (Forina et al.; UCI), via scikit-learn.",
    )


def _digits() -> Dataset:
    source = datasets.load_digits()
    # The source counts ink from 0 to 16; as 8-bit images they are scaled like any others.
    images = np.round(source.images * 255 / 16).astype(np.uint8)[..., np.newaxis]
    return Dataset(
        (images,),
        source.target,
        "multiclass",
        "images",
        classes=tuple("0123456789"),
        credit="Handwritten digits (Alpaydin and Kaynak; UCI), via scikit-learn.",
    )


EMBEDDED: dict[str, Callable[[], Dataset]] = {
    "price": _price,
    "breast-cancer": _breast_cancer,
    "wine": _wine,
    "digits": _digits,
}
