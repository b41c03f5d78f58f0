"""Figures of how the cells trained."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from harness.analysis.overview import Overview
from harness.analysis.profiles import MAX_RATIO, Profile
from harness.analysis.ranking import Standing
from harness.reporting import canvas
from harness.reporting.canvas import finish, line_style, new_figure, point_style
from harness.reporting.heat_maps import heat_maps
from harness.reporting.lettering import Key
from harness.reporting.pictures import Picture

_MOST_LINES = 5
_MOST_POINTS = 12
_TARGET: dict[str, Any] = {"color": "#666666", "linewidth": 0.8}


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
    """The best cell of each optimizer and of each model, and the recipe."""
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
    criterion = overview.results.suite.criterion
    legend = _legend(overview, shown) + ([("target", _TARGET)] if criterion else [])
    title = "Learning curves: the median over seeds, and a band from quartile to quartile"
    figure = new_figure(key := Key(), title, 3.3, legend)
    metrics = [overview.metrics[0], "val_loss" if overview.metrics[0] == "loss" else "loss"]
    for axes, metric in zip(figure.subplots(1, 2), metrics, strict=True):
        for index, standing in enumerate(shown):
            _curve(axes, standing, metric, line_style(index))
        targets = [trial.target for trial in shown[0].trials if trial.target is not None]
        if criterion and metric == criterion.judged_metric and targets:
            axes.axhline(float(np.median(targets)), **_TARGET)
        low, high = axes.yaxis.get_data_interval()
        if 0 < 20 * low < high:
            canvas.logarithmic(axes, "y")
        axes.set(
            xlabel="epoch", ylabel="training loss" if metric == "loss" else key.label(metric, 36)
        )
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return finish(
        figure, key, "curves", "Learning curves of the leading cells, with bands over seeds"
    )


def _curve(axes: Axes, standing: Standing, metric: str, style: dict[str, Any]) -> None:
    curves = [trial.history.get(metric, []) for trial in standing.trials if not trial.is_broken]
    length = max(map(len, curves))
    if length == 0:
        return
    # A trial that stopped early stays where it stopped, or the slow ones alone would set the end.
    padded = np.array([curve + curve[-1:] * (length - len(curve)) for curve in curves if curve])
    low, middle, high = np.quantile(
        np.where(np.isfinite(padded), padded, np.nan), [0.25, 0.5, 0.75], axis=0
    )
    epochs = np.arange(1, length + 1)
    axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(epochs, middle, marker="." if length < 4 else "", **style)


def _convergence(overview: Overview, shown: Sequence[Standing]) -> Picture | None:
    if not any(standing.converged for standing in shown):
        return None
    figure = new_figure(
        key := Key(), "Share of seeds that have reached the target", 3, _legend(overview, shown)
    )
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
