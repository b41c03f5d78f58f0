"""What mattered: the axes that do nothing, each one's share of the variation, and the edges."""

import math
from array import array
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from harness.analysis.ranking import Standing
from harness.analysis.ties import scores_of
from harness.results.records import Results, TrialResult
from harness.suite.cells import Cell
from harness.suite.fields import spell
from harness.suite.judging import setting_of

_ROUNDING = 1e-12
_LONGEST_STEP = math.sqrt(10)
_LONGEST_WHOLE_STEP = 2
_POSITIVE = (0, math.inf)

Line = list[Cell]
"""A line holds cells that differ in one axis alone."""


@dataclass(frozen=True)
class DeadAxis:
    axis: str
    twins: list[Line]
    """Each holds cells whose trials are identical."""
    whole: bool
    """It is true where those cells have every value that was tried, and not just some."""
    scope: list[dict[str, str]] | None
    """These values of other axes say where it is dead: none if everywhere, None if none can."""

    @cached_property
    def twins_of(self) -> dict[str, Line]:
        """Maps a cell's id to the cells that are identical to it, itself included."""
        return {cell.id: line for line in self.twins for cell in line}

    def values(self, line: Line) -> list[str]:
        return [spell(cell.axes[self.axis]) for cell in line]


def dead_axes(results: Results) -> list[DeadAxis]:
    """Finds them in one pass over the trials. Cells in which every trial broke show nothing."""
    outcomes: dict[Hashable, int] = {}
    outcome_of = {
        cell: outcomes.setdefault(tuple(map(_outcome, trials)), len(outcomes))
        for cell, trials in results.by_cell.items()
        if not all(trial.is_broken for trial in trials)
    }
    if len(outcomes) == len(outcome_of):
        return []
    # More epochs are meant to change nothing in trials that stop early.
    axes = dict.fromkeys(axis for cell in results.cells for axis in cell.axes if axis != "epochs")
    return [found for axis in axes for found in _along(axis, results.cells, outcome_of)]


def _outcome(trial: TrialResult) -> Hashable:
    # As bytes, since NaN equals nothing.
    curves = (*trial.history.values(), trial.final.values())
    return trial.seed, trial.status, *(array("d", curve).tobytes() for curve in curves)


def _along(axis: str, cells: Sequence[Cell], outcome_of: dict[str, int]) -> Iterator[DeadAxis]:
    lines: dict[str, Line] = {}
    for cell in cells:
        if axis in cell.axes:
            lines.setdefault(setting_of(cell, [axis]), []).append(cell)
    twins = [(line, _twins(line, outcome_of)) for line in lines.values() if len(line) > 1]
    for whole in (True, False):
        dead: list[Line] = []
        others: list[Cell] = []
        for line, found in twins:
            if found and (len(found[0]) == len(line)) == whole:
                dead += found
            else:
                others.append(line[0])
        if dead:
            yield DeadAxis(axis, dead, whole, _scope(axis, [line[0] for line in dead], others))


def _twins(line: Line, outcome_of: dict[str, int]) -> list[Line]:
    groups: dict[int, Line] = {}
    for cell in line:
        if cell.id in outcome_of:
            groups.setdefault(outcome_of[cell.id], []).append(cell)
    return [group for group in groups.values() if len(group) > 1]


def _scope(axis: str, dead: Sequence[Cell], others: Sequence[Cell]) -> list[dict[str, str]] | None:
    """Finds the other axis, or the model and optimizer, whose values part `dead` from `others`."""
    if not others:
        return []
    for keys in [*([key] for key in dead[0].axes), ["model", "optimizer"]]:
        inside, outside = (
            dict.fromkeys(tuple(spell(cell.axes.get(key)) for key in keys) for cell in cells)
            for cells in (dead, others)
        )
        if axis not in keys and inside.keys().isdisjoint(outside):
            return [dict(zip(keys, values, strict=True)) for values in inside]
    return None


@dataclass(frozen=True)
class Variation:
    """Holds shares of the variation in the trials' scores. They sum to 1."""

    axes: dict[str, float]
    interactions: float
    seeds: float


@dataclass(frozen=True)
class Edge:
    """Names an axis on which a cell has the least or the greatest value tried."""

    axis: str
    value: float
    try_next: list[float]


@dataclass(frozen=True)
class OptimizerRates:
    best: Standing
    works: dict[float, bool]
    """This has each rate tried, in rising order. It is empty where the rate has no effect."""
    diverges: list[float]
    edge: Edge | None


