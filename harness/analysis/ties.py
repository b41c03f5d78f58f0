"""Which cells cannot be told from the best."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from scipy import optimize, stats

from harness.analysis.intervals import ALPHA, MIN_SEEDS
from harness.analysis.ranking import Standing, objective_of
from harness.data.dataset import Array
from harness.results.criteria import held
from harness.results.records import Results, TrialResult
from harness.suite.checks import Criterion

_MISS_FACTOR = 2
_FENCE = 3


def scores_of(results: Results, standings: Sequence[Standing]) -> Array:
    """Returns a finite score for each trial, cells by seeds. Lower is better."""
    objective, criterion = objective_of(results), results.outline.criterion
    if criterion and objective.is_cost:
        costs, budgets = _costs_and_budgets(standings, objective.by)
        reached = _by_trial(standings, partial(held, criterion)) & np.isfinite(costs)
        return np.log(np.where(reached, costs, _MISS_FACTOR * (budgets.max() or 1)))

    def final(trial: TrialResult) -> float:
        return math.nan if trial.is_broken else trial.final_value(objective.by)

    values = _by_trial(standings, final)
    return _tamed(-values if objective.better == "higher" else values)


def _costs_and_budgets(standings: Sequence[Standing], unit: str) -> tuple[Array, Array]:
    """Returns each trial's cost to target, and each cell's budget, which is 0 where unknown."""
    costs = np.array([standing.costs(unit) for standing in standings], float)
    budgets = np.array([standing.budget(unit) for standing in standings], float)
    return costs, np.nan_to_num(budgets, posinf=0)


def _by_trial(standings: Sequence[Standing], measure: Callable[[TrialResult], float]) -> Array:
    return np.array([list(map(measure, standing.trials)) for standing in standings])


def _shortfalls(criterion: Criterion, standings: Sequence[Standing]) -> Array:
    """Ranks trials by how far from the target they ended. All that held it come first."""

    def shortfall(trial: TrialResult) -> float:
        if held(criterion, trial):
            return -1
        if trial.is_broken or trial.target is None:
            return math.inf
        above = trial.final_value(criterion.judged_metric) - trial.target
        gap = above if criterion.at_least is None else -above
        return max(gap, 0) if math.isfinite(gap) else math.inf

    gaps = _by_trial(standings, shortfall)
    return np.asarray(stats.rankdata(gaps)).reshape(gaps.shape)


def _tamed(values: Array) -> Array:
    """Makes values finite, and caps huge losses that would drown every other difference."""
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros_like(values)
    if (values[finite] > 0).all():
        values = np.log(np.where(finite, values, 1))
    least, first, third, most = np.quantile(values[finite], [0, 0.25, 0.75, 1])
    fence = third + _FENCE * ((third - first) or (most - least) or 1)
    return np.asarray(np.where(finite, np.minimum(values, fence), fence))


def tied_with_best(results: Results, standings: Sequence[Standing]) -> list[bool]:
    """Says for each cell of a ranking, whether it cannot be told from the first."""
    usable = np.array([standing.is_usable for standing in standings])
    behind = ~usable
    if standings[0].seeds >= MIN_SEEDS and usable.sum() > 1:
        contenders = [standing for standing in standings if standing.is_usable]
        measures = _measures(results, contenders)
        behind[usable] = np.any([worse_than_first(scores) for scores in measures], axis=0)
    return [not each for each in behind.tolist()]


def _measures(results: Results, standings: Sequence[Standing]) -> list[Array]:
    """Returns the scores on which a cell can fall behind the first."""
    objective, criterion = objective_of(results), results.outline.criterion
    if criterion is None or not objective.is_cost:
        return [scores_of(results, standings)]
    costs, budgets = _costs_and_budgets(standings, objective.by)
    reached = np.isfinite(costs)
    # Pricing misses by the longest cell would drown the differences in cost, and pricing them by
    # each cell's own budget would make a cell look slow for having been given more time.
    dearest = costs.max(axis=1, keepdims=True, where=reached, initial=0)
    missed = np.maximum(dearest, _MISS_FACTOR * (budgets[0] or 1))
    speed = np.log(np.where(reached, costs, missed))
    # No speed makes up for missing the target more often, or by more.
    return [speed] if criterion.stop else [speed, _shortfalls(criterion, standings)]


def worse_than_first(scores: Array) -> Array:
    """Finds the rows with a higher mean than the first, by Tukey's test with columns as blocks.

    Tukey's test assumes that all cells are equally noisy, which trainings are not. So the noise
    comes from the cells that vary, or from those still tied if they are noisier; and a cell must
    also lose a paired t-test of its own, which a rare miss cannot bring about.
    """
    cells, seeds = scores.shape
    differences = scores - scores[0]
    gaps = differences.mean(axis=1)
    varying = np.ptp(scores, axis=1) > 0
    pooled = scores[varying] if varying.sum() > 1 else scores
    factor = _studentized_range(cells, (len(pooled) - 1) * (seeds - 1)) / math.sqrt(seeds)
    noise = _residual_deviation(pooled)
    close = varying & (gaps <= factor * noise)
    if close.sum() > 1:
        noise = max(noise, _residual_deviation(scores[close]))
    own_error = differences.std(axis=1, ddof=1) / math.sqrt(seeds)
    own_margin = stats.t.ppf(1 - ALPHA / 2, seeds - 1) * own_error
    return np.asarray(gaps > np.maximum(factor * noise, own_margin))


def _residual_deviation(scores: Array) -> float:
    """Returns the noise that is left once each cell's and each seed's mean is taken out."""
    residuals = scores - scores.mean(axis=1, keepdims=True)
    residuals -= residuals.mean(axis=0)
    cells, seeds = scores.shape
    return math.sqrt(np.sum(residuals**2) / ((cells - 1) * (seeds - 1)))


@cache
def _studentized_range(cells: int, freedom: int) -> float:
    """Starts from the limit for many seeds, since `ppf` alone takes a third of a second."""
    distribution = stats.studentized_range(cells, freedom)
    start = stats.studentized_range.ppf(1 - ALPHA, cells, np.inf)
    return float(optimize.newton(lambda q: distribution.sf(q) - ALPHA, start, tol=1e-3))
