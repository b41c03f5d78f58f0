"""Trials that train side by side, as under JAX's vmap, keep their own numbers."""

import keras
import pytest
from support import dense, tables

pytestmark = pytest.mark.skipif(keras.backend.backend() != "jax", reason="only JAX has lanes")


def test_a_trial_is_the_same_in_any_lane_beside_any_others(run):
    suite = tables(
        {"data": "price", "metrics": "mae"},
        {"optimizer": "sgd", "learning_rate": [0.003, 1e4, 0.05], "batch_size": 50, "epochs": 6},
        [dense(7, "tanh"), {"type": "Dropout", "rate": 0.1}, dense(1)],
        criterion={"metric": "val_mae", "at_most": 14.0, "stop": True},
    )
    together = run(suite, seeds=13).trials
    assert {trial.mode for trial in together} == {"vmap"}
    assert {trial.status for trial in together} == {"missed", "diverged", "converged"}
    # These were in the last lanes of one group and the first of the next.
    apart = run(suite | {"matrix": suite["matrix"] | {"learning_rate": 0.05}}, seeds=13).trials
    assert [trial.history for trial in apart] == [trial.history for trial in together[26:]]
    assert len({len(trial.history["loss"]) for trial in apart}) > 1
