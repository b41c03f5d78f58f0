"""Figures of the data, and of the best cell's predictions."""

import base64
import dataclasses
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from PIL import Image

from harness.analysis.overview import Overview
from harness.data.samples import LEAST_ROWS
from harness.reporting.figures import MOST_TARGETS, Picture, canvas
from harness.reporting.figures.canvas import COLOURS, Key, finish, new_figure, point_style
from harness.results.records import (
    Bins,
    DataSummary,
    PairCounts,
    Predictions,
    TableSample,
    TargetSummary,
)

_MOST_CLASSES = 30
_MOST_ANNOTATED = 15
_IMAGES_ACROSS = 6
_LETTER_INCHES = 0.075
_BINNED = (
    f"A mark's area is the number of rows in its bin. Bins with fewer than {LEAST_ROWS} rows are "
    "left out, and the outer bins take in all rows beyond them."
)


def data_figures(data: DataSummary) -> list[Picture]:
    with canvas.house_style():
        return _by_target(data, lambda _, target: _of_data(target))


def prediction_figures(overview: Overview) -> list[Picture]:
    trial = overview.best.trials[0] if overview.best else None
    if trial is None or trial.predictions is None:
        return []
    found, results = trial.predictions, overview.results
    source, each = f"the best cell, seed {trial.seed}, {found.part} rows", found.targets or {}
    with canvas.house_style():
        pictures = _by_target(
            results.data, lambda name, target: _of_answers(each.get(name, found), target, source)
        )
        if results.images:
            pictures.append(_samples(found, results.images, results.data.classes, source))
    return pictures


def _by_target(
    data: DataSummary, draw: Callable[[str, TargetSummary], Iterable[Picture]]
) -> list[Picture]:
    """Numbers the files of several targets, whose names may not suit a file."""
    if data.targets is None:
        return list(draw("", data))
    return [
        dataclasses.replace(
            picture, file=picture.file.replace(".", f"-{number}."), heading=f'Target "{name}":'
        )
        for number, (name, target) in zip(
            range(1, MOST_TARGETS + 1), data.targets.items(), strict=False
        )
        for picture in draw(name, target)
    ]


def _of_data(target: TargetSummary) -> Iterator[Picture]:
    if target.class_counts:
        yield _class_counts(target)
    if target.sample:
        yield _sampled_pairs(target.sample, target.classes)
    elif target.pairs:
        yield _counted_pairs(target.pairs, target.classes)


def _of_answers(found: Predictions, target: TargetSummary, source: str) -> Iterator[Picture]:
    if not target.classes and (found.true or (found.bins and found.bins.counts)):
        yield _predicted_against_true(found, source)
    if found.confusion:
        yield _confusion(found.confusion, target.classes, source)
    if found.labels:
        yield _labels(found.labels, target.classes, source)


def _ticks(names: Sequence[str], key: Key) -> tuple[list[str], float, dict[str, Any]]:
    """Returns short names, the inches that they need, and their slant along an x axis."""
    short = [key.label(name, 18) for name in names]
    longest = max(map(len, short))
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    return short, longest * _LETTER_INCHES, slant if longest * len(short) > 40 else {}


def _class_counts(data: TargetSummary) -> Picture:
    counts = np.array(list(data.class_counts.values()))
    shown = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    names, room, slant = _ticks([data.classes[index] for index in shown], key := Key())
    below = 0.7 * room if slant else 0
    one, many = (
        ("with each label", "labels") if data.kind == "multilabel" else ("in each class", "classes")
    )
    title = f"Rows {one}, for the first seed"
    if len(shown) < len(data.classes):
        title += f": the {len(shown)} largest of {len(data.classes):,} {many}"
    legend = [
        (part, point_style(index) | {"marker": "s", "markersize": 9})
        for index, part in enumerate(data.class_counts)
    ]
    figure = new_figure(key, title, 2.2 + below, legend, bottom=0.35 + below)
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
    alt = f"Bar chart of the rows {one} and part of the data"
    return finish(figure, key, "classes", alt)


