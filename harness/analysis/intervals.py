"""Estimates with their 95% intervals: over seeds, and of step times over processes."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy import stats

from harness.results.records import Timing

ALPHA = 0.05
MIN_SEEDS = 5
"""With fewer, even a cell that wins in every seed does so by chance more often than ALPHA."""
_RESAMPLES = 2000
_VALUES_AT_ONCE = 2_000_000
UNSTABLE_SPREAD = 0.1
UNSTABLE_TAIL = 1.5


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


class StepTime:
    """Sums up a timing. The process is the unit: its samples share its luck."""

    def __init__(self, timing: Timing) -> None:
        processes, rows = timing.processes, timing.batch_rows
        self.median_ms = _with_interval(timing.median_ms, timing)
        self.p95_ms = float(np.percentile([ms for each in processes for ms in each.samples_ms], 95))
        self.examples_per_second = rows and rows * 1000 / timing.median_ms
        self.first_step_ms = statistics.median(each.first_step_ms for each in processes)
        # The least, since in most processes other steps have run before, and still hold memory.
        host, device = [p.peak_host_mib for p in processes], [p.peak_device_mib for p in processes]
        self.peak_host_mib = min(filter(None, host), default=None)
        self.peak_device_mib = min(filter(None, device), default=None)
        self.doubts = _doubts(timing, self.p95_ms)
        """These say why the measurement is unstable."""


def time_ratio(timing: Timing, reference: Timing) -> Estimate:
    """Returns the ratio of the medians, which is above 1 where `timing` is the slower."""
    return _with_interval(timing.median_ms / reference.median_ms, timing, reference)


def _with_interval(value: float, *timings: Timing) -> Estimate:
    """Adds Student's interval for a median of logarithms; for a difference of two, Welch's.

    The median of n normal values has a variance of at most (pi / 2) s^2 / n.
    """
    logs = [np.log(timing.process_medians_ms) for timing in timings]
    if min(map(len, logs)) < 2:
        return Estimate(value)
    variances = [(math.pi / 2 * float(each.var(ddof=1)) / len(each), len(each)) for each in logs]
    total = sum(variance for variance, _ in variances)
    if total == 0:
        return Estimate(value, (value, value))
    freedom = total**2 / sum(variance**2 / (count - 1) for variance, count in variances)
    factor = math.exp(stats.t.ppf(1 - ALPHA / 2, freedom) * math.sqrt(total))
    return Estimate(value, (value / factor, value * factor))


def _doubts(timing: Timing, p95_ms: float) -> list[str]:
    medians, doubts = timing.process_medians_ms, []
    if len(medians) > 1 and (spread := float(stats.variation(medians, ddof=1))) > UNSTABLE_SPREAD:
        doubts.append(f"its processes differ by {spread:.0%}")
    if (tail := p95_ms / timing.median_ms) > UNSTABLE_TAIL:
        doubts.append(f"its 95th percentile is {tail:.1f} times its median")
    if not all(each.warmed_up for each in timing.processes):
        doubts.append("its warm-up did not end")
    return doubts
