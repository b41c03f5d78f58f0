"""Checks and rankings read the training rows in inference mode, as a criterion does."""

import pytest
from handmade import by_rate

from harness.analysis.checks import judge_checks
from harness.analysis.ranking import best_cell
from harness.reporting.sentences import verdict_lines

HISTORIES = {
    0.1: {"mae": [3, 1], "train_mae": [4, 9], "loss": [2, 2], "train_loss": [1, 1]},
    0.2: {"mae": [6, 5], "train_mae": [3, 2], "loss": [2, 2], "train_loss": [1, 1]},
}


def results_with(inference, **tables):
    def curve(history):
        kept = {k: v for k, v in history.items() if inference or not k.startswith("train_")}
        return [{"val_accuracy": [0.5, 0.6], **kept}] * 5

    return by_rate({rate: curve(each) for rate, each in HISTORIES.items()}, **tables)


@pytest.mark.parametrize(
    "statement",
    [
        {"at_most": 2},
        {"at_most": 3.5, "epoch": 1},
        {"at_most": 5, "divided_by": "loss"},
        {"trend": "falls"},
        {"lower_than": {"learning_rate": 0.2}},
    ],
)
def test_a_check_reads_the_running_mean_only_where_there_is_nothing_else_and_says_so(statement):
    check = [{"name": "c", "where": {"learning_rate": 0.1}, "metric": "mae", **statement}]
    new, old = (results_with(inference, check=check) for inference in (True, False))
    assert (judge_checks(new)[0].holds, judge_checks(old)[0].holds) == (False, True)
    assert "train_mae" in judge_checks(new)[0].evidence
    assert ["running mean" in "".join(verdict_lines(each)) for each in (new, old)] == [False, True]


@pytest.mark.parametrize(("inference", "best"), [(True, 0.2), (False, 0.1)])
def test_a_ranking_reads_the_same_figure(inference, best):
    results = results_with(inference, rank={"by": "mae", "better": "lower"})
    assert best_cell(results).learning_rate == best
