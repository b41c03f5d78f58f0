import pytest
from support import tables

from harness.errors import InputError
from harness.suite.judging import better_of
from harness.suite.loading import suite_from_tables

RENAMED = {"metrics": [{"type": "MeanAbsoluteError", "name": "score"}]}


def suite(task, **rest):
    return suite_from_tables("s", tables(task, **rest), None).suite


@pytest.mark.parametrize(
    ("task", "metric", "bound", "remedy"),
    [
        ({}, "val_accuracy", "at_most", "at_least"),
        ({"loss": "own.py:loss"}, "loss", "at_least", "at_most"),
        ({"metrics": ["RootMeanSquaredError"]}, "root_mean_squared_error", "at_least", "at_most"),
        ({"metrics": ["AUC"]}, "val_binned_auc", "at_most", "at_least"),
        (RENAMED, "val_score", "at_least", "at_most"),
    ],
)
def test_a_criterion_that_points_the_wrong_way_is_refused(task, metric, bound, remedy):
    with pytest.raises(InputError, match=f"criterion.{bound}: .* Use {remedy}"):
        suite(task, criterion={"metric": metric, bound: 0.4})


def test_a_ranking_or_a_gate_that_points_the_wrong_way_is_refused():
    with pytest.raises(InputError, match=r'rank\.better: .* better = "lower"'):
        suite({}, rank={"by": "val_loss", "better": "higher"})
    with pytest.raises(InputError, match=r"compare\.better\.val_accuracy: "):
        suite({}, compare={"better": {"val_accuracy": "lower"}})


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ({"loss": "cosine_similarity"}, "val_loss"),
        ({"metrics": ["own.py:precision"]}, "val_precision"),
        ({"metrics": [{"type": "mae", "name": "accuracy"}]}, "val_accuracy"),
    ],
)
def test_a_negative_loss_and_a_borrowed_name_keep_the_direction_given(task, metric):
    given = suite(task, criterion={"metric": metric, "at_most": -0.9})
    assert better_of(given, metric) == "lower"
