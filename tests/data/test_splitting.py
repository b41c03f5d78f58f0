"""Splits, and the preprocessing that is fitted on them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.class_weight import compute_class_weight

from harness.data.findings.least_squares import least_squares_error, stable_rate_bound
from harness.data.readers.loading import load_dataset
from harness.data.splitting import make_split
from harness.errors import InputError
from harness.suite.task import Task

NOISE = np.random.default_rng(0).normal(size=(200, 3))


def divide(data, seeds=1, **keys):
    task = Task(data=data, **keys)
    dataset = load_dataset(task, Path(), True)
    return dataset, [make_split(task, dataset, seed) for seed in range(seeds)]


def test_each_seed_draws_its_own_stratified_split():
    dataset, (first, second) = divide("wine", 2)
    assert np.bincount(dataset.only_target.values[first.validation]).tolist() == [12, 14, 10]
    assert sorted([*first.train, *first.validation]) == list(range(178))
    assert first.validation.tolist() != second.validation.tolist()
    assert first.validation.tolist() == divide("wine")[1][0].validation.tolist()


def test_the_tail_is_the_one_that_keras_takes():
    assert divide("wine", split="tail")[1][0].validation.tolist() == list(range(142, 178))


@given(counts=st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_every_class_trains_however_few_its_rows(counts):
    y = np.repeat(range(len(counts) + 1), [20, *counts])
    _, (split,) = divide((NOISE[: len(y)], y), kind="multiclass")
    assert set(y[split.train]) == set(y)
    assert sorted([*split.train, *split.validation]) == list(range(len(y)))
    assert len(split.validation) == pytest.approx(0.2 * len(y), abs=2)


def test_a_group_stays_on_one_side_and_is_no_feature():
    patient = np.arange(200) // 10
    frame = pd.DataFrame({"patient": patient, "x": NOISE[:, 0], "ill": patient % 4 == 0})
    dataset, splits = divide(frame, 10, target="ill", split_by_group="patient")
    assert dataset.feature_names == ("x",)
    for split in splits:
        assert not set(patient[split.train]) & set(patient[split.validation])
        assert np.bincount(dataset.only_target.values[split.validation]).tolist() == [30, 10]
    assert len({tuple(split.validation) for split in splits}) > 5


def test_the_latest_rows_validate_and_no_day_is_cut():
    days = pd.Timestamp("2024-01-20") + pd.to_timedelta(np.arange(200) * 7 % 23, unit="D")
    frame = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "x": NOISE[:, 0], "y": NOISE[:, 1]})
    _, (first, second) = divide(frame, 2, target="y", split_by_time="day")
    assert days[first.train].max() < days[first.validation].min()
    assert first.validation.tolist() == second.validation.tolist()
    assert len(first.validation) == pytest.approx(40, abs=4)
    frame.loc[5, "day"] = None
    with pytest.raises(InputError, match='row 5: "day" is empty'):
        divide(frame, target="y", split_by_time="day")


def test_copies_of_a_row_stay_on_one_side():
    original = np.arange(150) % 50
    for split in divide((NOISE[original], original % 2), 5)[1]:
        assert not set(original[split.train]) & set(original[split.validation])
        assert len(split.validation) == 30


def test_rows_that_coincide_by_chance_are_not_kept_together():
    x = (NOISE[:, :2] > 0).astype(float)
    _, (split,) = divide((x, x[:, 0] != x[:, 1]))
    assert len(np.unique(x[split.train], axis=0)) == 4


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="too few rows"):
        divide((NOISE[:2], [0, 1]))


def test_nothing_is_learnt_from_validation_rows():
    frame = pd.DataFrame(
        {
            "x": [1, 2, 9, None, 1000, None],
            "town": ["a", "b", "b", "a", "new", "b"],
            "late": [5, 5, 5, 5, 80, 5],
            "y": [0.5, 1.5, 8.5, 1.5, 500, 700],
        }
    )
    dataset, (split,) = divide(frame, target="y", split="tail", validation=0.3)
    assert dataset.feature_names == ("x", "town=a", "town=b", "town=new", "late")
    expected = [[996 / np.std([1, 2, 9]), 0, 0, 0, 0], [0, 0, 1, 0, 0]]
    np.testing.assert_allclose(split.inputs(dataset, split.validation)[0], expected, rtol=1e-6)
    assert split.target_scalings["y"].offset == [3]
    assert split.target_scalings["y"].scale == pytest.approx(np.std([0.5, 1.5, 8.5, 1.5]))


def test_gaps_are_filled_even_without_scaling():
    frame = pd.DataFrame(
        {"x": [1, 2, 9, None, 7], "z": [None] * 3 + [4, 6], "y": [0.5, 1, 2, 3, 4]}
    )
    dataset, (split,) = divide(frame, target="y", split="tail", validation=0.4, scale="none")
    assert split.inputs(dataset, split.validation)[0].tolist() == [[4, 0], [7, 0]]


def test_scaling_in_blocks_gives_the_mean_of_all_training_rows(monkeypatch):
    monkeypatch.setattr("harness.data.splitting._VALUES_AT_ONCE", 20)
    x = NOISE.copy()
    x[:30, 0] = np.nan
    dataset, (split,) = divide(pd.DataFrame(x), target=2)
    train = dataset.inputs[0][split.train]
    np.testing.assert_allclose(split.input_scalings[0].fill, np.nanmean(train, 0), rtol=1e-4)
    np.testing.assert_allclose(split.input_scalings[0].scale, np.nanstd(train, 0), rtol=1e-4)


def test_pixels_run_from_0_to_1_and_ids_stay_whole():
    dataset, (split,) = divide("digits")
    assert split.inputs(dataset, split.train)[0].max() == 1
    dataset, (split,) = divide(((9 + NOISE, np.arange(200)), NOISE[:, 0]), scale="standard")
    numbers, ids = split.inputs(dataset, split.train)
    assert numbers.mean() == pytest.approx(0, abs=1e-6)
    assert ids[:, 0].tolist() == split.train.tolist()


def test_class_weights():
    dataset, (split,) = divide("wine", class_weight="balanced")
    y = dataset.only_target.values[split.train]
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y)
    np.testing.assert_allclose(split.target_weights["cultivar"], expected)
    assert divide("wine", class_weight={3: 5})[1][0].target_weights["cultivar"].tolist() == [
        1,
        1,
        5,
    ]
    with pytest.raises(InputError, match='class_weight: no class "0"'):
        divide("wine", class_weight={"0": 5})
    with pytest.raises(InputError, match="class_weight: needs classes"):
        divide("price", class_weight="balanced")


def test_least_squares_and_the_stable_rate_follow_theory():
    task = Task(data="price", scale="none")
    dataset, (split,) = divide("price", scale="none")
    x, y = dataset.inputs[0][:, 0], dataset.only_target.values
    line = np.polyfit(x[split.train], y[split.train], 1)
    errors = np.polyval(line, x[split.validation]) - y[split.validation]
    for metric, power in (("val_loss", 2), ("val_mae", 1)):
        expected = np.mean(np.abs(errors) ** power)
        assert least_squares_error(task, dataset, split, metric) == pytest.approx(expected, 1e-5)

    def descent_stays_finite(rate):
        design, weights = np.column_stack([x, x**0])[split.train], np.zeros(2)
        for _ in range(500):
            weights -= rate * 2 * design.T @ (design @ weights - y[split.train]) / len(design)
        return np.abs(weights).max() < 1000

    bound = stable_rate_bound(dataset, split)
    assert descent_stays_finite(0.98 * bound) and not descent_stays_finite(1.02 * bound)


WHOLE = np.random.default_rng(1)
DIM_BORDER = np.hstack([WHOLE.integers(256, size=(80, 40)), WHOLE.integers(3, size=(80, 24))])


@pytest.mark.parametrize(
    ("values", "are_pixels"),
    [
        (DIM_BORDER, True),
        (DIM_BORDER[:, :12], False),
        (DIM_BORDER * 0.99, False),
        (WHOLE.integers(1, 6, (80, 64)), False),
        (WHOLE.integers(101, size=(80, 64)), False),
        (WHOLE.integers(60, 250, (80, 64)), False),
        (DIM_BORDER // ([1] * 4 + [10] * 60), False),
        (np.minimum(WHOLE.negative_binomial(1, 0.03, (80, 64)), 250), False),
    ],
)
def test_only_a_table_of_pixels_is_divided_by_255(values, are_pixels):
    dataset, (split,) = divide(pd.DataFrame(values).assign(y=NOISE[:80, 0]), target="y")
    seen, raw = split.inputs(dataset, split.train)[0], dataset.inputs[0][split.train]
    assert np.allclose(seen, raw / 255) == are_pixels
    assert np.allclose(seen.mean(axis=0), 0, atol=1e-5) != are_pixels


@pytest.mark.parametrize("extra", [1000 + NOISE[:80, 1], ["u", "v"] * 40])
def test_pixels_beside_another_column_get_a_note(extra):
    dataset, _ = divide(pd.DataFrame(DIM_BORDER).assign(extra=extra, y=NOISE[:80, 0]), target="y")
    assert dataset.notes[-1].startswith("64 columns look like pixels, but are standardised")
    assert dataset.notes[-1].endswith('drop "extra".')
