from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import tables

from harness.data.readers.arrays import dataset_from_arrays
from harness.data.readers.loading import load_dataset
from harness.errors import InputError
from harness.suite.loading import suite_from_tables
from harness.suite.task import IN_MEMORY, Task

X = np.random.default_rng(0).normal(size=(30, 4, 2))
Y = np.array([0, 1, 2, 2, 2] * 6)


def load(data, **keys):
    return load_dataset(Task(data=data, **keys), Path(), True)


def test_an_npz_file_keeps_its_parts(tmp_path):
    np.savez(tmp_path / "d.npz", X_train=X[:20], y_train=Y[:20], x_val=X[20:24], y_val=Y[20:24])
    np.savez(tmp_path / "t.npz", x=X[24:], y=Y[24:])
    dataset = load(tmp_path / "d.npz", test_data=tmp_path / "t.npz")
    np.testing.assert_array_equal(dataset.inputs[0], X)
    assert dataset.validation_rows.tolist() == [20, 21, 22, 23]
    assert dataset.only_target.values[dataset.test_rows].tolist() == Y[24:].tolist()
    assert (dataset.only_target.kind, dataset.form) == ("multiclass", "arrays")


def test_pickled_objects_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "d.npz", x=np.array([Trap()]), y=[0])
    with pytest.raises(InputError, match="holds Python objects"):
        load(tmp_path / "d.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("y", "classes", "target"),
    [
        (Y + 1, ("1", "2", "3"), Y),
        (Y[:, np.newaxis].astype(float), ("0", "1", "2"), Y),
        (np.eye(3)[Y], ("0", "1", "2"), Y),
        (np.array(["b", "c", "a"], object)[Y], ("a", "b", "c"), (Y + 1) % 3),
        (Y == 2, ("False", "True"), Y // 2),
        (np.array([0, 1, 2, 3, 5] * 6), tuple("012345"), [0, 1, 2, 3, 5] * 6),
        (X[:, 0, 0], (), X[:, 0, 0]),
        (X[:, 0], (), X[:, 0]),
    ],
)
def test_targets_of_every_form(y, classes, target):
    dataset = load((X, y))
    assert dataset.only_target.classes == classes
    assert dataset.only_target.one_hot == (np.shape(y) == (30, 3))
    np.testing.assert_array_equal(dataset.only_target.values, target)


def test_the_loss_tells_a_count_from_a_class():
    assert load((X, Y), loss="mse").only_target.kind == "regression"


def test_the_positive_class_comes_second():
    dataset = load((X, Y // 2), positive=0)
    assert dataset.only_target.classes == ("1", "0")
    assert dataset.only_target.values.tolist() == (1 - Y // 2).tolist()


def test_named_inputs_are_matched_by_name():
    ids = np.arange(30)
    parts = {"train": ({"a": X, "b": ids}, Y), "test": ({"b": ids[:5] + 50, "a": X[:5]}, Y[:5])}
    dataset = dataset_from_arrays(Task(data="load.py:data"), parts)
    assert dataset.input_names == ("a", "b")
    assert dataset.inputs[1][dataset.test_rows, 0].tolist() == [50, 51, 52, 53, 54]
    assert [values.shape for values in load(([X, ids], Y)).inputs] == [(30, 4, 2), (30, 1)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X, "y": Y, "x_test": X, "y_test": Y[:5]}, "test data: x has 30 rows, and y has 5"),
        ({"x": X, "y": Y, "x_val": X[:, :2], "y_val": Y}, r"shape \(2, 2\).* has \(4, 2\)"),
        ({"x": X, "y": Y, "x_val": X, "y_val": np.eye(3)[Y]}, "Prepare both in the same way"),
        ({"x": X, "y": Y, "x_test": X}, "one named y_test"),
        ({"x": X, "y": Y, "x_extra": X, "y_extra": Y}, "holds x_extra"),
        ({"images": X, "labels": Y}, 'named x and one named y, and holds "images", "labels"'),
        ((np.where(X[7, 1, 1] == X, np.nan, X), Y), "x: row 7 holds NaN"),
        ((X, np.where(np.arange(30) == 4, np.inf, Y)), "y: row 4 holds NaN or infinity"),
        ((X, ["a", None, *["b"] * 28]), "row 1 has no label"),
        ((X, np.zeros(30)), "one value only"),
        (((X, X[:9]), Y), "the inputs have 9 and 30 rows"),
        (([[1, 2], [3]], [0, 1]), "rows of different lengths"),
        ((X.astype(str), Y), "not numbers"),
    ],
)
def test_a_fault_is_named(data, message):
    with pytest.raises(InputError, match=message):
        load(data)


@pytest.mark.parametrize("data", [(X, Y), {"x": X, "y": Y}, pd.DataFrame({"a": Y})])
def test_data_in_memory_is_neither_saved_nor_sent(data):
    task = Task(data=data)
    saved = Task.model_validate_json(task.model_dump_json())
    assert saved.data == task.without_data().data == IN_MEMORY
    assert task.is_in_memory and saved.is_in_memory and not task.is_loader


@pytest.mark.parametrize(
    ("data", "is_loader"),
    [("a/b.py:load", True), ("pkg.data:load", True), (load, True), ("C:data", False), ("a", False)],
)
def test_a_loader_is_told_from_a_path(data, is_loader):
    assert Task(data=data).is_loader == is_loader


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": 3}, "task.data: should be a path"),
        ({"target": -1}, "task.target: should be a column's name, or its position"),
        ({"class_weight": "auto"}, 'task.class_weight: should be "balanced"'),
        ({"class_weight": {"a": 0}}, 'the weight of "a" should be above 0'),
        ({"split": "tail", "split_by_time": "day"}, "both choose validation rows"),
        ({"data": "a.py:load", "test_data": "t.npz"}, "a loader returns its own"),
    ],
)
def test_a_bad_key_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        suite_from_tables("suite", tables(keys), None)


def test_parts_are_known_by_their_usual_names():
    data = {"trainX": X[:20], "trainY": Y[:20], "val_x": X[20:24], "y_dev": Y[20:24]}
    dataset = load(data | {"xtest": X[24:], "ytest": Y[24:], "class_names": ["a", "b", "c"]})
    np.testing.assert_array_equal(dataset.inputs[0], X)
    assert (len(dataset.validation_rows), len(dataset.test_rows)) == (4, 6)


@pytest.mark.parametrize("name", ["sample_weight", "holdout_x", "val_images"])
def test_an_array_that_would_not_be_used_is_refused(name):
    with pytest.raises(InputError, match=f"holds {name}, which would not be used"):
        load({"x": X, "y": Y, name: Y})


def test_a_file_that_is_no_array_is_not_blamed_on_pickles(tmp_path):
    (tmp_path / "d.npz").write_text("size,price\n1,2\n")
    with pytest.raises(InputError, match="it has another format"):
        load(str(tmp_path / "d.npz"))
