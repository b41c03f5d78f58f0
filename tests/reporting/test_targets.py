import numpy as np
import pytest
from handmade import by_rate, losses
from support import dense, tables

from harness.analysis.overview import Overview
from harness.errors import InputError
from harness.gate.verdict import compare
from harness.reporting.report import render_report
from harness.reporting.sentences import warnings_of
from harness.results.records import parse_results

X = np.random.default_rng(3).normal(size=(90, 4)).astype("float32")
TARGETS = {
    "price": 300 + 40 * (X[:, 0] + X[:, 1]),
    "sold": np.where(X[:, 1] + X[:, 2] > 1, "yes", "no"),
    "tags": (X[:, 1:] > 0.4).astype(int),
}
TASK = {"data": (X, TARGETS), "metrics": ["mse", "auc"]}


def test_each_target_has_its_own_findings_figures_and_directions(run):
    criterion = {"metric": "val_price_mse", "at_most": 1e6}
    stop = [{"type": "EarlyStopping", "monitor": "val_sold_auc"}]
    suite = tables(TASK, layers=[dense(5, "tanh")], criterion=criterion, callback=stop)
    results = parse_results(run(suite).to_json())
    files = {picture.file for picture in render_report(results)[1]}
    assert files >= {"predicted-1.png", "confusion-2.png", "labels-3.png", "classes-3.png"}
    [serious] = [each.text for each in results.data.findings if each.serious]
    assert serious.startswith('Target "price"') and "alone meets the criterion" in serious
    names = ["val_price_mse", "val_price_loss", "val_sold_auc", "val_tags_auc"]
    assert set(names) <= results.trials[0].final.keys()
    assert list(map(results.outline.better_of, names)) == ["lower", "lower", "higher", "higher"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"criterion": {"metric": "val_tags_auc", "at_most": 0.5}}, "better when higher"),
        ({"task": TASK | {"loss": {"prize": "mae"}}}, 'task.loss: no target "prize". Did you mean'),
        ({"task": TASK | {"kind": {"tags": "binary"}}}, r'y\["tags"\]: .* kind = "multilabel"'),
    ],
)
def test_a_fault_about_one_target_is_named(run, parts, message):
    with pytest.raises(InputError, match=message):
        run(tables(**{"task": TASK} | parts))


def test_the_gate_does_not_compare_the_values_of_a_builders_changed_loss():
    def trained_with(loss, value):
        results = by_rate({0.1: losses(*[value] * 8)})
        used = {"loss": loss, "compiled_with": {"loss": loss}}
        return {"s": results.replace(models={"net": results.models["net"].model_copy(update=used)})}

    found = compare(trained_with("Huber", 1), trained_with("MeanSquaredError", 9))
    assert found.exit_status != 1 and "not tested" not in str(found.warnings)


def test_models_with_different_losses_are_ranked_by_a_metric_that_all_report(run):
    def smoothed(shape, outputs, smoothing):
        import keras

        model = keras.Sequential([keras.Input(shape), keras.layers.Dense(outputs, "softmax")])

        def loss(true, given):
            return keras.losses.sparse_categorical_crossentropy(
                true, given * (1 - smoothing) + smoothing / 3
            )

        model.compile(
            loss=loss, metrics=[keras.metrics.SparseTopKCategoricalAccuracy(2, name="two")]
        )
        return model

    models = {"net": {"builder": smoothed, "arguments": {"smoothing": [0.0, 0.4]}}}
    overview = Overview(run(tables(models=models)))
    assert (overview.objective.by, overview.objective.better) == ("val_two", "higher")
    assert any("different losses" in each for each in warnings_of(overview))
