"""Estimates with their 95% intervals."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy import stats

ALPHA = 0.05
MIN_SEEDS = 5
"""With fewer, even a cell that wins in every seed does so by chance more often than ALPHA."""
_RESAMPLES = 2000
_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None = None
    """It is None where there are too few seeds for one."""


@cache
def share(count: int, seeds: int) -> Estimate:
    """Returns a share of seeds, with Wilson's score interval."""
    low, high = stats.binomtest(count, seeds).proportion_ci(1 - ALPHA, method="wilson")
    return Estimate(count / seeds, (float(low), float(high)))


def bootstrap_median(values: Sequence[float]) -> Estimate:
    """Returns the median of finite values, with a repeatable percentile bootstrap interval."""
    return _bootstrap_median(tuple(sorted(values)))


@lru_cache(maxsize=4096)
def _bootstrap_median(values: tuple[float, ...]) -> Estimate:
    median = statistics.median(values)
    if len(values) < MIN_SEEDS:
        return Estimate(median)
    low, high = stats.bootstrap(
        (np.array(values),),
        np.median,
        n_resamples=_RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // len(values)),
        confidence_level=1 - ALPHA,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(median, (float(low), float(high)))


def median_with_misses(costs: Sequence[float]) -> Estimate:
    """Returns the median of costs that may be infinite, with an interval between two of them."""
    ordered = sorted(costs)
    positions = np.arange(len(ordered), dtype=float)
    low, high = stats.quantile_test(positions).confidence_interval(1 - ALPHA)
    interval = None if math.isnan(low + high) else (ordered[int(low)], ordered[int(high)])
    return Estimate(statistics.median(ordered), interval)