def _sampled_pairs(sample: TableSample, classes: Sequence[str]) -> Picture:
    target = np.array(sample.target)
    columns = [(name, np.array(values)) for name, values in sample.columns.items()]
    if not classes or len(columns) == 1:
        columns.append(("class number" if classes else "target", target))
    named = classes if len(classes) <= len(canvas.MARKERS) else []
    groups = [target == index for index in range(len(named))] or [np.ones(len(target), bool)]

    def draw(axes: Axes, across: int, down: int) -> None:
        x, y = columns[across][1], columns[down][1]
        for index, rows in enumerate(groups):
            axes.plot(x[rows], y[rows], markersize=3, alpha=0.75, **point_style(index))

    return _pairs([name for name, _ in columns], named, len(target), draw)


def _counted_pairs(pairs: PairCounts, classes: Sequence[str]) -> Picture:
    places = itertools.combinations(range(len(pairs.columns)), 2)
    bins = dict(zip(places, pairs.bins, strict=True))
    named = classes if pairs.by_class else []

    def draw(axes: Axes, across: int, down: int) -> None:
        _bins(axes, bins[across, down], len(named))

    return _explained(_pairs(pairs.columns, named, pairs.bins[0].rows, draw))


def _bins(axes: Axes, bins: Bins, classes: int = 0) -> None:
    """Draws a mark for each count. Within a bin, the classes stand side by side."""
    x_edges, y_edges = np.array(bins.x_edges), np.array(bins.y_edges)
    across, up, group, counts = np.array(bins.counts, int).reshape(-1, 4).T
    lanes = max(classes, 1)
    x = x_edges[across] + np.diff(x_edges)[across] * (group + 1) / (lanes + 1)
    y = (y_edges[up] + y_edges[up + 1]) / 2
    height = axes.bbox.height * 72 / axes.figure.dpi
    widest = min(18, 0.8 * height / (len(y_edges) - 1))
    areas = np.maximum(3, widest**2 * counts / counts.max(initial=1))
    for index in range(lanes):
        rows, style = group == index, point_style(index)
        axes.scatter(
            x[rows], y[rows], areas[rows], style["color"], marker=style["marker"], alpha=0.75, lw=0
        )
    grid: dict[str, Any] = {"color": "#dddddd", "linewidth": 0.5, "zorder": 0}
    axes.vlines(x_edges, y_edges[0], y_edges[-1], **grid)
    axes.hlines(y_edges, x_edges[0], x_edges[-1], **grid)
    axes.margins(0.06)


def _explained(picture: Picture, *more: str) -> Picture:
    return dataclasses.replace(picture, key=" ".join([_BINNED, *more, picture.key]).strip())


def _pairs(
    columns: Sequence[str],
    classes: Sequence[str],
    rows: int,
    draw: Callable[[Axes, int, int], None],
) -> Picture:
    legend = [(f"class {name}", point_style(index)) for index, name in enumerate(classes)]
    side = len(columns) - 1
    title = f"The columns that say most about the target, in {rows:,} training rows"
    figure = new_figure(key := Key(), title, 1.9 + 1.1 * side, legend)
    grid = figure.add_gridspec(side, side, wspace=0.06, hspace=0.08)
    for across, down in itertools.combinations(range(len(columns)), 2):
        axes = figure.add_subplot(grid[down - 1, across])
        draw(axes, across, down)
        axes.locator_params(nbins=4)
        if down == side:
            axes.set_xlabel(key.label(columns[across], 30))
        else:
            axes.set_xticks([])
        if across == 0:
            axes.set_ylabel(key.label(columns[down], 21), size=8)
        else:
            axes.set_yticks([])
    return finish(figure, key, "pairs", "Pair plot of the columns that say most about the target")


def _confusion(confusion: list[list[int]], classes: Sequence[str], source: str) -> Picture:
    counts = np.array(confusion)
    names, room, slant = _ticks(classes, key := Key())
    side = min(1.6 + 0.25 * len(classes), 7)
    below = 0.7 * room if slant else 0
    title, width = f"Confusion matrix: {source}", max(5.5, side + 2 + room)
    height, left, bottom = side + 1 + below, 0.6 + room, 0.55 + below
    figure = new_figure(key, title, height, width=width, left=left, bottom=bottom)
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
    return finish(figure, key, "confusion", alt)


