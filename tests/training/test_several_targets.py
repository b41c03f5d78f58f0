import keras
import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from support import dense, tables

from harness.data.readers.loading import load_dataset
from harness.data.splitting import make_split
from harness.errors import InputError
from harness.suite.cells import Trial
from harness.suite.loading import suite_from_tables
from harness.suite.target_names import figure_prefixes, output_keys
from harness.training.engines.trainer import Trainer
from harness.training.metrics import exact_aucs
from harness.training.plan import Draw, Job, Plan

X = np.random.default_rng(3).normal(size=(60, 4)).astype("float32")
PRICE = 300_000 + 40_000 * X[:, 0].astype(float)
SPECIES = np.array(["cat", "dog", "eel"])[np.digitize(X[:, 1], [-0.2, 0.9])]
TAGS = (X[:, 1:] > 0.4).astype(int)
MIXED = {"sale price": PRICE, "species": SPECIES, "tags": TAGS}


class Trained:
    """One trial on `X`, with its model's outputs for the validation rows."""

    def __init__(self, y, builder=None, engine="fit", layers=None, **task):
        parts = {"models": {"net": {"builder": builder}}} if builder else {}
        given = tables({"data": (X, y), **task}, layers=layers or [dense(5, "tanh")], **parts)
        loaded = suite_from_tables("suite", given, None)
        dataset = load_dataset(loaded.suite.task, loaded.folder, offline=True)
        self.split = make_split(loaded.suite.task, dataset, 0)
        trainer, trial = (
            Trainer(Plan(loaded.suite, loaded.folder, dataset)),
            Trial(*loaded.cells, 0),
        )
        job = Job([trial], {0: Draw(self.split, None)}, engine, 0)
        self.result, model = trainer.train_one(job, trial)
        self.task = trainer.blueprint(trial.cell.model, self.split).task
        self.final, self.rows = self.result.final, self.split.validation
        self.outputs = keras.tree.map_structure(np.asarray, model(X[self.rows]))


def test_each_target_has_its_own_figures_in_its_own_units_on_both_engines():
    fit, compiled = (
        Trained(MIXED, engine=engine, class_weight="balanced") for engine in ("fit", "compiled")
    )
    assert compiled.final == pytest.approx(fit.final, rel=1e-4)
    scaling, rows, outputs = fit.split.target_scalings["sale price"], fit.rows, fit.outputs
    errors = scaling.undo(outputs["sale_price"][:, 0]) - PRICE[rows]
    classes = np.searchsorted(["cat", "dog", "eel"], SPECIES[rows])
    entropy = -np.log(outputs["species"][np.arange(len(rows)), classes]).mean()
    expected = {
        "val_sale_price_mae": np.abs(errors).mean(),
        "val_sale_price_loss": np.square(errors).mean(),
        "val_species_accuracy": np.mean(outputs["species"].argmax(axis=1) == classes),
        "val_species_loss": entropy,
        "val_tags_pr_auc": average_precision_score(TAGS[rows], outputs["tags"]),
        "val_loss": np.square(errors / scaling.scale).mean() + entropy + fit.final["val_tags_loss"],
    }
    assert {name: fit.final[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def in_order(shape, outputs):
    inputs = keras.Input(shape)
    return keras.Model(inputs, [keras.layers.Dense(units)(inputs) for units in outputs.values()])


def by_name(shape, outputs):
    inputs = keras.Input(shape)
    heads = [keras.layers.Dense(units, name=key)(inputs) for key, units in outputs.items()]
    return keras.Model(inputs, heads[::-1])


class Subclassed(keras.Model):
    def __init__(self, shape, outputs):
        super().__init__()
        self.heads = [keras.layers.Dense(units) for units in outputs.values()]

    def call(self, inputs):
        return tuple(head(inputs) for head in self.heads)


@pytest.mark.parametrize(("builder", "place"), [(in_order, 1), (by_name, 0), (Subclassed, 1)])
def test_a_list_of_outputs_is_matched_by_name_or_else_by_order(builder, place):
    y = {"a": PRICE, "b": 10 * X[:, 1]}
    trained = Trained(
        y, builder, "compiled", loss={"b": "mae"}, loss_weights={"b": 3}, validation=0.3
    )
    # The 18 validation rows are a batch of 16 and a batch of 2.
    scalings, final = trained.split.target_scalings, trained.final
    mae = np.abs(scalings["b"].undo(trained.outputs[place][:, 0]) - y["b"][trained.rows]).mean()
    assert [final["val_b_mae"], final["val_b_loss"]] == pytest.approx([mae, mae], rel=1e-4)
    total = final["val_a_loss"] / scalings["a"].scale ** 2 + 3 * mae / scalings["b"].scale
    assert final["val_loss"] == pytest.approx(total, rel=1e-4)


def test_the_targets_losses_add_up_to_the_whole_whatever_the_batches_and_weights():
    def entropy(true, given):
        return keras.losses.sparse_categorical_crossentropy(true, given, from_logits=True)

    y, loss = {"a": SPECIES, "b": X[:, 0] > 0.5}, {"a": entropy}
    final = Trained(y, by_name, loss=loss, class_weight="balanced", validation=0.3).final
    for part in ("", "val_"):
        assert final[f"{part}a_loss"] + final[f"{part}b_loss"] == pytest.approx(
            final[f"{part}loss"], 1e-5
        )


def test_labels_score_alike_as_logits_and_as_probabilities():
    metrics = ["accuracy", "auc", "precision"]
    logits, chances = (
        Trained(TAGS, layers=[dense(3, last)], metrics=metrics) for last in (None, "sigmoid")
    )
    assert logits.final == pytest.approx(chances.final, rel=1e-4)
    given, true = chances.outputs > 0.5, TAGS[chances.rows] == 1
    assert logits.final["val_accuracy"] == pytest.approx(np.mean(given == true))
    assert logits.final["val_auc"] == pytest.approx(roc_auc_score(true, chances.outputs))
    hits, wrong, missed = np.transpose(logits.result.predictions.labels)
    assert [*hits + wrong, *hits + missed] == [*given.sum(axis=0), *true.sum(axis=0)]


def test_exact_areas_count_ties_as_scikit_learn_does_and_skip_a_label_that_no_row_has():
    scores = np.column_stack([X[:, :3].round(), X[:, 0]])
    found = exact_aucs(["auc", "pr_auc"], np.column_stack([TAGS, np.zeros(60)]), scores)
    areas = {"auc": roc_auc_score, "pr_auc": average_precision_score}
    assert found == pytest.approx({name: f(TAGS, scores[:, :3]) for name, f in areas.items()})


def test_any_column_name_gives_a_key_of_its_own_that_reads_as_no_part_of_the_data():
    names = ["a b", "a_b", "价格", "Größe/m²", "test_score", "val", "task"]
    keys = ["a_b_1", "a_b", "target_3", "Gro_e_m2", "test_score", "target_val", "task"]
    assert list(output_keys(names).values()) == keys
    prefixes = list(figure_prefixes(names).values())
    assert prefixes[4:] == ["target_test_score_", "target_val_", "target_task_"]


def compiling(units, activation=None, **arguments):
    def build(shape, outputs):
        model = keras.Sequential([keras.Input(shape), keras.layers.Dense(units, activation)])
        model.compile(**{key: make(model) for key, make in arguments.items()})
        return model

    return build


def test_a_builder_keeps_its_loss_and_gets_the_labels_that_it_takes():
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.3)
    top = keras.metrics.TopKCategoricalAccuracy
    builder = compiling(3, loss=lambda _: loss, metrics=lambda _: [top(2, name="top"), "acc"])
    trained = Trained(SPECIES, builder, "compiled")
    classes = np.searchsorted(["cat", "dog", "eel"], SPECIES[trained.rows])
    expected = {
        "val_loss": float(loss(np.eye(3)[classes], trained.outputs)),
        "val_top": np.mean(trained.outputs.argmin(axis=1) != classes),
        "val_acc": np.mean(trained.outputs.argmax(axis=1) == classes),
    }
    found = {name: value for name, value in trained.final.items() if name.startswith("val_")}
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("loss", "scaled"), [("huber", False), ("mae", True)])
def test_a_builders_loss_has_a_standardised_target_only_where_that_is_exact(loss, scaled):
    trained = Trained(PRICE, compiling(1, loss=lambda _: loss))
    answers = trained.outputs[:, 0]
    answers = trained.split.target_scalings["y"].undo(answers) if scaled else answers
    mae = np.abs(answers - PRICE[trained.rows]).mean()
    assert [trained.final["val_loss"], trained.final["val_mae"]] == pytest.approx([mae] * 2, 1e-4)


