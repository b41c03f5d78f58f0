"""The description of the data that is saved with the results."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image

from harness.data.dataset import Array, Dataset, Split
from harness.data.findings.general import find
from harness.data.findings.repeating import repeated_scores
from harness.data.samples import binned, edges_of, keeps_samples
from harness.data.splitting import is_drawn
from harness.data.targets import Classes, Labels, Quantities, Target
from harness.results.records import DataSummary, PairCounts, TableSample, TargetSummary
from harness.suite.schema import Suite

_SAMPLED_ROWS = 150
_PLOTTED_COLUMNS = 4
_THUMBNAIL_PIXELS = 48
_COUNTED_ROWS = 20_000
_MOST_COLOURED_CLASSES = 7


def summarise(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> DataSummary:
    first = splits[0]
    targets = {name: _of_target(suite, dataset, name, first) for name in dataset.targets}
    return DataSummary(
        **dict(next(iter(targets.values()))),
        targets=targets if len(targets) > 1 else None,
        form=dataset.form,
        input_shapes=list(map(list, dataset.row_shapes)),
        rows={name: len(part) for name, part in first.parts.items()},
        fixed_validation=not is_drawn(suite.task, dataset),
        scale=suite.task.scale or dataset.default_scale,
        credit=dataset.credit,
        findings=find(suite, dataset, splits),
        repeating=repeated_scores(dataset, first.validation) or None,
    )


def _of_target(suite: Suite, dataset: Dataset, name: str, split: Split) -> TargetSummary:
    target, samples = dataset.targets[name], keeps_samples(suite.task, dataset)
    return TargetSummary(
        kind=target.kind,
        classes=list(target.classes),
        class_counts={
            part: target.counts(rows).tolist()
            for part, rows in split.parts.items()
            if not isinstance(target, Quantities)
        },
        target_scaled=name in split.target_scalings,
        sample=_table_sample(dataset, target, split.train) if samples else None,
        pairs=None if samples else _pair_counts(dataset, target, split.train),
    )


def thumbnails(dataset: Dataset, rows: Sequence[int]) -> list[str]:
    """Returns those images as small PNG files in base64; none for other data."""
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


def _table_sample(dataset: Dataset, target: Target, train: Array) -> TableSample | None:
    rows = np.random.default_rng(0).permutation(train)[:_SAMPLED_ROWS]
    if not (chosen := _telling_columns(dataset, target, rows)):
        return None
    return TableSample(
        columns={dataset.feature_names[i]: _rounded(dataset.inputs[0][rows, i]) for i in chosen},
        target=_rounded(target.first_values(rows)),
    )


def _pair_counts(dataset: Dataset, target: Target, train: Array) -> PairCounts | None:
    rows = np.random.default_rng(0).permutation(train)[:_COUNTED_ROWS]
    if not (chosen := _telling_columns(dataset, target, rows[:_SAMPLED_ROWS])):
        return None
    true, classes = target.first_values(rows), len(target.classes)
    columns = [(dataset.feature_names[i], dataset.inputs[0][rows, i]) for i in chosen]
    edged = [(name, values, edges) for name, values in columns if (edges := edges_of(values))]
    if classes and len(edged) == 1:
        edged.append(("class number", true, (np.arange(classes + 1) - 0.5).tolist()))
    elif not classes and (edges := edges_of(true)):
        edged.append(("target", true, edges))
    by_class = 0 < classes <= _MOST_COLOURED_CLASSES
    bins = [
        binned(x, y, x_edges, y_edges, true if by_class else None)
        for (_, x, x_edges), (_, y, y_edges) in itertools.combinations(edged, 2)
    ]
    if not any(each.counts for each in bins):
        return None
    return PairCounts(columns=[name for name, _, _ in edged], bins=bins, by_class=by_class)


def _telling_columns(dataset: Dataset, target: Target, rows: Array) -> list[int]:
    """Returns the positions of a table's columns that say most about the target in these rows."""
    if dataset.form != "table" or not dataset.feature_names or dataset.inputs[0].ndim > 2:
        return []
    if isinstance(target, Labels):
        # A row with several labels has no one colour.
        return []
    values, true = dataset.inputs[0][rows].astype(float), target.first_values(rows)
    # Points of a column with two values would hide each other.
    numeric = [i for i, column in enumerate(values.T) if len(np.unique(column)) > 2]
    numeric = [i for i in numeric if np.isfinite(values[:, i]).mean() > 0.5]
    if not numeric or len(np.unique(true)) < 2:
        return []
    present = values[:, numeric]
    filled = np.where(np.isfinite(present), present, np.nanmedian(present, axis=0))
    of_classes = isinstance(target, Classes)
    # Late, since a custom task needs none of scikit-learn.
    from sklearn.feature_selection import f_classif, f_regression

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        strength, _ = (f_classif if of_classes else f_regression)(filled, true)
    # In a regression the target takes one place in the plot.
    count = _PLOTTED_COLUMNS - (not of_classes)
    return [numeric[i] for i in np.argsort(-strength, kind="stable")[:count]]


def _rounded(values: Array) -> list[float]:
    """Rounds to what a plot shows: results are often committed, and these are someone's data."""
    values = values.astype(float)
    spread = np.ptp(values[np.isfinite(values)])
    decimals = 2 - math.floor(math.log10(spread))
    return [round(float(value), decimals) for value in values]
