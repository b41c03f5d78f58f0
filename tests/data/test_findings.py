from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import tables

from harness.data.findings.general import find
from harness.data.readers.loading import load_dataset
from harness.data.splitting import make_split
from harness.suite.loading import load_suite, suite_from_tables

X = np.random.default_rng(0).normal(size=(300, 3))
Y = np.arange(300) % 3
IMAGES = np.random.default_rng(0).integers(256, size=(100, 6, 6), dtype=np.uint8)
DIGITS = np.arange(100) % 10


def findings_of(suite, seeds=3):
    dataset = load_dataset(suite.task, Path(), True)
    return find(suite, dataset, [make_split(suite.task, dataset, seed) for seed in range(seeds)])


def said(task, **rest):
    """The serious findings and the others, each as one text."""
    found = findings_of(suite_from_tables("suite", tables(task, **rest), None).suite)
    return tuple(" ".join(f.text for f in found if f.serious == wanted) for wanted in (True, False))


@pytest.mark.parametrize("name", ["price", "price-scaled", "binary", "wine", "digits"])
def test_built_in_data_raises_no_alarm(name):
    assert [f.serious for f in findings_of(load_suite(name).suite)] in ([False], [False, False])


def test_a_fair_test_set_raises_no_alarm():
    x = np.exp(2 * X)
    data = {"x": x[:260], "y": Y[:260], "x_test": x[260:], "y_test": Y[260:]}
    assert said({"data": data})[0] == ""


def test_validation_rows_of_one_class():
    first = findings_of(load_suite("wine-tail").suite)[0]
    assert first.serious
    assert (
        first.text == 'All 36 validation rows are one class, "3": always answering "3" scores 100%.'
    )


def test_a_class_that_training_or_validation_lacks():
    data = {"x": X[:200], "y": Y[:200], "x_val": X[200:], "y_val": Y[200:] + 1}
    serious = said({"data": data})[0]
    assert 'The training rows lack "3":' in serious
    assert 'The validation rows lack "0":' in serious


def test_splits_that_share_rows():
    data = {"x": X[:200], "y": Y[:200], "x_test": X[193:], "y_test": Y[193:]}
    serious = said({"data": data, "split": "tail"})[0]
    assert serious.startswith("7 of the 107 test rows have the same inputs as validation rows")


def test_copies_that_were_kept_together_are_no_alarm():
    serious, other = said({"data": (np.vstack([X, X[:9]]), np.hstack([Y, Y[:9]]))})
    assert serious == ""
    assert "9 of 309 rows repeat" in other


def test_test_images_made_from_the_training_images_and_rescaled_twice():
    data = {"x": IMAGES / 255, "y": DIGITS, "x_test": IMAGES / 255 / 255, "y_test": DIGITS}
    serious = said({"data": data})[0]
    assert "The test rows differ in scale" in serious
    assert "They are the training rows, rescaled" in serious


def test_one_column_in_other_units():
    frame = pd.DataFrame({"a": X[:, 0], "height": 1.7 + X[:, 1] / 10, "y": X[:, 2]})
    other = frame[200:].assign(height=frame["height"] * 100)
    serious = said({"data": frame[:200], "validation_data": other, "target": "y"})[0]
    assert serious == (
        'The validation rows differ in scale: "height" lies far above its values in the training '
        "rows."
    )
    assert "rescaled" not in serious


@pytest.mark.parametrize(
    ("leak", "y", "named"),
    [
        (Y + X[:, 1] / 10, Y, True),
        (np.array(list("abcdef"))[np.arange(300) % 6], Y, True),
        (np.exp(X[:, 1]), X[:, 1], True),
        (Y + X[:, 1] / 3, Y, False),
        (X[:, 1] + X[:, 2] / 10, X[:, 1], False),
        (X[:, 1] > 0, np.sort(Y), False),
    ],
)
def test_a_column_that_gives_the_target_away(leak, y, named):
    frame = pd.DataFrame({"fair": X[:, 0], "leak": leak, "y": y})
    serious = said({"data": frame, "target": "y"})[0]
    assert serious.split(" the target away")[0] == ('"leak" alone gives' if named else "")


def test_mae_of_a_class_number_means_nothing():
    task = {"data": (IMAGES, DIGITS), "metrics": ["accuracy", "mae"]}
    probabilities = np.random.default_rng(0).dirichlet(np.ones(10), 100)
    actual = np.abs(DIGITS[:, np.newaxis] - probabilities).mean()
    assert f"stays near {actual:.2f} whatever the model learns" in said(task)[1]
    assert "mae means nothing" in said(task, criterion={"metric": "val_mae", "at_most": 1.0})[0]
    assert "mae" not in "".join(said(task | {"loss": "categorical_crossentropy"}))


def test_the_majority_baseline_and_what_it_makes_of_accuracy():
    task = {"data": (X, np.arange(300) < 15)}
    serious = said(task)[0]
    assert 'class, "False", scores 95.0% validation accuracy. Accuracy says little' in serious
    serious, other = said(task | {"metrics": ["pr_auc", "accuracy"]})
    assert serious == ""
    assert "pr_auc of 0.050" in other


def test_a_criterion_that_guessing_meets():
    for bound, expected in ((0.35, True), (0.45, False)):
        serious = said({}, criterion={"metric": "val_accuracy", "at_least": bound})[0]
        assert ("That alone meets the criterion" in serious) == expected


