import math

import numpy as np
import pytest
from scipy import stats

from harness.analysis.intervals import bootstrap_median, median_with_misses, share


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


def test_a_share_has_wilsons_interval():
    assert share(7, 10).interval == pytest.approx((0.3968, 0.8922), abs=1e-4)
    assert share(0, 10).interval == pytest.approx((0, 0.2775), abs=1e-4)


@pytest.mark.parametrize("seeds", [10, 30])
def test_intervals_of_shares_cover_at_their_rate(seeds):
    rates = [
        sum(
            stats.binom.pmf(count, seeds, truth) * coverage([share(count, seeds).interval], truth)
            for count in range(seeds + 1)
        )
        for truth in np.linspace(0.05, 0.95, 19)
    ]
    assert np.mean(rates) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("seeds", [5, 10, 30])
def test_intervals_of_a_skewed_metric_cover_at_about_their_rate(seeds):
    samples = np.random.default_rng(0).lognormal(size=(600, seeds))
    found = coverage((bootstrap_median(list(sample)).interval for sample in samples), 1)
    assert found == pytest.approx(0.95, abs=0.03)


def test_intervals_of_a_cost_with_misses_cover_at_least_at_their_rate():
    samples = np.random.default_rng(0).lognormal(size=(600, 10))
    samples[samples > 2] = math.inf
    assert 0.95 <= coverage((median_with_misses(list(s)).interval for s in samples), 1) < 0.995


def test_misses_stay_in_a_median_and_its_interval():
    found = median_with_misses([math.inf, 9, 1, 2, 3, 4, math.inf, math.inf, 20, 30])
    assert (found.value, found.interval) == (14.5, (2, math.inf))


def test_an_interval_depends_on_the_values_alone():
    values = [1, 2, 9, 4, 30, 7, 8, 11]
    assert bootstrap_median(values) == bootstrap_median(values[::-1])
    assert bootstrap_median(values).value == 7.5


def test_too_few_seeds_give_no_interval():
    assert bootstrap_median([1, 2, 9]).interval is None
    assert median_with_misses([1, 2, 9]).interval is None
