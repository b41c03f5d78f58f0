"""A table may have several targets, and cells that hold several labels."""

import json
from pathlib import Path

import pandas as pd
import pytest

from harness.data.readers.loading import load_dataset
from harness.errors import InputError
from harness.suite.task import Task

TAGS = [["red"], ["big", "red"], [], ["big", "old", "red"], ["old"], ["big", "old"]] * 2
FLAGS = [[int(tag in tags) for tag in ("big", "old", "red")] for tags in TAGS]


def read(target, **columns):
    frame = pd.DataFrame({"size": [1.5 * row**2 for row in range(12)], **columns})
    return load_dataset(Task(data=frame, target=target), Path(), True)


@pytest.mark.parametrize(
    "spell", ["|".join, ", ".join, ";".join, json.dumps, repr, list], ids=range(6)
)
def test_lists_of_labels_are_found_in_any_spelling(spell):
    target = read("tags", tags=list(map(spell, TAGS))).only_target
    assert (target.kind, target.classes) == ("multilabel", ("big", "old", "red"))
    assert target.values.tolist() == FLAGS


def test_a_null_among_lists_is_no_target_and_an_empty_list_is_no_label():
    assert read("tags", tags=[None, *TAGS[1:]]).only_target.values.tolist() == FLAGS[1:]


@pytest.mark.parametrize(
    "classes", [["Portland, OR", "Salem, OR", "Portland, ME"], ["yes", "no", "maybe, later"]]
)
def test_classes_that_hold_a_comma_stay_classes(classes):
    assert read("town", town=classes * 4).only_target.kind == "multiclass"


def test_each_target_has_its_own_kind_and_a_row_needs_them_all():
    price = [None, *(0.5 + row for row in range(11))]
    dataset = read(["price", "sold"], price=price, sold=["no", "yes", "NA", *["no"] * 9])
    assert dataset.targets["price"].values[:2].tolist() == [0.5, 2.5]
    assert dataset.targets["sold"].values[:2].tolist() == [1, 0]
    assert dataset.feature_names == ("size",)
    assert dataset.notes[0].startswith("Left out 2 of 12 rows, which lack a target")


def test_a_target_that_is_named_twice_is_refused():
    with pytest.raises(InputError, match='names "sold" twice'):
        read(["sold", 1], sold=["no", "yes"] * 6)


def test_a_frame_of_words_beside_a_frame_of_targets_is_a_table():
    x = pd.DataFrame({"town": ["Oslo", "Lima", "Lima"] * 4})
    y = pd.DataFrame({"price": [0.5 + row for row in range(12)], "tags": TAGS})
    dataset = load_dataset(Task(data=(x, y)), Path(), True)
    assert dataset.feature_names == ("town=Lima", "town=Oslo")
    assert dataset.targets["tags"].values.tolist() == FLAGS


def test_cells_that_all_have_two_labels_are_still_lists():
    assert read("tags", tags=["a|b", "b|c", "a|c"] * 4).only_target.classes == ("a", "b", "c")


def test_columns_of_zeros_and_ones_are_binary_targets_even_if_called_multilabel():
    frame = pd.DataFrame(FLAGS, columns=["big", "old", "red"]).assign(size=[1.5, 2, 9] * 4)
    dataset = load_dataset(Task(data=frame, target=["big", "old"], kind="multilabel"), Path(), True)
    assert [target.kind for target in dataset.targets.values()] == ["binary", "binary"]
