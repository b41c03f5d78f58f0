import math

import pytest
from handmade import DIVERGES, FAILS, TARGET, by_rate, losses, made, reaches

from harness.analysis.frames import cells_frame
from harness.analysis.ranking import best_cell, cells_to_time, objective_of, rank

TOUCHES = [0.95, 0.5, 0.6]


def order(results):
    return [standing.cell.learning_rate for standing in rank(results)]


def test_a_miss_counts_as_infinite_time():
    results = by_rate(
        {
            0.1: [reaches(1), reaches(2), reaches(9), reaches(None), reaches(None)],
            0.2: [reaches(1), reaches(1), reaches(None), DIVERGES, FAILS],
        },
        step_ms=lambda cell: 2.0,
    )
    first, second = rank(results)
    assert (first.epochs_to_target, first.steps_to_target, first.seconds_to_target) == (9, 90, 0.18)
    assert (second.steps_to_target, second.seconds_to_target) == (math.inf, math.inf)


def test_the_share_that_held_comes_before_cost():
    results = by_rate(
        {
            0.1: [reaches(1), reaches(1), reaches(None)],
            0.2: [reaches(9)] * 3,
            0.3: [reaches(4)] * 3,
        }
    )
    assert order(results) == [0.3, 0.2, 0.1]


def test_a_noisy_rate_that_merely_touches_the_target_does_not_win():
    assert order(by_rate({1.0: [TOUCHES] * 3, 0.1: [reaches(9)] * 3})) == [0.1, 1.0]
    # Nor where no cell holds the target.
    assert order(by_rate({1.0: [TOUCHES] * 3, 0.1: [[0.7, 0.8, 0.89]] * 3})) == [0.1, 1.0]


@pytest.mark.parametrize(
    "settings",
    [{}, {"criterion": None}, {"rank": {"by": "val_accuracy", "better": "higher"}}],
)
def test_a_diverged_cell_never_ranks_first(settings):
    curves = {
        1.0: [DIVERGES] * 3,
        0.5: [DIVERGES, [0.89], [0.89]],
        0.1: [[0.2]] * 3,
    }
    assert order(by_rate(curves, **settings)) == [0.1, 0.5, 1.0]
    assert best_cell(by_rate({1.0: [DIVERGES, FAILS]}, **settings)) is None


def test_without_a_criterion_the_least_median_validation_loss_wins():
    results = by_rate({0.1: losses(3, 3, 3), 0.2: losses(1, 2, 9)}, criterion=None)
    assert order(results) == [0.2, 0.1]


def test_trials_that_stop_are_ranked_by_cost_alone():
    curves = {
        0.1: [[0.5, 0.5, 0.99]] * 3,
        0.2: [[0.91], [0.91], reaches(None)],
        0.3: [[0.99], [0.99], reaches(None)],
    }
    assert order(by_rate(curves, criterion=TARGET | {"stop": True})) == [0.2, 0.3, 0.1]


@pytest.mark.parametrize(("better", "expected"), [("higher", [0.2, 0.1]), ("lower", [0.1, 0.2])])
def test_a_metric_ranks_in_the_direction_given(better, expected):
    own = {0.1: [0.95, 0.91], 0.2: [0.5, 0.99]}
    curves = {rate: [{"val_accuracy": [0.5] * 2, "val_own": own[rate]}] for rate in own}
    assert order(by_rate(curves, rank={"by": "val_own", "better": better})) == expected


def test_test_data_plays_no_part():
    curves = {
        rate: [{"val_accuracy": [0.95], "test_accuracy": rate, "test_loss": 1 - rate}]
        for rate in (0.1, 0.9)
    }
    assert order(by_rate(curves)) == order(by_rate(curves, criterion=None)) == [0.1, 0.9]


def batches(**settings):
    """Fewest epochs at batch size 8, fewest seconds at 32, and fewest steps at 160."""
    epochs = {8: 1, 32: 2, 160: 5}
    return made(
        lambda cell, seed: reaches(epochs[cell.batch_size]), {"batch_size": [*epochs]}, **settings
    )


@pytest.mark.parametrize(("by", "expected"), [("epochs", 8), ("seconds", 32), ("steps", 160)])
def test_each_cost_has_its_own_winner(by, expected):
    def step_ms(cell):
        return 9.0 if cell.batch_size == 160 else 1.0

    assert best_cell(batches(rank={"by": by}, step_ms=step_ms)).batch_size == expected
    assert best_cell(batches(step_ms=step_ms)).batch_size == 160


def test_seconds_fall_back_to_steps_without_timing():
    assert objective_of(batches(rank={"by": "seconds"})).by == "steps"


def test_the_cells_that_a_check_or_the_ranking_needs_are_timed():
    def timed(**settings):
        return sorted(cell.batch_size for cell in cells_to_time(batches(**settings)))

    check = {"name": "c", "where": {"batch_size": 160}, "metric": "step_time_ms"}
    assert timed() == [32, 160]
    assert timed(recipe={"batch_size": 8}) == [8, 32, 160]
    assert timed(rank={"by": "seconds"}) == [8, 32, 160]
    assert timed(check=[check | {"higher_than": {"batch_size": 8}}]) == [8, 32, 160]


def test_the_frame_of_cells_has_the_best_first_and_marks_ties():
    curves = {0.1: [reaches(None)] * 5, 0.2: [reaches(2)] * 5, 0.3: [reaches(2)] * 5}
    frame = cells_frame(by_rate(curves))
    assert frame["learning_rate"].tolist() == [0.2, 0.3, 0.1]
    assert frame["tied"].tolist() == [True, True, False]
