"""A score is that of the whole set, and means the same in every cell."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from sklearn.metrics import f1_score
from support import dense, tables

from harness import InputError
from harness.results.records import TASK_LOSS


def validation(training, model):
    """The validation rows' targets, and the model's outputs for them."""
    rows = training.draw(0).split.validation
    return training.dataset.only_target.values[rows], np.asarray(
        model(training.dataset.inputs[0][rows])
    )


def f1(true, given):
    said = ops.cast(given > 0.5, "float32")
    return 2 * ops.sum(said * true) / (ops.sum(said) + ops.sum(true) + 1e-9)


class OwnTest(keras.Sequential):
    def test_step(self, data):
        return super().test_step((-data[0], data[1]))


@pytest.mark.parametrize("engine", ["compiled", "fit"])
@pytest.mark.parametrize("kind", [keras.Sequential, OwnTest])
def test_a_function_metric_is_that_of_all_validation_rows(bench, engine, kind):
    models = {"m": {"builder": lambda *_: kind([layers.Dense(1, "sigmoid")])}}
    training = bench(classes=2, models=models, task={"metrics": f1}, matrix={"batch_size": 2})
    result, model = training.train_one(engine)
    true, given = validation(training, (lambda x: model(-x)) if kind is OwnTest else model)
    assert 0 < result.final["val_f1"] == pytest.approx(f1_score(true, given > 0.5))


def test_a_flat_output_s_error_weighs_each_row_alike(bench):
    def flat(input_shape, outputs):
        inputs = keras.Input(input_shape)
        return keras.Model(inputs, layers.Dense(1)(inputs)[:, 0])

    training = bench(classes=0, models={"m": {"builder": flat}}, matrix={"batch_size": 12})
    result, model = training.train_one("compiled")
    true, given = validation(training, model)
    errors = training.draw(0).split.target_scalings["y"].undo(given) - true
    assert result.final["val_mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)


def test_a_loss_that_pools_its_batch_is_scored_as_keras_does_and_ranked_on_all_rows(bench):
    parts = {"task": {"loss": "dice"}, "matrix": {"batch_size": 2}}
    training = bench(classes=2, layers=[dense(1, "sigmoid")], **parts)
    result, model = training.train_one("compiled")
    true, given = validation(training, model)

    def dice(rows):
        return 1 - 2 * (true[rows] @ given[rows, 0]) / (true[rows].sum() + given[rows].sum())

    pairs = [slice(start, start + 2) for start in range(0, 13, 2)]
    by_batch = np.average(list(map(dice, pairs)), weights=[2] * 6 + [1])
    assert result.final["val_loss"] == pytest.approx(by_batch, rel=1e-4)
    assert result.task_loss == pytest.approx(dice(slice(None)), rel=1e-4)


def test_every_trial_of_a_run_with_a_penalty_has_the_loss_without_it(run):
    penalised = [dense(1, kernel_regularizer={"type": "L2", "l2": 0.5})]
    models = {"penalised": {"layers": penalised}, "plain": {"layers": [dense(1)]}}
    trials = run(tables({"data": "price", "metrics": "mse"}, models=models)).trials
    for trial in trials:
        assert trial.final[TASK_LOSS] == pytest.approx(trial.final["val_mse"], rel=1e-4)
    assert trials[0].final["val_loss"] > 1.1 * trials[0].task_loss


@pytest.mark.parametrize(("from_logits", "threshold"), [(None, 0.5), (True, 0)])
def test_an_output_under_an_own_loss_is_logits_only_where_the_suite_says(
    bench, from_logits, threshold
):
    task = {"loss": lambda true, given: ops.square(true - given), "from_logits": from_logits}
    training = bench(classes=2, layers=[dense(1)], task=task, matrix={"epochs": 30})
    result, model = training.train_one("compiled")
    true, given = validation(training, model)
    shares = {cut: np.mean((given[:, 0] > cut) == true) for cut in (0, 0.5)}
    assert shares[0] != shares[0.5]
    assert result.final["val_accuracy"] == pytest.approx(shares[threshold])


@pytest.mark.parametrize("running_mean", [None, True])
def test_a_check_on_training_rows_has_them_scored_in_inference_mode(bench, running_mean):
    check = {"name": "fits", "metric": "loss", "at_most": 1.0, "running_mean": running_mean}
    history = bench(check=[check]).train("compiled").history
    assert ("train_loss" in history) == (not running_mean)


def test_restored_weights_are_named_by_their_epoch(bench):
    callback = {"type": "EarlyStopping", "patience": 2, "restore_best_weights": True}
    result = bench(callback=[callback], matrix={"epochs": 30, "learning_rate": 1.0}).train("fit")
    curve = result.history["val_loss"]
    assert result.restored_epoch == np.argmin(curve) + 1 < len(curve)


def test_an_optimizer_that_ignores_its_rate_is_refused(run):
    def fixed(learning_rate):
        import keras

        return keras.optimizers.RMSprop(0.02)

    with pytest.raises(InputError, match=r"optimizer\[0\]: fixed ignores the learning_rate"):
        run(tables(matrix={"optimizer": fixed, "learning_rate": [0.1, 0.2]}))


def test_a_builder_that_no_seed_repeats_is_said_at_the_top(run):
    def build(input_shape, outputs):
        import keras
        import numpy as np

        start = keras.initializers.Constant(np.random.default_rng().normal())
        head = keras.layers.Dense(outputs, bias_initializer=start)
        return keras.Sequential([keras.Input(input_shape), head])

    finding = run(tables(models={"m": {"builder": build}})).data.findings[0]
    assert finding.serious and finding.text.startswith("m built different weights twice for one")