def _labels(outcomes: list[list[int]], labels: Sequence[str], source: str) -> Picture:
    counts = np.array(outcomes)
    shown = np.sort(np.argsort(-(counts[:, 0] + counts[:, 2]), kind="stable")[:_MOST_CLASSES])
    names, room, _ = _ticks([labels[index] for index in shown], key := Key())
    which = "Each label" if len(shown) == len(labels) else f"The {len(shown)} commonest labels"
    words = {
        "given rightly": (0, COLOURS[0]),
        "missed": (2, "#aaaaaa"),
        "given wrongly": (1, COLOURS[1]),
    }
    legend = [
        (word, point_style(0) | {"marker": "s", "markersize": 9, "color": colour})
        for word, (_, colour) in words.items()
    ]
    title = f"{which}: {source}"
    figure = new_figure(key, title, 1.3 + 0.22 * len(shown), legend, left=0.4 + room)
    axes, start = figure.subplots(), np.zeros(len(shown))
    for column, colour in words.values():
        axes.barh(range(len(shown)), counts[shown, column], left=start, color=colour)
        start += counts[shown, column]
    axes.set_yticks(range(len(shown)), names)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="rows", ylim=(len(shown) - 0.5, -0.5))
    right, wrong, missed = counts.sum(axis=0)
    alt = f"Bar chart by label: {right:,} given rightly, {missed:,} missed, {wrong:,} given wrongly"
    return finish(figure, key, "labels", alt)


def _samples(
    found: Predictions, images: Sequence[str], classes: Sequence[str], source: str
) -> Picture:
    rows = -(-len(images) // _IMAGES_ACROSS)
    title = f"Predictions: {source}"
    figure = new_figure(key := Key(), title, 0.5 + 1.4 * rows, left=0.25, bottom=0.05)
    axes = figure.subplots()
    axes.set_axis_off()
    answers = zip(images, found.true, found.predicted, strict=True)
    for index, (image, true, said) in enumerate(answers):
        row, column = divmod(index, _IMAGES_ACROSS)
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(image))).convert("RGB"))
        x, y = column * 1.3, row * 1.5
        axes.imshow(pixels, extent=(x, x + 1, y + 1, y), interpolation="nearest")
        label = key.label(classes[int(said)], 16)
        if said != true:
            label = f"✗ {label}\ntrue: {key.label(classes[int(true)], 12)}"
        ink = "black" if said == true else COLOURS[1]
        axes.text(x + 0.5, y + 1.05, label, ha="center", va="top", color=ink, size=8)
    axes.set(xlim=(-0.15, 1.3 * _IMAGES_ACROSS - 0.15), ylim=(1.5 * rows, 0))
    right = sum(map(float.__eq__, found.true, found.predicted))
    alt = f"{len(images)} images with their predicted classes, of which {right} are right"
    return finish(figure, key, "samples", alt)


def _predicted_against_true(found: Predictions, source: str) -> Picture:
    figure = new_figure(key := Key(), f"Predicted against true: {source}", 4, width=6)
    axes = figure.subplots()
    if found.bins:
        _bins(axes, found.bins)
    else:
        axes.plot(found.true, found.predicted, markersize=3.5, alpha=0.75, **point_style(0))
    true = found.bins.x_edges if found.bins else found.true
    ends = [min(true), max(true)]
    axes.plot(ends, ends, color="#666666", linewidth=0.8)
    axes.set(xlabel="true", ylabel="predicted")
    alt = "Predicted against true values, with the line of no error"
    picture = finish(figure, key, "predicted", alt)
    if found.bins is None:
        return picture
    # The rows that are left out are often the worst predicted, so the marks alone would flatter.
    shown = sum(count for *_, count in found.bins.counts)
    return _explained(picture, f"The marks stand for {shown:,} of {found.bins.rows:,} rows.")
