"""Optimizers across tasks, by performance profile as AlgoPerf defines it."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.analysis.ranking import median_cost
from harness.results.records import Results
from harness.suite.judging import setting_of

MAX_RATIO = 4


@dataclass(frozen=True)
class Profile:
    ratios: dict[str, dict[str, float]]
    """These are costs over each task's least, by optimizer (the best first) and then by task."""
    budgets: dict[str, int]
    """This counts, by task, the cells that each optimizer was tuned over."""


def score(ratios: Iterable[float]) -> float:
    """Returns the area under the share of tasks within a ratio, from 1 to 4, over 3."""
    return statistics.fmean(max(0, MAX_RATIO - ratio) / (MAX_RATIO - 1) for ratio in ratios)


def profile(suites: Mapping[str, Results]) -> Profile | None:
    """Compares the optimizers that all tasks share. It needs two tasks and two optimizers."""
    tasks = {name: _costs(results) for name, results in suites.items() if results.outline.criterion}
    tasks = {name: costs for name, costs in tasks.items() if len(costs) > 1}
    shared = sorted(set.intersection(*map(set, tasks.values()))) if tasks else []
    if len(shared) < 2:
        return None
    ratios: dict[str, dict[str, float]] = {optimizer: {} for optimizer in shared}
    budgets = {}
    for name, costs in tasks.items():
        settings = set.intersection(*(set(costs[optimizer]) for optimizer in shared))
        if not settings:
            continue
        budgets[name] = len(settings)
        tuned = {each: min(costs[each][setting] for setting in settings) for each in shared}
        for optimizer, cost in tuned.items():
            ratios[optimizer][name] = cost / min(tuned.values()) if cost < math.inf else math.inf
    if len(budgets) < 2:
        return None
    return Profile(dict(sorted(ratios.items(), key=lambda pair: -score(pair[1].values()))), budgets)


def _costs(results: Results) -> dict[str, dict[str, float]]:
    """Returns the grid's median steps to target, by optimizer and by the other axes' setting."""
    costs: dict[str, dict[str, float]] = {}
    for cell in results.cells:
        if not cell.included:
            steps = median_cost([trial.steps_to_target for trial in results.by_cell[cell.id]])
            costs.setdefault(cell.optimizer.label, {})[setting_of(cell, ["optimizer"])] = steps
    return costs
