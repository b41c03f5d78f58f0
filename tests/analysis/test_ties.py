import numpy as np
import pytest
from handmade import DIVERGES, by_rate, losses, made, reaches

from harness.analysis.overview import Overview
from harness.analysis.ties import worse_than_first

CELLS, SEEDS = 96, 10


def left_the_tie(scores):
    """For each row, whether it is told from the row with the least mean."""
    order = np.argsort(scores.mean(axis=1))
    return worse_than_first(scores[order])[np.argsort(order)]


def noise(generator):
    """Each seed moves all cells alike, by more than they differ."""
    return generator.normal(size=(CELLS, SEEDS)) + 3 * generator.normal(size=SEEDS)


def test_among_identical_cells_any_leaves_the_tie_in_about_5_percent_of_runs():
    generator = np.random.default_rng(0)
    alarms = np.mean([left_the_tie(noise(generator)).any() for _ in range(2000)])
    assert alarms == pytest.approx(0.05, abs=0.015)


def test_a_cell_better_by_3_deviations_stands_alone_in_70_percent_of_runs():
    generator = np.random.default_rng(0)
    better = 3 * (np.arange(CELLS) == 0)[:, np.newaxis]
    alone = [left_the_tie(noise(generator) - better)[1:].all() for _ in range(1000)]
    assert np.mean(alone) >= 0.7


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_misses_at_the_same_rate_in_every_cell_raise_few_alarms(share):
    generator = np.random.default_rng(0)
    runs = (1.0 * (generator.random((CELLS, SEEDS)) < share) for _ in range(500))
    assert np.mean([left_the_tie(scores).any() for scores in runs]) <= 0.06


@pytest.mark.parametrize("deviation", [0, 0.1])
def test_steady_bad_cells_do_not_make_the_good_ones_look_different(deviation):
    generator = np.random.default_rng(0)
    alarms = 0
    for _ in range(500):
        scores = generator.normal(size=(CELLS, SEEDS))
        scores[CELLS // 2 :] = 10 + deviation * scores[CELLS // 2 :]
        out = left_the_tie(scores)
        assert out[CELLS // 2 :].all()
        alarms += out[: CELLS // 2].any()
    assert alarms / 500 <= 0.06


def tied(results):
    overview = Overview(results)
    pairs = zip(overview.standings, overview.tied, strict=True)
    return {standing.cell.learning_rate for standing, is_tied in pairs if is_tied}


def test_identical_cells_that_sometimes_miss_stay_tied_on_cost_and_shortfall_together():
    generator = np.random.default_rng(0)

    def trial():
        epoch = round(generator.lognormal(1.8, 0.5)) or 1
        return reaches(epoch) if epoch <= 10 else [generator.uniform(0.8, 0.89)] * 10

    runs = ({1.0 + cell: [trial() for _ in range(SEEDS)] for cell in range(12)} for _ in range(200))
    assert np.mean([len(tied(by_rate(curves))) < 12 for curves in runs]) <= 0.07


def test_a_slower_cell_leaves_the_tie_and_one_miss_does_not():
    epochs = [1, 2, 1, 2, 2, 1, 1, 2, 1, 2]
    curves = {
        0.1: [reaches(epoch) for epoch in epochs],
        0.2: [reaches(epoch) for epoch in [None, *epochs[1:]]],
        0.3: [reaches(epoch + 8) for epoch in epochs],
        0.4: [DIVERGES] * 10,
    }
    assert tied(by_rate(curves)) == {0.1, 0.2}


def test_misses_elsewhere_do_not_hide_a_cell_that_is_slower_in_every_seed():
    def curves(cell, seed):
        sometimes = None if (seed + cell.batch_size) % 2 else 2
        return reaches(1 if cell.batch_size in (160, 10) else sometimes, 2)

    long = {"batch_size": 10, "epochs": 100}
    matrix = {"batch_size": [160, 161, 162, 163], "epochs": 2, "include": [long]}
    overview = Overview(made(curves, matrix))
    assert [standing.cell.batch_size for standing in overview.standings[:2]] == [160, 10]
    assert overview.tied[:2] == [True, False]


def test_a_cell_is_not_slower_for_having_had_more_epochs_to_miss_in():
    results = made(
        lambda cell, seed: reaches(2 if seed % 2 else None, cell.epochs),
        {"seeds": 20, "include": [{"epochs": 200}]},
    )
    assert Overview(results).tied == [True, True]


def test_no_speed_makes_up_for_holding_the_target_less_often():
    curves = {0.1: [reaches(10)] * 10, 0.2: [reaches(1)] * 3 + [reaches(None)] * 7}
    assert tied(by_rate(curves)) == {0.1}


def test_a_cell_far_from_the_target_is_not_tied_with_one_that_only_just_misses():
    generator = np.random.default_rng(0)

    def ending_near(accuracy):
        return [[value] for value in generator.normal(accuracy, 0.01, SEEDS)]

    curves = {rate / 100: ending_near(0.895) for rate in range(1, 20)} | {1.0: ending_near(0.5)}
    assert 1.0 not in tied(by_rate(curves))


def test_a_huge_loss_does_not_hide_the_differences_among_the_rest():
    wobble = np.array([1, 1.1, 0.9, 1.05, 0.95])
    curves = {scale / 10: losses(*scale * np.roll(wobble, scale)) for scale in range(2, 10)}
    curves |= {0.1: losses(*wobble), 5.0: losses(1e30, 1e3, 1e12, 1e8, 1e22)}
    assert tied(by_rate(curves, criterion=None)) == {0.1}


def test_with_too_few_seeds_no_cell_is_told_from_the_best():
    assert tied(by_rate({0.1: [reaches(1)] * 4, 0.2: [reaches(9)] * 4})) == {0.1, 0.2}
