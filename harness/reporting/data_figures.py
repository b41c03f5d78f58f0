"""Figures of the data, and of the best cell's predictions."""

import base64
import io
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image

from harness.analysis.overview import Overview
from harness.reporting import canvas
from harness.reporting.canvas import COLOURS, finish, new_figure, point_style
from harness.reporting.pictures import Picture
from harness.reporting.plain import shorten
from harness.results import DataSummary, Predictions, TableSample

_MOST_CLASSES = 30
_MOST_ANNOTATED = 15
_IMAGES_ACROSS = 6
_LETTER_INCHES = 0.075


def data_figures(data: DataSummary) -> list[Picture]:
    pictures = []
    with canvas.house_style():
        if data.class_counts:
            pictures.append(_class_counts(data))
        if data.sample:
            pictures.append(_pairs(data.sample, data.classes))
    return pictures


def prediction_figures(overview: Overview) -> list[Picture]:
    trial = overview.best.trials[0] if overview.best else None
    if trial is None or trial.predictions is None:
        return []
    found, results = trial.predictions, overview.results
    source = f"the best cell, seed {trial.seed}, {found.part} rows"
    pictures = []
    with canvas.house_style():
        if not results.data.classes:
            pictures.append(_predicted_against_true(found, source))
        if found.confusion:
            pictures.append(_confusion(found.confusion, results.data.classes, source))
        if results.images:
            pictures.append(_samples(found, results.images, results.data.classes, source))
    return pictures


def _ticks(names: Sequence[str]) -> tuple[list[str], float, dict[str, Any]]:
    """Short names, the inches that they need, and their slant along an x axis."""
    short = [shorten(name, 18) for name in names]
    longest = max(map(len, short))
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    return short, longest * _LETTER_INCHES, slant if longest * len(short) > 40 else {}


def _class_counts(data: DataSummary) -> Picture:
    counts = np.array(list(data.class_counts.values()))
    shown = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    names, room, slant = _ticks([data.classes[index] for index in shown])
    below = 0.7 * room if slant else 0
    title = "Rows in each class, for the first seed"
    if len(shown) < len(data.classes):
        title += f": the {len(shown)} largest of {len(data.classes):,} classes"
    legend = [
        (part, point_style(index) | {"marker": "s", "markersize": 9})
        for index, part in enumerate(data.class_counts)
    ]
    figure = new_figure(title, 2.2 + below, legend, bottom=0.35 + below)
    axes = figure.subplots()
    width = 0.8 / len(counts)
    for index, part in enumerate(counts[:, shown]):
        places = np.arange(len(shown)) + width * (index + 0.5) - 0.4
        bars = axes.bar(places, part, width, color=COLOURS[index])
        if len(shown) <= 5:
            axes.bar_label(bars, fmt="{:,.0f}", size=8)
    axes.set_xticks(range(len(shown)), names, **slant)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set_ylabel("rows")
    return finish(figure, "classes", "Bar chart of the rows in each class and part of the data")


def _pairs(sample: TableSample, classes: Sequence[str]) -> Picture:
    target = np.array(sample.target)
    columns = [(name, np.array(values)) for name, values in sample.columns.items()]
    if not classes or len(columns) == 1:
        columns.append(("class number" if classes else "target", target))
    groups = [np.ones(len(target), bool)]
    legend = []
    if 0 < len(classes) <= len(canvas.MARKERS):
        groups = [target == index for index in range(len(classes))]
        legend = [(f"class {name}", point_style(index)) for index, name in enumerate(classes)]
    side = len(columns) - 1
    title = f"The columns that say most about the target, in {len(target)} training rows"
    figure = new_figure(title, 1.9 + 1.1 * side, legend)
    grid = figure.add_gridspec(side, side, wspace=0.06, hspace=0.08)
    for across, down in itertools.combinations(range(len(columns)), 2):
        (x_name, x), (y_name, y) = columns[across], columns[down]
        axes = figure.add_subplot(grid[down - 1, across])
        for index, rows in enumerate(groups):
            axes.plot(x[rows], y[rows], markersize=3, alpha=0.75, **point_style(index))
        axes.locator_params(nbins=4)
        if down == side:
            axes.set_xlabel(shorten(x_name, 30))
        else:
            axes.set_xticks([])
        if across == 0:
            axes.set_ylabel(shorten(y_name, 21), size=8)
        else:
            axes.set_yticks([])
    return finish(figure, "pairs", "Pair plot of the columns that say most about the target")


def _confusion(confusion: list[list[int]], classes: Sequence[str], source: str) -> Picture:
    counts = np.array(confusion)
    names, room, slant = _ticks(classes)
    side = min(1.6 + 0.25 * len(classes), 7)
    below = 0.7 * room if slant else 0
    figure = new_figure(
        f"Confusion matrix: {source}",
        side + 1 + below,
        width=max(5.5, side + 2 + room),
        left=0.6 + room,
        bottom=0.55 + below,
    )
    axes = figure.subplots()
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    edges = np.arange(len(classes) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= _MOST_ANNOTATED:
        for row, column in np.argwhere(counts).tolist():
            ink = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=8)
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted class", ylabel="true class", ylim=(edges[-1], edges[0]))
    alt = f"Confusion matrix: {np.trace(counts):,} of {counts.sum():,} rows are right"
    return finish(figure, "confusion", alt)


def _samples(
    found: Predictions, images: Sequence[str], classes: Sequence[str], source: str
) -> Picture:
    rows = -(-len(images) // _IMAGES_ACROSS)
    figure = new_figure(f"Predictions: {source}", 0.5 + 1.4 * rows, left=0.25, bottom=0.05)
    axes = figure.subplots()
    axes.set_axis_off()
    for index, (image, true, said) in enumerate(
        zip(images, found.true, found.predicted, strict=True)
    ):
        row, column = divmod(index, _IMAGES_ACROSS)
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(image))).convert("RGB"))
        x, y = column * 1.3, row * 1.5
        axes.imshow(pixels, extent=(x, x + 1, y + 1, y), interpolation="nearest")
        label = shorten(classes[int(said)], 16)
        if said != true:
            label = f"✗ {label}\ntrue: {shorten(classes[int(true)], 12)}"
        ink = "black" if said == true else COLOURS[1]
        axes.text(x + 0.5, y + 1.05, label, ha="center", va="top", color=ink, size=8)
    axes.set(xlim=(-0.15, 1.3 * _IMAGES_ACROSS - 0.15), ylim=(1.5 * rows, 0))
    right = sum(map(float.__eq__, found.true, found.predicted))
    alt = f"{len(images)} images with their predicted classes, of which {right} are right"
    return finish(figure, "samples", alt)


def _predicted_against_true(found: Predictions, source: str) -> Picture:
    figure = new_figure(f"Predicted against true: {source}", 4, width=6)
    axes = figure.subplots()
    axes.plot(found.true, found.predicted, markersize=3.5, alpha=0.75, **point_style(0))
    ends = [min(found.true), max(found.true)]
    axes.plot(ends, ends, color="#666666", linewidth=0.8)
    axes.set(xlabel="true", ylabel="predicted")
    return finish(figure, "predicted", "Predicted against true values, with the line of no error")