def test_a_loss_that_holds_its_model_is_the_trials_own():
    def tied(model):
        return lambda true, given: (true - given) ** 2 + keras.ops.sum(model.weights[1] ** 2)

    trained = Trained(X[:, 0] + 5, compiling(1, loss=tied))
    assert trained.result.task_loss is None


def test_the_suites_loss_replaces_the_builders_and_a_note_says_so():
    builder = compiling(1, loss=lambda _: "huber", metrics=lambda _: ["mse"])
    trained = Trained(PRICE, builder, loss="mse")
    assert trained.final["val_loss"] == pytest.approx(trained.final["val_mse"], rel=1e-4)
    said = "net takes the suite's loss, mse, in place of its own, and keeps its builder's metrics"
    assert trained.task.notes == [f"{said} (mse)."]


def test_a_builders_loss_that_misreads_the_outputs_is_a_warning():
    [warning] = Trained(
        SPECIES, compiling(3, loss=lambda _: "categorical_crossentropy")
    ).task.warnings
    assert "Compile it with from_logits=True" in warning


def test_an_output_that_does_not_fit_is_told_with_both_shapes_and_no_layer():
    def masks(shape, outputs):
        layers = [keras.layers.Dense(12), keras.layers.Reshape((2, 2, 3))]
        return keras.Sequential([keras.Input(shape), *layers])

    with pytest.raises(InputError, match=r'\(2, 2, 3\).* needs \(2, 2\).*kind = "custom"') as error:
        Trained((X.reshape(-1, 2, 2) > 0) * 2, masks)
    assert "units" not in str(error.value)


def test_several_targets_stream_from_a_pipeline_that_augments(run):
    def load():
        import tensorflow as tf

        x = np.random.default_rng(0).normal(size=(200, 2)).astype("float32")
        y = {"side": np.where(x[:, 0] > 0, 7, 3), "size": 500 + 100 * x[:, 1]}
        rows = tf.data.Dataset.from_tensor_slices((x, y))
        noisy = rows.take(160).map(lambda x, y: (x + tf.random.normal([2], 0, 0.01), y))
        return noisy, rows.skip(160)

    suite = tables({"data": load}, {"learning_rate": 0.1, "epochs": 8}, [{"type": "Identity"}])
    [trial] = run(suite).trials
    assert trial.through_fit
    assert trial.final["val_side_accuracy"] > 0.9 and trial.final["val_size_mae"] < 10
