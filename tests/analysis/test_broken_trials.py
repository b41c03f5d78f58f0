"""Trials that diverged or stopped early neither win a verdict nor lose it unfairly."""

import math

import pytest
from handmade import DIVERGES, TARGET, by_rate, losses, reaches

from harness.analysis.checks import judge_checks
from harness.analysis.ranking import best_cell
from harness.reporting.summary import render_short


def verdict(curves, criterion=TARGET, **check):
    check = {"name": "c", "where": {"learning_rate": 0.01}, **check}
    return judge_checks(by_rate(curves, check=[check], criterion=criterion))[0].holds


def test_one_diverged_seed_does_not_hand_the_win_to_an_untrained_cell():
    curves = {1e-6: losses(*[2.3] * 9), 0.01: [*losses(*[0.1] * 8), DIVERGES]}
    assert best_cell(by_rate(curves, criterion=None)).learning_rate == 0.01


@pytest.mark.parametrize(
    "trials",
    [[reaches(1), *[DIVERGES] * 4], [{"val_accuracy": [0.5] * 2, "val_loss": [9, 4e13]}] * 5],
    ids=["mostly-diverged", "exploding"],
)
def test_the_least_bad_cell_is_not_recommended(trials):
    summary = render_short({"s": by_rate({0.01: trials, 0.1: [DIVERGES] * 5})}, {})
    assert "No cell to recommend" in summary
    assert summary.startswith("## Training: ⚠️")


def test_a_rival_that_diverges_is_beaten():
    curves = {0.01: [reaches(2)] * 6, 0.1: [DIVERGES] * 6}
    assert verdict(curves, metric="val_accuracy", higher_than={"learning_rate": 0.1})


def test_an_epoch_before_the_divergence_keeps_its_figure():
    curves = {0.01: [DIVERGES] * 3}
    assert verdict(curves, metric="val_loss", epoch=1, at_least=1.0) is False
    assert verdict(curves, metric="val_loss", epoch=2, at_least=1.0) is True


def test_half_the_seeds_do_not_meet_a_bound():
    assert not verdict({0.01: losses(0.1, 0.1, math.nan, math.nan)}, metric="val_loss", at_most=0.2)


def test_an_epoch_that_stop_cut_off_is_not_judged():
    stopped = {0.01: [[0.95]] * 3}
    check = {"metric": "val_accuracy", "epoch": 3, "at_least": 0.9}
    assert verdict(stopped, TARGET | {"stop": True}, **check) is None


def test_an_epoch_that_a_callback_cut_off_is_not_judged():
    stopped = {0.01: [[0.95], [0.95] * 2, [0.95] * 3]}
    assert verdict(stopped, metric="val_accuracy", epoch=3, at_least=0.9) is None
    assert verdict(stopped, metric="val_accuracy", epoch=1, at_least=0.9) is True


def test_no_cell_is_recommended_by_a_metric_that_is_never_a_number():
    curve = {"val_accuracy": [math.nan], "loss": [0.5], "val_loss": [0.5]}
    curves = dict.fromkeys([0.01, 0.1], (curve,) * 5)
    results = by_rate(curves, criterion=None, rank={"by": "val_accuracy", "better": "higher"})
    summary = render_short({"s": results}, {})
    assert "No cell to recommend" in summary and "is not a number in any seed" in summary
