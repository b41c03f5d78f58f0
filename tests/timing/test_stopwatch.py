import itertools
import math

import pytest

from harness.timing.stopwatch import SAMPLE_SECONDS, SAMPLES_A_TURN, Stopwatch


class Device:
    """Takes calls without delay, as a GPU does. Time passes only when it is awaited."""

    def __init__(self):
        self.now = self.queued = 0.0
        self.waits = self.calls = 0

    def wait(self):
        self.now, self.queued = self.now + self.queued, 0.0
        self.waits += 1


def read(seconds, calls_an_epoch=1000, steps_per_call=1, turns=1, device=None, pause=None):
    """`seconds` gives each call's time. Starting and ending an epoch take 5 s each."""
    device, seconds = device or Device(), iter(seconds)
    stopwatch = Stopwatch(device.wait, steps_per_call, lambda: device.now)
    for _ in range(turns):
        stopwatch.begin_turn(pause)
        for call in itertools.cycle(range(calls_an_epoch)):
            edges = call == 0, call == calls_an_epoch - 1
            stopwatch.before_call(*edges)
            if stopwatch.turn_is_over:
                break
            device.queued += next(seconds) + (5 if any(edges) and device.calls else 0)
            device.calls += 1
    return stopwatch.reading()


def then(start, steady):
    return itertools.chain(start, itertools.repeat(steady))


def test_tracing_and_warm_up_are_kept_apart_from_the_samples():
    found = read(then([2.0, 0.09, 0.05, 0.03], 0.008), steps_per_call=4)
    assert found.first_step_ms == 2000
    assert found.warmup_ms[:3] == [22.5, 12.5, 7.5]
    assert found.samples_ms == [2.0] * SAMPLES_A_TURN
    assert found.warmed_up


@pytest.mark.parametrize("calls_an_epoch", [4, 7, 30])
def test_pauses_between_epochs_and_turns_are_no_steps(calls_an_epoch):
    found = read(then([1.0], 0.0011), calls_an_epoch, turns=2)
    assert found.samples_ms == [1.1] * 2 * SAMPLES_A_TURN


def test_quick_steps_are_timed_in_long_runs_and_the_device_is_not_awaited_between_them():
    device = Device()
    found = read(then([1.0], 0.00011), calls_an_epoch=10_000, device=device)
    assert found.steps_per_sample == math.ceil(SAMPLE_SECONDS / 0.00011)
    assert device.waits <= len(found.warmup_ms) + SAMPLES_A_TURN + 3


def test_neither_a_pause_nor_the_cold_step_after_it_is_timed():
    device, taken = Device(), []

    def pause(samples):
        taken.append(samples)
        device.now += 7
        # The next call pays for it.
        device.queued += 3

    found = read(then([1.0], 0.0011), turns=2, device=device, pause=pause)
    assert found.samples_ms == [1.1] * 2 * SAMPLES_A_TURN
    assert taken == 2 * list(range(SAMPLES_A_TURN + 1))


def test_slow_steps_get_few_samples():
    assert read(then([9.0], 3.0)).samples_ms == [3000, 3000]


def test_a_warm_up_that_does_not_end_is_cut_short_and_marked():
    assert not read(0.8**call for call in itertools.count()).warmed_up


def test_a_fit_that_ends_early_gives_no_figure():
    with pytest.raises(RuntimeError, match="enough steps"):
        Stopwatch(lambda: None).reading()
