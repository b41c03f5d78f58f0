"""The description of the data that is saved with the results."""

import base64
import io
import math
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image
from sklearn.feature_selection import f_classif, f_regression

from harness.data.dataset import Array, Dataset, Split
from harness.data.findings import find
from harness.data.preprocessing import scale_of
from harness.results import DataSummary, TableSample
from harness.suite.schema import Suite

_SAMPLED_ROWS = 150
_PLOTTED_COLUMNS = 4
_THUMBNAIL_PIXELS = 48


def summarise(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> DataSummary:
    first = splits[0]
    parts = {"train": first.train, "validation": first.validation, "test": first.test}
    rows = {name: part for name, part in parts.items() if part is not None}
    return DataSummary(
        kind=dataset.kind,
        form=dataset.form,
        input_shapes=[list(values.shape[1:]) for values in dataset.inputs],
        rows={name: len(part) for name, part in rows.items()},
        classes=list(dataset.classes),
        class_counts={
            name: np.bincount(dataset.target[part], minlength=len(dataset.classes)).tolist()
            for name, part in rows.items()
            if dataset.classes
        },
        fixed_validation=dataset.validation_rows is not None or suite.task.split == "tail",
        scale=scale_of(suite.task, dataset),
        target_scaled=first.target_scaling is not None,
        credit=dataset.credit,
        findings=find(suite, dataset, splits),
        sample=_table_sample(dataset, first.train),
    )


def thumbnails(dataset: Dataset, rows: Sequence[int]) -> list[str]:
    """Those images as small PNG files in base64; none for other data."""
    if dataset.form != "images":
        return []
    encoded = []
    for row in rows:
        pixels = np.atleast_3d(dataset.inputs[0][row])
        if pixels.dtype != np.uint8:
            pixels = pixels.astype(float)
            pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
        image = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
        image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
        file = io.BytesIO()
        image.save(file, "png")
        encoded.append(base64.b64encode(file.getvalue()).decode())
    return encoded


def _table_sample(dataset: Dataset, train: Array) -> TableSample | None:
    if dataset.form != "table" or not dataset.feature_names:
        return None
    rows = np.random.default_rng(0).permutation(train)[:_SAMPLED_ROWS]
    values = dataset.inputs[0][rows].astype(float)
    target = dataset.target[rows].reshape(len(rows), -1)[:, 0]
    # Points of a column with two values would hide each other.
    numeric = [i for i, column in enumerate(values.T) if len(np.unique(column)) > 2]
    numeric = [i for i in numeric if np.isfinite(values[:, i]).mean() > 0.5]
    if not numeric or len(np.unique(target)) < 2:
        return None
    present = values[:, numeric]
    filled = np.where(np.isfinite(present), present, np.nanmedian(present, axis=0))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        strength, _ = (f_classif if dataset.classes else f_regression)(filled, target)
    # In a regression the target takes one place in the plot.
    count = _PLOTTED_COLUMNS - (not dataset.classes)
    chosen = [numeric[i] for i in np.argsort(-strength, kind="stable")[:count]]
    return TableSample(
        columns={dataset.feature_names[i]: _rounded(values[:, i]) for i in chosen},
        target=_rounded(target),
    )


def _rounded(values: Array) -> list[float]:
    """No finer than a plot shows: results are often committed, and these are someone's data."""
    spread = np.ptp(values[np.isfinite(values)])
    decimals = 2 - math.floor(math.log10(spread))
    return [round(float(value), decimals) for value in values]
