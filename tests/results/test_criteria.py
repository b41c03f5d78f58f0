import math
import subprocess
import sys

import pytest
from handmade import DIVERGES, TARGET, by_rate

from harness.results.criteria import epochs_to_target, held, judge
from harness.results.records import Status
from harness.suite.checks import Criterion

CURVE = [0.5, 0.9, 0.6, 0.92, 0.99, 0.7]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 2),
        ({"sustained_epochs": 2}, 5),
        ({"sustained_epochs": 3}, None),
        ({"within_epochs": 2}, 2),
        ({"within_epochs": 1}, None),
        ({"within_epochs": 4, "sustained_epochs": 2}, None),
    ],
)
def test_time_to_target_is_the_first_epoch_that_meets_it_not_the_best(settings, expected):
    assert epochs_to_target(Criterion(**TARGET, **settings), 0.9, CURVE) == expected


def test_an_upper_bound_is_met_from_above_and_never_by_nan_or_infinity():
    criterion = Criterion(metric="val_mae", at_most=0.0)
    assert epochs_to_target(criterion, 0.0, [math.nan, -math.inf, 0.1, 0.0]) == 4


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["loss", "val_loss"])
def test_a_trial_that_diverges_after_touching_the_target_never_converged(name, bad):
    history = {"loss": [1, 1], "val_loss": [1, 1], "val_accuracy": [1, 1]} | {name: [1, bad]}
    assert judge(Criterion(**TARGET), 0.9, history) == (Status.DIVERGED, None)
    assert judge(None, None, history) == (Status.DIVERGED, None)


def test_a_training_metric_is_judged_in_inference_mode():
    history = {"loss": [1, 1], "val_loss": [1, 1], "accuracy": [1, 1], "train_accuracy": [0, 1]}
    criterion = Criterion(metric="accuracy", at_least=0.9)
    assert judge(criterion, 0.9, history) == (Status.CONVERGED, 2)
    assert judge(None, None, history) == (Status.FINISHED, None)


def test_the_target_held_only_if_the_last_epoch_meets_it():
    results = by_rate({0.1: [[0.5, 0.9], [0.9, 0.5], [0.5, 0.5], DIVERGES]})
    assert [held(results.outline.criterion, t) for t in results.trials] == [
        True,
        False,
        False,
        False,
    ]


def test_workers_can_judge_without_importing_scipy_or_pandas():
    code = "import sys, harness.results.criteria; print({'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