def variation(results: Results, standings: Sequence[Standing]) -> Variation | None:
    """Splits the sum of squares over the grid's cells. Returns None where nothing varies."""
    by_id = {standing.cell.id: standing for standing in standings}
    grid = [cell for cell in results.cells if not cell.included]
    if len(grid) < 2:
        return None
    scores = scores_of(results, [by_id[cell.id] for cell in grid])
    total = float(scores.var())
    if total < _ROUNDING:
        return None
    left = scores.mean(axis=1) - scores.mean()
    seeds = 1 - float(left.var()) / total
    axes = {}
    for axis in dict.fromkeys(axis for cell in grid for axis in cell.axes):
        levels, level = np.unique([spell(c.axes.get(axis)) for c in grid], return_inverse=True)
        if len(levels) > 1:
            # Taking each effect out in turn keeps the sum at 1 where the grid has holes.
            effect = (np.bincount(level, left) / np.bincount(level))[level]
            axes[axis] = float(np.mean(effect**2)) / total
            left = left - effect
    return Variation(axes, float(left.var()) / total, max(0.0, seeds))


def rates_by_optimizer(
    results: Results,
    standings: Sequence[Standing],
    tied: Sequence[bool],
    dead: Sequence[DeadAxis] = (),
) -> list[OptimizerRates]:
    """Says which rates work for each optimizer, in the order of their best cells.

    A rate works if one of its cells converges in half of the seeds or, with no criterion, is tied
    with the best. Cells on which the rate has no effect say nothing of any rate.
    """
    groups: dict[str, list[tuple[Standing, bool]]] = {}
    for standing, is_tied in zip(standings, tied, strict=True):
        works = 2 * standing.converged >= standing.seeds if results.outline.criterion else is_tied
        groups.setdefault(standing.cell.optimizer.label, []).append((standing, works))
    dead = [each for each in dead if each.axis == "learning_rate"]
    unmoved = {cell for each in dead if each.whole for cell in each.twins_of}
    found = []
    for cells in groups.values():
        best = cells[0][0]
        group = [(standing, works) for standing, works in cells if standing.cell.id not in unmoved]
        rates = sorted({standing.cell.learning_rate for standing, _ in group})
        working = {standing.cell.learning_rate for standing, works in group if works}
        diverging = {standing.cell.learning_rate for standing, _ in group if standing.diverged}
        extends = best.is_usable and not any(best.cell.id in each.twins_of for each in dead)
        edge = _edge("learning_rate", best.cell.learning_rate, rates) if extends else None
        works_at = {rate: rate in working for rate in rates}
        found.append(OptimizerRates(best, works_at, sorted(diverging), edge))
    return found


def edges_of(results: Results, best: Cell, dead: Sequence[DeadAxis] = ()) -> list[Edge]:
    """Finds the numeric axes on which something better than `best` may lie just off the grid."""
    pair = best.model.name, best.optimizer.label
    peers = [cell for cell in results.cells if (cell.model.name, cell.optimizer.label) == pair]
    without_effect = {each.axis for each in dead if best.id in each.twins_of}
    edges = []
    for axis in ("learning_rate", "batch_size", *best.model.arguments):
        values = [_value_on(axis, cell) for cell in peers]
        if axis in without_effect or not all(type(v) in (int, float) and v > 0 for v in values):
            continue
        tried = sorted(set(values))
        # A batch cannot hold more than all the training rows.
        most = results.data.rows["train"] if axis == "batch_size" else math.inf
        within = _evident_range(tried) if axis in best.model.arguments else _POSITIVE
        if edge := _edge(axis, _value_on(axis, best), tried, most, within):
            edges.append(edge)
    return edges


def _value_on(axis: str, cell: Cell) -> Any:
    """Returns the number that was seen, where the cell leaves the axis to the user's project."""
    return getattr(cell, axis) if axis in cell.own else cell.axes[axis]


def _evident_range(tried: Sequence[float]) -> tuple[float, float]:
    """Values on one side of 1 may be shares or factors, which must stay there. Counts need not."""
    if tried[-1] <= 1:
        return 0, 1
    return (1, math.inf) if tried[0] >= 1 and not _are_whole(tried) else _POSITIVE


def _are_whole(values: Sequence[float]) -> bool:
    return all(isinstance(each, int) for each in values)


def _edge(
    axis: str,
    value: float,
    tried: Sequence[float],
    most: float = math.inf,
    within: tuple[float, float] = _POSITIVE,
) -> Edge | None:
    """The next two values continue the grid's last step as a ratio, though not a long one.

    They are cut down to `most`, and left out unless they lie strictly `within` the two bounds.
    """
    if len(tried) < 2 or tried[0] <= 0 or value not in (tried[0], tried[-1]):
        return None
    whole = _are_whole(tried)
    longest = _LONGEST_WHOLE_STEP if whole else _LONGEST_STEP
    ratio = value / (tried[1] if value == tried[0] else tried[-2])
    ratio = min(max(ratio, 1 / longest), longest)
    further = (min(value * ratio**step, most) for step in (1, 2))
    rounded = (round(each) if whole else float(f"{each:.2g}") for each in further)
    low, high = (within[0], min(value, most)) if ratio < 1 else (value, within[1])
    try_next = [each for each in dict.fromkeys(rounded) if low < each < high]
    return Edge(axis, value, try_next) if try_next else None
