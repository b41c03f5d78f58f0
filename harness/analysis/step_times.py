"""Step times and their ratios. The process is the unit: its samples share its luck."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
from scipy import stats

from harness.analysis.intervals import ALPHA, Estimate
from harness.results.records import Timing

UNSTABLE_SPREAD = 0.1
UNSTABLE_TAIL = 1.5


@dataclass(frozen=True)
class StepTime:
    median_ms: Estimate
    p95_ms: float
    """It is taken over all processes' samples."""
    examples_per_second: float | None
    first_step_ms: float
    peak_host_mib: float | None
    peak_device_mib: float | None
    doubts: list[str]
    """These say why the measurement is unstable."""


def step_time(timing: Timing) -> StepTime:
    processes = timing.processes
    p95 = float(np.percentile([ms for each in processes for ms in each.samples_ms], 95))
    return StepTime(
        median_ms=_with_interval(timing.median_ms, timing),
        p95_ms=p95,
        examples_per_second=timing.batch_rows and timing.batch_rows * 1000 / timing.median_ms,
        first_step_ms=statistics.median(each.first_step_ms for each in processes),
        # The least, since in most processes other steps have run before, and still hold memory.
        peak_host_mib=min(filter(None, (each.peak_host_mib for each in processes)), default=None),
        peak_device_mib=min(filter(None, (p.peak_device_mib for p in processes)), default=None),
        doubts=_doubts(timing, p95),
    )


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
