"""Figures of how the cells trained: curves, heat maps and profiles."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from harness.analysis.overview import Overview
from harness.analysis.profiles import MAX_RATIO, Profile
from harness.analysis.ranking import Standing
from harness.reporting.figures import Picture, canvas
from harness.reporting.figures.canvas import WIDTH, Key, finish, line_style, new_figure, point_style
from harness.reporting.plain import percent

_MOST_MAPS = 24
_MOST_RATES = 16
_MOST_BATCH_SIZES = 6
_COLUMNS_ACROSS = 20
_ROW_INCHES = 0.27
_ROWS_OF_LABELS = 2.4
_MOST_LINES = 5
_MOST_POINTS = 12
_TARGET: dict[str, Any] = {"color": "#666666", "linewidth": 0.8}


def heat_maps(overview: Overview) -> Picture | None:
    """All maps share one set of axes, since each further set is slow to draw."""
    grid = [standing for standing in overview.standings if not standing.cell.included]
    if len(grid) < 2:
        return None
    rates = _around(grid[0].cell.learning_rate, (s.cell.learning_rate for s in grid), _MOST_RATES)
    sizes = _around(grid[0].cell.batch_size, (s.cell.batch_size for s in grid), _MOST_BATCH_SIZES)
    maps: dict[tuple[str, str], list[Standing]] = {}
    for standing in grid:
        if standing.cell.learning_rate in rates and standing.cell.batch_size in sizes:
            maps.setdefault(standing.cell.pair, []).append(standing)
    kept = set(list(maps)[:_MOST_MAPS])
    in_order = dict.fromkeys(cell.pair for cell in overview.results.cells)
    pairs = [pair for pair in in_order if pair in kept]
    shown = [standing for pair in pairs for standing in maps[pair]]

    optimizers = len({optimizer for _, optimizer in pairs})
    across = min(len(pairs) if optimizers == 1 else optimizers, _COLUMNS_ACROSS // (len(rates) + 1))
    map_width, map_height = len(rates) + 1, len(sizes) + _ROWS_OF_LABELS
    height = map_height * math.ceil(len(pairs) / across)
    subject, entries = _entries(overview, shown)
    part = " (part of the grid)" if len(shown) < len(grid) else ""
    title = f"{subject}; darker is better{part}"
    figure = new_figure(key := Key(), title, height * _ROW_INCHES + 0.75, left=0.3, bottom=0.3)
    figure.supxlabel("learning rate", fontsize=9, y=0.1 / figure.get_figheight())
    figure.supylabel("batch size", fontsize=9, x=0.1 / WIDTH)
    axes = figure.subplots()
    axes.set_axis_off()
    for index, (model, optimizer) in enumerate(pairs):
        left, top = index % across * map_width + 1, index // across * map_height + 1
        _label_axes(axes, left, top, rates, sizes)
        name = key.label(f"{model}/{optimizer}", 100 // across)
        axes.text(left + len(rates) / 2, top - 0.25, name, ha="center", weight="bold", size=8)
        shades = np.full((len(sizes), len(rates)), np.nan)
        for standing in maps[model, optimizer]:
            row = sizes.index(standing.cell.batch_size)
            column = rates.index(standing.cell.learning_rate)
            shades[row, column], entry = entries[standing.cell.id]
            ink = "white" if shades[row, column] > 0.6 else "black"
            x, y = left + column + 0.5, top + row + 0.5
            axes.text(x, y, entry, ha="center", va="center", color=ink, size=7)
        edges = left + np.arange(len(rates) + 1), top + np.arange(len(sizes) + 1)
        colours = matplotlib.colormaps["Blues"]
        axes.pcolormesh(*edges, shades, cmap=colours, vmin=-0.1, vmax=1.05, edgecolors="white")
    axes.set(xlim=(0, across * map_width), ylim=(height, 0))
    alt = "Heat maps of learning rate by batch size, one for each model and optimizer"
    return finish(figure, key, "heat-maps", alt)


def _around(centre: float, values: Iterable[float], most: int) -> list[float]:
    """Picks at most `most` values in rising order, evenly spread, with `centre` among them."""
    ordered = sorted(set(values))
    stride = math.ceil(len(ordered) / most)
    return ordered[ordered.index(centre) % stride :: stride]


def _label_axes(
    axes: Axes, left: float, top: float, rates: Sequence[float], sizes: Sequence[float]
) -> None:
    for column, rate in enumerate(rates):
        x, y = left + column + 0.5, top + len(sizes) + 0.15
        label = f"{rate:g}"
        if len(label) > 6:
            label = np.format_float_scientific(rate, 1, trim="-", exp_digits=1)
        axes.text(x, y, label, ha="center", va="top", size=7)
    for row, size in enumerate(sizes):
        axes.text(left - 0.08, top + row + 0.5, str(size), ha="right", va="center", size=7)


def _entries(
    overview: Overview, shown: Sequence[Standing]
) -> tuple[str, dict[str, tuple[float, str]]]:
    """Returns what the maps show, and by cell id its shade from 0 to 1 and its text."""
    objective = overview.objective
    if objective.is_cost:
        verb = "reached the target" if overview.stops_at_target else "held the target to the end"
        subject = f"Seeds that {verb}"
        shades = [each.held / each.seeds for each in shown]
        texts = list(map(percent, shades))
    else:
        subject = f"Median final {objective.by}"
        # Shaded by rank: one huge loss would leave all the rest the same colour.
        values = [each.final.get(objective.by, math.nan) for each in shown]
        known = {value for value in values if not math.isnan(value)}
        worst_first = sorted(known, reverse=objective.better == "lower")
        shade_of = {value: (index + 1) / len(known) for index, value in enumerate(worst_first)}
        shades = [shade_of.get(value, 0) for value in values]
        texts = [f"{value:.3g}" if abs(value) < 1e3 else f"{value:.0e}" for value in values]
    entries = {
        each.cell.id: (shade, text) if each.is_usable else (0, "error" if each.errors else "div.")
        for each, shade, text in zip(shown, shades, texts, strict=True)
    }
    if any(entry == "div." for _, entry in entries.values()):
        subject += " (div.: all diverged)"
    return subject, entries


def training_figures(overview: Overview) -> list[Picture]:
    if overview.best is None:
        return []
    shown = _highlights(overview)
    with canvas.house_style():
        pictures = [
            _curves(overview, shown),
            heat_maps(overview),
            _convergence(overview, shown),
            _against_step_time(overview),
        ]
    return [picture for picture in pictures if picture]


def _highlights(overview: Overview) -> list[Standing]:
    """Returns the best cell of each optimizer and of each model, and the recipe."""
    usable = [standing for standing in overview.standings if standing.is_usable]
    by_optimizer = {each.cell.optimizer.label: each.cell.id for each in reversed(usable)}
    by_model = {each.cell.model.label: each.cell.id for each in reversed(usable)}
    leaders = {*by_optimizer.values(), *by_model.values()}
    if len(leaders) == 1:
        leaders = {each.cell.id for each in usable}
    shown = [each for each in usable if each.cell.id in leaders][:_MOST_LINES]
    recipe = overview.recipe
    return shown + ([recipe] if recipe and recipe.is_usable and recipe not in shown else [])


def _label(overview: Overview, standing: Standing) -> str:
    return standing.cell.id + (" (recipe)" if standing is overview.recipe else "")


def _legend(overview: Overview, shown: Sequence[Standing]) -> list[tuple[str, dict[str, Any]]]:
    return [(_label(overview, each), line_style(index)) for index, each in enumerate(shown)]


def _curves(overview: Overview, shown: Sequence[Standing]) -> Picture:
    criterion = overview.results.outline.criterion
    legend = _legend(overview, shown) + ([("target", _TARGET)] if criterion else [])
    title = "Learning curves: the median over seeds, and a band from quartile to quartile"
    figure = new_figure(key := Key(), title, 3.3, legend)
    metrics = [overview.metrics[0], overview.loss.removeprefix("val_")]
    if metrics[0] == metrics[1]:
        others = (name for name in (overview.loss, *overview.metrics) if name != metrics[0])
        metrics[1] = next(others, metrics[0])
    for axes, metric in zip(figure.subplots(1, 2), metrics, strict=True):
        for index, standing in enumerate(shown):
            _curve(axes, standing, metric, line_style(index))
        targets = [trial.target for trial in shown[0].trials if trial.target is not None]
        if criterion and metric == criterion.judged_metric and targets:
            axes.axhline(float(np.median(targets)), **_TARGET)
        low, high = axes.yaxis.get_data_interval()
        if 0 < 20 * low < high:
            canvas.logarithmic(axes, "y")
        name = "training loss" if metric == "loss" else key.label(metric, 36)
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    alt = "Learning curves of the leading cells, with bands over seeds"
    return finish(figure, key, "curves", alt)


def _curve(axes: Axes, standing: Standing, metric: str, style: dict[str, Any]) -> None:
    curves = [trial.history.get(metric, []) for trial in standing.trials if not trial.is_broken]
    length = max(map(len, curves))
    if length == 0:
        return
    # A trial that stopped early stays where it stopped, or the slow ones alone would set the end.
    padded = np.array([curve + curve[-1:] * (length - len(curve)) for curve in curves if curve])
    finite = np.where(np.isfinite(padded), padded, np.nan)
    low, middle, high = np.quantile(finite, [0.25, 0.5, 0.75], axis=0)
    epochs = np.arange(1, length + 1)
    axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(epochs, middle, marker="." if length < 4 else "", **style)


def _convergence(overview: Overview, shown: Sequence[Standing]) -> Picture | None:
    if not any(standing.converged for standing in shown):
        return None
    title = "Share of seeds that have reached the target"
    figure = new_figure(key := Key(), title, 3, _legend(overview, shown))
    axes = figure.subplots()
    start = 0.8 * min(standing.trials[0].steps_per_epoch for standing in shown)
    for index, standing in enumerate(shown):
        reached = sorted(cost for cost in standing.costs("steps") if math.isfinite(cost))
        end = 1.05 * standing.budget("steps")
        shares = np.array([*range(len(reached) + 1), len(reached)]) / standing.seeds
        axes.step([start, *reached, end], shares, where="post", **line_style(index))
    canvas.logarithmic(axes, "x")
    axes.set(xlabel="steps", ylabel="seeds converged", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return finish(figure, key, "convergence", "Share of seeds converged against training steps")


def _against_step_time(overview: Overview) -> Picture | None:
    metric = overview.metrics[0]
    best_of_step: dict[str, Standing] = {}
    for standing in overview.standings:
        if standing.step_time_ms and metric in standing.final:
            best_of_step.setdefault(standing.cell.step_id, standing)
    shown = list(best_of_step.values())[:_MOST_POINTS]
    if len(shown) < 2 or overview.stops_at_target:
        return None
    legend = [(_label(overview, each), point_style(index)) for index, each in enumerate(shown)]
    title = "Final score against step time, for the cells timed: median and quartiles"
    figure = new_figure(key := Key(), title, 2.8, legend)
    axes = figure.subplots()
    times = [standing.step_time_ms or 0 for standing in shown]
    for index, (standing, time) in enumerate(zip(shown, times, strict=True)):
        style = point_style(index)
        quartiles = np.quantile(standing.finals(metric), [0.25, 0.75])
        axes.plot([time, time], quartiles, color=style["color"], linewidth=1)
        axes.plot(time, standing.final[metric], markersize=7, **style)
    axes.set(xlabel="milliseconds a step of model.fit", ylabel=key.label(metric, 30))
    axes.set_xlim(0, 1.1 * max(times))
    return finish(figure, key, "step-time", "Final validation score against the time of a step")


def profile_figure(found: Profile) -> Picture:
    with canvas.house_style():
        legend = [(name, line_style(index)) for index, name in enumerate(found.ratios)]
        figure = new_figure(key := Key(), "Performance profiles: higher is better", 3, legend)
        axes = figure.subplots()
        for index, ratios in enumerate(found.ratios.values()):
            turns = sorted({1, MAX_RATIO, *(r for r in ratios.values() if r < MAX_RATIO)})
            shares = [np.mean([ratio <= turn for ratio in ratios.values()]) for turn in turns]
            axes.step(turns, shares, where="post", linewidth=2, **line_style(index))
        axes.set(xlabel="steps to target, as a multiple of the least", ylim=(-0.03, 1.03))
        axes.set(ylabel="tasks within that multiple", xlim=(1, MAX_RATIO))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        alt = "For each optimizer, the share of tasks that it solves within a multiple of the least"
        return finish(figure, key, "profile", f"{alt} steps")
