"""Axes along which cells are identical in every epoch of every seed."""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.results import Results, TrialResult
from harness.suite.cells import Cell
from harness.suite.fields import spell
from harness.suite.judging import setting_of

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
