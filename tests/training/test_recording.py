import math

import pytest
from support import dense

from harness.results.records import Status

ENGINES = pytest.mark.parametrize("engine", ["compiled", "fit"])


@ENGINES
def test_an_overflow_is_diverged_ends_the_trial_and_leaves_the_next_untouched(bench, engine):
    parts = {
        "classes": 0,
        "layers": [dense(1)],
        "criterion": {"metric": "val_loss", "at_most": 1e38},
        "matrix": {"optimizer": "sgd", "learning_rate": [1e6, 0.01], "batch_size": 4, "epochs": 4},
    }
    training = bench(**parts)
    diverged = training.train(engine, 0)
    assert (diverged.status, diverged.epochs_to_target) == (Status.DIVERGED, None)
    assert len(diverged.history["loss"]) == 1
    assert not math.isfinite(diverged.history["val_loss"][0])
    assert training.train(engine, 1).history == bench(**parts).train(engine, 1).history


@ENGINES
def test_stop_ends_a_trial_at_the_target(bench, engine):
    matrix = {"learning_rate": 0.05, "batch_size": 8, "epochs": 12}
    criterion = {"metric": "val_accuracy", "at_least": 0.6}
    whole = bench(matrix=matrix, criterion=criterion).train("compiled")
    stopped = bench(matrix=matrix, criterion=criterion | {"stop": True}).train(engine)
    assert 1 < whole.epochs_to_target < 12 == len(whole.history["loss"])
    assert len(stopped.history["loss"]) == stopped.epochs_to_target == whole.epochs_to_target
    assert stopped.steps_to_target == 5 * whole.epochs_to_target


def test_a_criterion_on_training_rows_is_judged_without_dropout(bench):
    trial = bench(
        layers=[dense(16, "relu"), {"type": "Dropout", "rate": 0.8}, dense(3, "softmax")],
        matrix={"learning_rate": 0.05, "epochs": 15},
        criterion={"metric": "loss", "at_most": 0.55},
    ).train("compiled")
    assert trial.history["train_loss"][trial.epochs_to_target - 1] <= 0.55
    assert min(trial.history["loss"][: trial.epochs_to_target]) > 0.55


def test_a_score_is_not_rounded_below_its_bound():
    from harness.training.scoring import shortest

    assert shortest(9 / 10) >= 0.9


@ENGINES
def test_with_use_ema_the_final_figures_are_the_averaged_weights(bench, engine):
    optimizer = {"type": "Adam", "use_ema": True, "ema_momentum": 0.9}
    # Here the test rows are the validation rows.
    trial = bench(test=True, matrix={"optimizer": optimizer, "batch_size": 8}).train(engine)
    assert trial.final["val_loss"] == trial.test["test_loss"]
    assert trial.final["val_loss"] != pytest.approx(trial.history["val_loss"][-1], rel=1e-3)
