"""Seeded simulations of a gate on 12 cells with 30 seeds, 6 steps timed."""

import numpy as np
import pytest
from handmade import made, reaches, timing

from harness.gate.measuring import STAGES
from harness.gate.verdict import compare

pytestmark = pytest.mark.slow

MATRIX = {
    "optimizer": ["adam", "rmsprop", "sgd"],
    "learning_rate": [0.01, 0.1],
    "batch_size": [8, 32],
    "seeds": 30,
    "epochs": 5,
}
AFFECTED = "net/adam/lr=0.01/bs=8"
TRIES = 100


def trained(random, shares=None, seeds=30):
    """Each seed converges by chance, so that the sides gain nothing from being paired."""

    def curve(cell, seed):
        converges = random.random() < (shares or {}).get(cell.id, 0.9)
        return reaches(random.integers(2, 5) if converges else None, epochs=5)

    return made(curve, MATRIX | {"seeds": seeds})


def timed(results, random, slowdown=1, busy=0, noise=0.1):
    """10 processes. A neighbour slows every step of a share `busy` of the processes by 30%."""
    neighbour = np.where(random.random(10) < busy, 1.3, 1)
    steps = dict.fromkeys(cell.step_id for cell in results.cells)
    timings = [
        timing(step, *(1 if index else slowdown) * neighbour * random.lognormal(0, noise, 10))
        for index, step in enumerate(steps)
    ]
    return results.replace(timings=timings, trials=[])


def in_turns(results, random, slowdown):
    """The status from sides that share 25% of noise, and each have 5% of their own."""
    steps = dict.fromkeys(cell.step_id for cell in results.cells)
    shape = len(steps), STAGES[-1]
    times = random.lognormal(0, 0.25, shape) * random.lognormal(0, 0.05, (2, *shape))
    times[1, 0] *= slowdown
    for count in STAGES:
        timings = (
            [
                timing(step, *ms[:count], interleaving="a")
                for step, ms in zip(steps, side, strict=True)
            ]
            for side in times
        )
        found = compare(*({"made": results.replace(timings=t, trials=[])} for t in timings))
        if found.is_decided:
            break
    return found.exit_status


def statuses(draw, tries=TRIES):
    random = np.random.default_rng(0)
    sides = (draw(random) for _ in range(tries))
    return [compare({"made": base}, {"made": head}).exit_status for base, head in sides]


@pytest.fixture(scope="module")
def base():
    return trained(np.random.default_rng(1))


def test_unchanged_code_fails_at_most_once_in_twenty(base):
    found = statuses(lambda random: (timed(base, random), timed(base, random)))
    assert found.count(0) >= 0.95 * TRIES


def test_a_busy_neighbour_raises_no_false_alarms(base):
    found = statuses(lambda random: [timed(base, random, busy=0.5) for _ in range(2)])
    assert found.count(1) <= 0.05 * TRIES


def test_a_slowdown_of_a_quarter_in_one_step_is_caught_18_times_in_20(base):
    found = statuses(lambda random: (timed(base, random), timed(base, random, slowdown=1.25)))
    assert found.count(1) >= 0.9 * TRIES


def test_where_noise_hides_a_slowdown_of_a_quarter_the_gate_does_not_pass_it(base):
    found = statuses(lambda r: (timed(base, r, noise=0.2), timed(base, r, 1.25, noise=0.2)), 40)
    assert found.count(0) <= 2


@pytest.mark.parametrize(("slowdown", "status"), [(1, 0), (1.25, 1)])
def test_sides_that_take_turns_are_judged_rightly_on_a_noisy_machine(base, slowdown, status):
    random = np.random.default_rng(0)
    assert [in_turns(base, random, slowdown) for _ in range(TRIES)].count(status) >= 0.95 * TRIES


def test_a_fall_in_convergence_from_90_to_40_percent_in_one_cell_is_caught(base):
    others = [trial for trial in base.trials if trial.cell != AFFECTED]

    def side(random, share):
        return base.replace(trials=trained(random, {AFFECTED: share}).by_cell[AFFECTED] + others)

    found = statuses(lambda random: (side(random, 0.9), side(random, 0.4)), tries=20)
    assert found.count(1) >= 18


def test_new_random_numbers_in_every_cell_raise_no_false_alarms():
    found = statuses(lambda random: (trained(random), trained(random)), tries=40)
    assert found.count(1) <= 2
