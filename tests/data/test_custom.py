"""What a loader returns is told apart, and split, without being changed."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from harness import InputError
from harness.data.nested import as_batch, mapped, take_rows
from harness.data.readers.custom import as_batches, custom_data, outputs_for
from harness.data.readers.parts import parts_in
from harness.data.splitting import make_split
from harness.suite.task import Task

X, Y, NEW_X, NEW_Y = np.ones((9, 2)), np.ones(9), np.ones((4, 2)), np.ones(4)
PAIRS = {"train": ((9, 2), (9,)), "validation": ((4, 2), (4,))}
TASK = Task(data="", kind="custom", scale="none")


@pytest.mark.parametrize(
    ("given", "shapes"),
    [
        (X, {"train": (9, 2)}),
        ((X, X), {"train": ((9, 2), (9, 2))}),
        ((X, NEW_X), {"train": (9, 2), "validation": (4, 2)}),
        ((X, Y, Y), {"train": ((9, 2), (9,), (9,))}),
        (((X, X), Y), {"train": (((9, 2), (9, 2)), (9,))}),
        (((X, X), (Y, Y)), {"train": (((9, 2), (9, 2)), ((9,), (9,)))}),
        (((X, Y), (X, Y)), {"train": PAIRS["train"], "validation": PAIRS["train"]}),
        (((X, Y), None), {"train": PAIRS["train"]}),
        ({"user": Y, "item": Y}, {"train": {"user": (9,), "item": (9,)}}),
        (((X, Y), (NEW_X, NEW_Y)), PAIRS),
        ((X, Y, NEW_X, NEW_Y), PAIRS),
        ((X, NEW_X, Y, NEW_Y), PAIRS),
        ({"train": (X, Y), "val": (NEW_X, NEW_Y)}, PAIRS),
        ({"x_train": X, "y_train": Y, "x_val": NEW_X, "y_val": NEW_Y}, PAIRS),
        ((["a", "b c"], [0, 1]), {"train": ((2,), (2,))}),
    ],
)
def test_a_loaders_parts_are_told_apart(given, shapes):
    assert mapped(np.shape, as_batches(TASK, parts_in(given))) == shapes


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((X, NEW_Y), "4 and 9 rows"),
        (((X, Y), (NEW_X, NEW_Y), 10), "returned int beside its data"),
        ({"train": X, "vocabulary": Y}, "returned the keys"),
        ((X, X, X, X), "order is not clear"),
        (([[1, 2], [3]], [0, 1]), "rows of different lengths"),
    ],
)
def test_what_cannot_be_told_apart_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        as_batches(TASK, parts_in(given))


def test_rows_are_taken_as_fit_takes_them():
    x = {"words": np.array(["a", "b"]), "bag": sparse.eye(2), "age": pd.Series([30, 41])}
    taken = take_rows(as_batch(x), np.array([1]), "float32")
    assert {name: (each.tolist(), each.dtype) for name, each in taken.items()} == {
        "words": (["b"], object),
        "bag": ([[0, 1]], np.float32),
        "age": ([[41]], np.int64),
    }


def test_class_weights_become_the_rows_weights():
    task = TASK.model_copy(update={"class_weight": {"1": 5.0}})
    batches = as_batches(task, {"train": (X[:3], np.array([0, 1, 2]))})
    assert batches["train"][2].tolist() == [1, 5, 1]


def test_overlapping_windows_are_not_split_at_random():
    series = np.random.default_rng(0).normal(size=300)
    windows = np.lib.stride_tricks.sliding_window_view(series, 11)
    split = make_split(TASK, custom_data(TASK, {"train": (windows[:, :10], windows[:, 10])}), 3)
    assert split.train.max() + 9 < split.validation.min()


def test_copies_of_a_text_stay_on_one_side():
    texts = np.array([f"text {number // 2}" for number in range(200)], object)
    split = make_split(TASK, custom_data(TASK, {"train": texts}), 1)
    assert len(split.validation) == 40
    assert not set(texts[split.train]) & set(texts[split.validation])


def test_the_number_of_outputs_follows_the_targets():
    y = {
        "yes": np.array([0, 1, 1, 0]),
        "class": np.array([0, 2, 1, 2] * 3),
        "mask": np.arange(16).reshape(4, 2, 2) % 5,
        "point": np.ones((4, 2)),
    }
    assert outputs_for(y) == {"yes": 1, "class": 3, "mask": 5, "point": 2}
