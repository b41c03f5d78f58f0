import pytest
from handmade import DIVERGES, by_rate, losses, made, reaches

from harness.analysis.effects import Edge, edges_of, rates_by_optimizer, variation
from harness.analysis.overview import Overview
from harness.analysis.profiles import profile, score
from harness.analysis.ranking import best_cell, rank


def shares(**matrix):
    def curves(cell, seed):
        # Negative, so that the scores are the losses themselves.
        if cell.included:
            return losses(-90)[0]
        adam, fast = cell.optimizer.label == "adam", cell.learning_rate == 0.1
        return losses(-(1 + 4 * adam + 2 * fast + (adam == fast) + seed))[0]

    grid = {"optimizer": ["sgd", "adam"], "learning_rate": [0.01, 0.1], "seeds": 2}
    results = made(curves, grid | matrix, criterion=None)
    return variation(results, rank(results))


@pytest.mark.parametrize("include", [[], [{"batch_size": 1}]])
def test_shares_of_the_variation_are_the_grids_sums_of_squares(include):
    found = shares(include=include)
    assert found.axes == pytest.approx({"optimizer": 16 / 22, "learning_rate": 4 / 22})
    assert (found.interactions, found.seeds) == pytest.approx((1 / 22, 1 / 22))


def test_shares_sum_to_one_in_a_grid_with_a_hole():
    found = shares(exclude=[{"optimizer": "adam", "learning_rate": 0.1}])
    assert sum(found.axes.values()) + found.interactions + found.seeds == pytest.approx(1)


def test_where_nothing_varies_nothing_mattered():
    results = by_rate({0.1: [reaches(2)] * 2, 0.2: [reaches(2)] * 2})
    assert variation(results, rank(results)) is None


def test_a_rate_works_if_half_of_the_seeds_converge():
    overview = Overview(
        by_rate(
            {
                1.0: [DIVERGES, reaches(None)],
                0.1: [reaches(1), reaches(None)],
                0.01: [reaches(5), reaches(5)],
                0.001: [reaches(None)] * 2,
            }
        )
    )
    (found,) = rates_by_optimizer(overview.results, overview.standings, overview.tied)
    assert list(found.works.items()) == [(0.001, False), (0.01, True), (0.1, True), (1.0, False)]
    assert (found.diverges, found.edge) == ([1.0], None)


@pytest.mark.parametrize(
    ("best", "expected"),
    [
        ((0.01, 16), []),
        ((0.001, 16), [Edge("learning_rate", 0.001, [0.00032, 0.0001])]),
        ((0.02, 2), [Edge("learning_rate", 0.02, [0.04, 0.08]), Edge("batch_size", 2, [1])]),
        # This batch holds all the training rows already.
        ((0.01, 160), []),
    ],
)
def test_a_best_value_at_the_edge_comes_with_the_values_to_try_next(best, expected):
    results = made(
        lambda cell, seed: reaches(1 if (cell.learning_rate, cell.batch_size) == best else None),
        {"learning_rate": [0.001, 0.01, 0.02], "batch_size": [2, 16, 160], "seeds": 1},
    )
    assert edges_of(results, best_cell(results)) == expected


def task(adam, sgd, **matrix):
    """Epochs to target at the rate 0.1. Any further rate gets there at once."""

    def curves(cell, seed):
        tuned = {"adam": adam, "sgd": sgd}.get(cell.optimizer.label, 1)
        return reaches({0.01: None, 0.1: tuned}.get(cell.learning_rate, 1))

    return made(curves, {"optimizer": ["sgd", "adam"], "learning_rate": [0.01, 0.1]} | matrix)


def test_the_score_is_the_area_under_the_profile_from_1_to_4_over_3():
    found = profile({"a": task(2, 4), "b": task(9, 1), "c": task(3, None), "d": task(None, None)})
    never = float("inf")
    assert found.ratios == {
        "adam": {"a": 1, "b": 9, "c": 1, "d": never},
        "sgd": {"a": 2, "b": 1, "c": never, "d": never},
    }
    # SGD's profile is 1/4 from 1 to 2, and 2/4 from 2 to 4.
    assert score(found.ratios["sgd"].values()) == pytest.approx((1 / 4 + 2 * 2 / 4) / 3)
    assert score(found.ratios["adam"].values()) == pytest.approx(2 / 4)


def test_every_optimizer_gets_the_same_tuning_budget():
    included = task(2, 4, include=[{"optimizer": "sgd", "learning_rate": 0.5}])
    excluded = task(
        2, 4, learning_rate=[0.1, 0.5], exclude=[{"optimizer": "adam", "learning_rate": 0.5}]
    )
    third = task(2, 4, optimizer=["sgd", "adam", "lion"])
    found = profile({"a": included, "b": excluded, "c": third})
    assert found.ratios == {"adam": dict.fromkeys("abc", 1), "sgd": dict.fromkeys("abc", 2)}
    assert found.budgets == {"a": 2, "b": 1, "c": 2}
    assert profile({"a": included}) is None
