"""How much worse one sample is than another, and how surely. Positive is worse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from harness.analysis.intervals import ALPHA, MIN_SEEDS

MIN_PROCESSES = 3
_POWER = 0.8
_TRIM = 0.1
_SIZES = (10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000)


def _larger_sizes(size: int) -> list[int]:
    return [each for each in _SIZES if each > size] or [2 * size]


@dataclass(frozen=True)
class Counted:
    """Compares the seeds that succeed or fail on each side, by McNemar's exact test."""

    size: int
    lost: int
    gained: int

    @property
    def effect(self) -> float:
        return (self.lost - self.gained) / self.size

    @property
    def varies(self) -> bool:
        return self.lost + self.gained > 0

    def chance(self, sign: int = 1) -> float:
        """Returns the one-sided p-value of "worse", or of "better" where `sign` is -1."""
        count = self.lost if sign > 0 else self.gained
        return float(stats.binom.sf(count - 1, self.lost + self.gained, 0.5))

    def rules_out(self, large: float, level: float) -> bool:
        """Tells whether so many seeds can show a loss at all, and show that it is not large."""
        kept = self.size - self.lost
        most_lost = stats.beta.ppf(1 - ALPHA, self.lost + 1, kept) if kept else 1.0
        return bool(0.5**self.size <= level and most_lost - self.gained / self.size < large)

    def size_needed(self, large: float, level: float) -> int:
        """Counts the seeds that would make a large loss significant, and settle these shares."""
        for size in _larger_sizes(self.size):
            lost, gained = (round(count * size / self.size) for count in (self.lost, self.gained))
            seen = Counted(size, lost, min(gained, size - lost))
            planted = Counted(size, math.ceil(large * size), 0)
            settled = seen.rules_out(large, level) or seen.chance() <= level
            if settled and planted.chance() <= level:
                break
        return size


@dataclass(frozen=True)
class Measured:
    """Holds a difference of means, by a t-test."""

    size: int
    effect: float
    error: float = math.nan
    """This is the standard error, or NaN where the sample is too small for a test."""
    freedom: float = math.nan

    @property
    def varies(self) -> bool:
        return self.error > 0 or (self.error == 0 and self.effect != 0)

    @property
    def interval(self) -> tuple[float, float] | None:
        margin = self._margin(ALPHA / 2)
        return (self.effect - margin, self.effect + margin) if margin > 0 else None

    def _margin(self, level: float) -> float:
        return float(stats.t.isf(level, self.freedom)) * self.error

    def chance(self, sign: int = 1) -> float:
        if not self.varies:
            return 1.0
        if self.error == 0:
            return float(sign * self.effect < 0)
        return float(stats.t.sf(sign * self.effect / self.error, self.freedom))

    def rules_out(self, large: float, level: float) -> bool:
        """Tells whether a large change would have been significant, and lies outside the interval.

        A gain leaves more room: the question is how far the sample is from a large loss.
        """
        room = large - min(self.effect, 0)
        return self._margin(level) < room and self.effect + self._margin(ALPHA) < large

    def size_needed(self, large: float, level: float) -> int:
        """Finds the size that tells this effect from none, or a large one, four times in 5."""
        gap = max(large - max(self.effect, 0), self.effect)
        for size in _larger_sizes(self.size):
            reach = stats.t.isf([level, 1 - _POWER], size - 1).sum()
            if math.isnan(self.error) or reach * self.error * math.sqrt(self.size / size) <= gap:
                break
        return size


Difference = Counted | Measured


def paired_successes(base: Sequence[bool], head: Sequence[bool]) -> Counted:
    pairs = list(zip(base, head, strict=True))
    return Counted(len(pairs), pairs.count((True, False)), pairs.count((False, True)))


def paired_values(base: Sequence[float], head: Sequence[float], least: int = MIN_SEEDS) -> Measured:
    """Compares pair by pair, where lower is better."""
    differences = np.subtract(head, base)
    size, effect = len(differences), float(differences.mean())
    if size < least:
        return Measured(size, effect)
    return Measured(size, effect, float(differences.std(ddof=1)) / math.sqrt(size), size - 1)


def interleaved_times(base: Sequence[Sequence[float]], head: Sequence[Sequence[float]]) -> Measured:
    """Makes a paired t-test on the samples of processes that took turns.

    The machine's speed is shared by the two processes' means, and less so by their medians.
    """
    before, after = (
        [float(stats.trim_mean(np.log(samples), _TRIM)) for samples in side]
        for side in (base, head)
    )
    return paired_values(before, after, MIN_PROCESSES)


def process_times(base: Sequence[float], head: Sequence[float]) -> Measured:
    """Makes Yuen's test on the logarithms of one time a process.

    It is Welch's test with a tenth trimmed from each end, so that one disturbed process in ten
    neither raises an alarm nor hides a slowdown.
    """
    before, after = np.log(base), np.log(head)
    size = min(len(base), len(head))
    effect = float(stats.trim_mean(after, _TRIM) - stats.trim_mean(before, _TRIM))
    if size < MIN_PROCESSES:
        return Measured(size, effect)
    if np.ptp(before) == np.ptp(after) == 0:
        return Measured(size, effect, 0, size - 1)
    test = stats.ttest_ind(after, before, equal_var=False, trim=_TRIM)
    low, high = test.confidence_interval(1 - ALPHA)
    error = (high - low) / 2 / stats.t.isf(ALPHA / 2, test.df)
    return Measured(size, effect, float(error), float(test.df))


def significant(chances: Sequence[float], level: float) -> list[bool]:
    """Applies Holm's correction, so that the chance of any false finding is at most `level`."""
    found = [False] * len(chances)
    for place, index in enumerate(np.argsort(chances, kind="stable")):
        if chances[index] > level / (len(chances) - place):
            break
        found[index] = True
    return found
