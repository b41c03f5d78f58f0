import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import harness
from harness import InputError
from harness.api import Result
from harness.export.custom_rows import custom_rows, saved_inputs
from harness.export.predicting import write_predictions

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def exported(run, one_worker_for_all, tmp_path):
    def exported(name):
        """Returns the trial's final figures and the project's validation data."""
        results = run(EXAMPLES / name / "suite.toml", seeds=1)
        Result(results, EXAMPLES / name).export(tmp_path / "model")
        data = runpy.run_path(str(EXAMPLES / name / "project.py"))["load"]()
        return results.trials[0].final, data["validation"] if isinstance(data, dict) else data[1]

    return exported


def test_a_model_of_strings_reproduces_its_trial_from_lines_of_text(exported, tmp_path):
    final, (reviews, labels) = exported("text")
    (tmp_path / "new.txt").write_text("\n".join(reviews) + "\n")
    chances = harness.predict(tmp_path / "model", tmp_path / "new.txt")["prediction"]
    loss = -np.log(np.where(labels, chances, 1 - chances)).mean()
    assert loss == pytest.approx(final["val_loss"], rel=1e-4)


def test_several_outputs_reproduce_their_trial_under_their_names(exported, tmp_path):
    final, (x, y) = exported("several-outputs")
    frame = harness.predict(tmp_path / "model", pd.DataFrame(x))
    assert set(frame) == {"team_0", "team_1", "team_2", "urgent", "hours"}
    assert np.abs(frame["hours"] - y["hours"]).mean() == pytest.approx(final["val_hours_mae"], 1e-4)
    right = frame.filter(like="team").to_numpy().argmax(axis=1) == y["team"]
    assert right.mean() == pytest.approx(final["val_team_accuracy"])


def test_masks_reproduce_their_trial_from_an_npz_file(exported, tmp_path):
    final, (images, masks) = exported("segmentation")
    np.savez(tmp_path / "new.npz", x=images, y=masks)
    write_predictions(tmp_path / "model", tmp_path / "new.npz", tmp_path / "said.npz")
    said = np.load(tmp_path / "said.npz")["prediction"]
    assert np.mean(said.argmax(axis=-1) == masks) == pytest.approx(final["val_accuracy"], 1e-5)


def test_a_model_that_needs_its_builder_reproduces_its_trial(exported, tmp_path):
    final, (ids, ratings) = exported("recommender")
    pd.DataFrame(ids).assign(note="other").to_csv(tmp_path / "new.csv", index=False)
    said = harness.predict(tmp_path / "model", tmp_path / "new.csv")["prediction"]
    assert np.sqrt(np.mean((said - ratings) ** 2)) == pytest.approx(final["val_rmse"], rel=1e-4)


def test_a_gan_is_saved_as_its_parts_and_does_not_predict(exported, tmp_path):
    exported("gan")
    assert (tmp_path / "model" / "parts" / "generator.keras").is_file()
    with pytest.raises(InputError, match=r"cannot predict as a whole.*parts/generator\.keras"):
        harness.predict(tmp_path / "model", np.zeros((1, 2)))


NAMED = saved_inputs(
    {"title": np.array([["a"]], object), "id": np.array([1]), "at": np.ones((1, 2), "float32")}
)


def test_a_tables_columns_become_named_inputs_of_the_training_types(tmp_path):
    (tmp_path / "new.csv").write_text("at_1,title,id,at_0\n2.5,007,4,1\n9,,5,3\n")
    rows = custom_rows(tmp_path / "new.csv", NAMED)
    assert {name: (each.tolist(), each.dtype.kind) for name, each in rows.items()} == {
        "title": ([["007"], [""]], "O"),
        "id": ([4, 5], "i"),
        "at": ([[1, 2.5], [3, 9]], "f"),
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"title": ["a"], "id": [1.5], "at": [[1, 2]]}, '"id": holds values that are no int64'),
        ({"title": [1], "id": [1], "at": [[1, 2]]}, '"title": holds numbers'),
        ({"title": ["a"], "id": [1, 2], "at": [[1, 2]]}, "have 1 and 2 rows"),
        (np.zeros((2, 4)), 'takes the inputs "title", "id", "at" by name'),
        (pd.DataFrame({"title": ["a"], "id": [1]}), 'lacks the columns "at_0", "at_1"'),
    ],
)
def test_rows_that_the_model_was_not_trained_on_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        custom_rows(given, NAMED)