def test_the_mean_baseline_is_in_the_targets_units():
    data = {"x": X[:3], "y": [1000.5, 2000, 8999.5], "x_val": X[3:5], "y_val": [3000, 7000]}
    assert "MAE of 2,000 and an MSE of 5,000,000" in said({"data": data})[1]


def coarse(rows, features, seed):
    """Rows that often coincide by chance."""
    bits = np.random.default_rng(seed).integers(2, size=(rows, features + 1))
    return pd.DataFrame(bits).add_prefix("f")


@pytest.mark.parametrize("features", [3, 10])
def test_the_training_file_again_is_found_though_rows_coincide_by_chance(features):
    task = {"data": coarse(600, features, 0), "target": "f0"}
    serious = said(task | {"validation_data": task["data"][::-1]})[0]
    assert serious.startswith("The validation rows are the training rows again")
    assert said(task | {"validation_data": coarse(600, features, 1)})[0] == ""


def test_more_shared_rows_than_chance_gives():
    train = coarse(600, 10, 0)
    serious = said({"data": train, "test_data": train[:100], "target": "f0"})[0]
    assert serious.startswith("100 of the 100 test rows repeat training rows, where chance")


@pytest.mark.parametrize(
    ("key", "start", "expected"),
    [
        ("split_by_group", 190, '10 of the 100 test rows share their "day" with training'),
        ("split_by_time", 153, '7 of the 100 test rows are no later by "day"'),
    ],
)
def test_test_rows_that_the_split_would_not_allow(key, start, expected):
    frame = pd.DataFrame({"x": X[:, 0], "y": Y})
    days = pd.date_range("2020-01-01", periods=300).strftime("%d/%m/%Y")
    task = {"data": frame[:200].assign(day=days[:200]), "target": "y", key: "day"}
    test = frame[200:].assign(day=days[start : start + 100])
    assert said(task | {"test_data": test})[0].startswith(expected)
    assert said(task | {"test_data": test.assign(day=days[200:])})[0] == ""


@pytest.mark.parametrize(("cells", "found"), [(["0", "1"], True), (["a", "new"], False)])
def test_a_validation_column_whose_categories_are_all_unseen(cells, found):
    frame = pd.DataFrame({"x": X[:, 0], "c": ["a", "b"] * 150, "y": Y})
    other = frame[200:].assign(c=cells * 50)
    serious = said({"data": frame[:200], "validation_data": other, "target": "y"})[0]
    assert serious.startswith('In the validation rows, "c" holds only gaps or categ') == found


@pytest.mark.parametrize("rows", [2000, 60_000])
def test_a_copy_of_a_rare_target_gives_it_away(rows):
    y = np.arange(rows) < 9
    frame = pd.DataFrame(
        {"fair": np.random.default_rng(0).normal(size=rows), "leak": y * 1, "y": y}
    )
    assert said({"data": frame, "target": "y"})[0].startswith('"leak" alone gives')


CODES = np.random.default_rng(1).integers(1, 11, 300)
CLASS_OF_CODE = np.array([0, 0, 1, 2, 0, 1, 0, 2, 1, 2, 0])


@pytest.mark.parametrize(
    ("code", "y", "named"),
    [
        (CODES, CLASS_OF_CODE[CODES], True),
        (CODES, np.sin(CODES * 5), True),
        (CODES, np.where(X[:, 1] > 1, Y, CLASS_OF_CODE[CODES]), False),
        (CODES, Y, False),
        (CODES, np.arange(300) < 4, False),
        (np.random.default_rng(1).permutation(300), Y, False),
        (np.random.default_rng(1).permutation(100).repeat(3), Y[:100].repeat(3), False),
        (np.where(np.arange(300) < 30, X[:, 1], 0), (np.arange(300) < 30) * Y, False),
    ],
)
def test_a_code_that_gives_the_target_away_in_no_order(code, y, named):
    serious = said({"data": pd.DataFrame({"fair": X[:, 0], "code": code, "y": y}), "target": "y"})
    assert ('"code" alone gives' in serious[0]) == named
    assert "fair" not in serious[0]


def test_a_value_that_a_groups_rows_share_is_no_giveaway():
    who = np.arange(300) // 15
    frame = pd.DataFrame({"who": who, "age": X[who, 0], "fair": X[:, 1], "y": Y[who]})
    assert "alone" not in said({"data": frame, "target": "y", "split_by_group": "who"})[0]


def test_a_count_of_seeds_says_when_it_is_of_the_first_only():
    suite = tables({"data": (X, np.repeat([0, 1, 2], [149, 149, 2]))}, {"seeds": 500})
    suite["task"]["data"] = (np.vstack([X, X[:1]]), np.append(suite["task"]["data"][1], 0))
    found = findings_of(suite_from_tables("suite", suite, None).suite, seeds=20)
    assert " of the first 20 seeds" in found[0].text


def test_later_dates_are_no_other_scale():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300), "y": X[:, 0]})
    assert said({"data": frame, "target": "y", "validation": 0.08})[0] == ""


def test_no_finding_quotes_a_row():
    names = ["Ann Lee", "ANN LEE", *["Bo", "Cy"] * 149]
    frame = pd.DataFrame({"x": X[:, 0], "who": names, "y": 28416 + 7 * np.arange(300)})
    text = " ".join(said({"data": frame, "target": "y"}))
    assert "300 values are read as a quantity" in text and "4 spellings are read as 3" in text
    assert not any(value in text.lower() for value in ("28416", "30509", "ann lee"))
