import numpy as np
import pytest
from handmade import timing

from harness.analysis.intervals import StepTime, time_ratio
from harness.results.records import ProcessTiming, Timing


def test_the_figure_is_the_median_of_processes_and_not_of_samples():
    processes = [
        ProcessTiming(samples_ms=[1] * 18, first_step_ms=900, peak_host_mib=500, warmup_ms=[99]),
        ProcessTiming(samples_ms=[2], first_step_ms=100, peak_host_mib=400),
        ProcessTiming(samples_ms=[9, 11], first_step_ms=200, peak_host_mib=900),
    ]
    found = StepTime(Timing(step_id="net", batch_rows=16, processes=processes))
    assert (found.median_ms.value, found.p95_ms, found.examples_per_second) == (2, 9, 8000)
    assert (found.first_step_ms, found.peak_host_mib, found.peak_device_mib) == (200, 400, None)


def test_one_process_gives_no_interval():
    assert StepTime(timing("net", 2)).median_ms.interval is None
    assert time_ratio(timing("net", 2, 3, 4), timing("net", 2)).interval is None


@pytest.mark.parametrize("processes", [3, 10])
def test_intervals_hold_the_truth_95_times_in_100_and_not_always(processes):
    generator = np.random.default_rng(0)
    held = np.zeros(2)
    for _ in range(500):
        slow, quick = (
            timing("net", *ms * generator.lognormal(0, noise, processes))
            for ms, noise in ((3, 0.2), (2, 0.05))
        )
        intervals = StepTime(slow).median_ms.interval, time_ratio(slow, quick).interval
        held += [low < truth < high for truth, (low, high) in zip((3, 1.5), intervals, strict=True)]
    assert all(0.93 < share < 0.99 for share in held / 500)


def test_an_unstable_measurement_says_why():
    def doubts(**fields):
        process = ProcessTiming(**{"samples_ms": [1], "first_step_ms": 1} | fields)
        return StepTime(Timing(step_id="net", processes=[process])).doubts

    assert StepTime(timing("net", 1, 1.05, 1.1)).doubts == []
    assert StepTime(timing("net", 0.8, 1, 1.2)).doubts == ["its processes differ by 20%"]
    assert doubts(samples_ms=[1, 1, 1, 3, 3]) == ["its 95th percentile is 3.0 times its median"]
    assert doubts(warmed_up=False) == ["its warm-up did not end"]
