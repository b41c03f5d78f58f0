"""Learning rate by batch size, for each model and optimizer."""

import math
from collections.abc import Iterable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from harness.analysis.overview import Overview
from harness.analysis.ranking import Standing
from harness.reporting.canvas import WIDTH, finish, new_figure
from harness.reporting.lettering import Key
from harness.reporting.pictures import Picture
from harness.reporting.plain import percent

_MOST_MAPS = 24
_MOST_RATES = 16
_MOST_BATCH_SIZES = 6
_COLUMNS_ACROSS = 20
_ROW_INCHES = 0.27
_ROWS_OF_LABELS = 2.4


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
            maps.setdefault(standing.cell.program[:2], []).append(standing)
    kept = set(list(maps)[:_MOST_MAPS])
    in_order = dict.fromkeys(cell.program[:2] for cell in overview.results.cells)
    pairs = [pair for pair in in_order if pair in kept]
    shown = [standing for pair in pairs for standing in maps[pair]]

    optimizers = len({optimizer for _, optimizer in pairs})
    across = min(len(pairs) if optimizers == 1 else optimizers, _COLUMNS_ACROSS // (len(rates) + 1))
    map_width, map_height = len(rates) + 1, len(sizes) + _ROWS_OF_LABELS
    height = map_height * math.ceil(len(pairs) / across)
    subject, entries = _entries(overview, shown)
    title = f"{subject}; darker is better" + (
        " (part of the grid)" if len(shown) < len(grid) else ""
    )
    figure = new_figure(key := Key(), title, height * _ROW_INCHES + 0.75, left=0.3, bottom=0.3)
    figure.supxlabel("learning rate", fontsize=9, y=0.1 / figure.get_figheight())
    figure.supylabel("batch size", fontsize=9, x=0.1 / WIDTH)
    axes = figure.subplots()
    axes.set_axis_off()
    for index, (model, optimizer) in enumerate(pairs):
        left, top = index % across * map_width + 1, index // across * map_height + 1
        _label(axes, left, top, rates, sizes)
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
    """At most `most` of the values in rising order, evenly spread, with `centre` among them."""
    ordered = sorted(set(values))
    stride = math.ceil(len(ordered) / most)
    return ordered[ordered.index(centre) % stride :: stride]


def _label(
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
    """What the maps show, and by cell id its shade from 0 to 1 and its text."""
    objective = overview.objective
    if objective.is_cost:
        verb = "reached the target" if overview.stops_at_target else "held the target to the end"
        subject = f"Seeds that {verb}"
        entries = {
            each.cell.id: (each.held / each.seeds, percent(each.held / each.seeds))
            for each in shown
        }
    else:
        subject = f"Median final {objective.by}"
        # Shaded by rank: one huge loss would leave all the rest the same colour.
        values = [each.final.get(objective.by, math.nan) for each in shown]
        known = {value for value in values if not math.isnan(value)}
        worst_first = sorted(known, reverse=objective.better == "lower")
        shade = {value: (index + 1) / len(known) for index, value in enumerate(worst_first)}
        entries = {
            each.cell.id: (
                shade.get(value, 0),
                f"{value:.3g}" if abs(value) < 1e3 else f"{value:.0e}",
            )
            for each, value in zip(shown, values, strict=True)
        }
    for each in shown:
        if not each.is_usable:
            entries[each.cell.id] = 0, "error" if each.errors else "div."
    if any(entry == "div." for _, entry in entries.values()):
        subject += " (div.: all diverged)"
    return subject, entries
