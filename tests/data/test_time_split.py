"""Rows in date order and overlapping windows are split by time, and other rows are not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from support import tables

from harness.data.readers.loading import load_dataset
from harness.data.splitting import make_split
from harness.errors import InputError
from harness.suite.task import Task

RANDOM = np.random.default_rng(3)
WALK = RANDOM.normal(size=(2000, 3)).cumsum(axis=0)
DAYS = pd.date_range("2021-03-01", periods=100)


def divide(data, seed=0, **keys):
    task = Task(data=data, **keys)
    dataset = load_dataset(task, Path(), True)
    return dataset, make_split(task, dataset, seed)


def dated(days):
    noise = np.random.default_rng(0).normal(size=(2, len(days)))
    return pd.DataFrame({"day": days, "x": noise[0], "y": noise[1]})


ORDERED = {
    "rising": DAYS,
    "falling": DAYS[::-1],
    "interleaved series": DAYS.repeat(3),
    "stacked series": np.tile(DAYS, 3),
    "many short series": np.tile(DAYS[:5], 40),
    "a few rows out of place": DAYS[np.r_[:40, 95, 40:95, 96:100]],
}


@pytest.mark.parametrize("order", ORDERED)
def test_the_latest_of_dated_rows_validate(order):
    frame = dated(ORDERED[order])
    dataset, split = divide(frame, target="y")
    assert frame["day"][split.train].max() < frame["day"][split.validation].min()
    assert (len(split.train), len(split.validation)) == (0.8 * len(frame), 0.2 * len(frame))
    assert dataset.feature_names[0] == "day"


def test_days_that_a_spreadsheet_saved_as_numbers_order_the_split():
    _, split = divide(dated(np.arange(45_000, 45_100)), target="y")
    assert split.validation.tolist() == list(range(80, 100))


def test_dates_order_the_split_though_they_are_dropped_or_have_gaps():
    frame = dated(DAYS)
    assert divide(frame, target="y", drop="day")[1].validation.tolist() == list(range(80, 100))
    frame.loc[[0, 90], "day"] = None
    assert divide(frame, target="y")[1].validation.tolist() == list(range(80, 100))


@pytest.mark.parametrize(
    "days",
    [
        RANDOM.permutation(DAYS),
        RANDOM.choice(DAYS[:4], 100),
        np.random.default_rng(0).choice(DAYS[:3], 300),
        np.tile(DAYS[:2], 50),
        DAYS[:2].repeat(50),
        DAYS[:3].repeat([2, 2, 96]),
        DAYS.where(np.arange(100) % 3 == 0),
    ],
)
def test_dates_that_do_not_order_the_rows_leave_the_split_drawn(days):
    assert divide(dated(days), target="y")[0].validation_rows is None


def test_the_last_date_of_a_short_panel_validates():
    _, split = divide(dated(np.tile(DAYS[:3], 100)), target="y")
    assert split.validation.tolist() == list(range(2, 300, 3))


@pytest.mark.parametrize("form", ["%b-%Y", "%B %Y", "%YQ%q", "%Y-Q%q"])
def test_months_by_name_and_quarters_are_dates(form):
    quarters = pd.period_range("1970Q1", periods=100, freq="Q")
    dataset, split = divide(dated(quarters.asfreq("M", "start").strftime(form)), target="y")
    assert dataset.inputs[0][:3, 0].tolist() == [0, 90, 181]
    assert split.validation.tolist() == list(range(80, 100))


@pytest.mark.parametrize(
    "times",
    [
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"month": pd.period_range("1990-01", periods=100, freq="M").strftime("%Y%m")},
        {"timestamp": 1_600_000_000 + 3600 * np.arange(100)},
    ],
)
def test_rows_in_the_order_of_a_numeric_time_are_drawn_with_a_warning(times):
    frame = dated(DAYS)[["x", "y"]].assign(**times)
    dataset, _ = divide(frame, target="y")
    assert dataset.validation_rows is None and "set split_by_time" in dataset.doubts[0]
    assert divide(frame, target="y", split="random")[0].doubts == ()
    assert divide(frame.sample(frac=1, random_state=0), target="y")[0].doubts == ()


@pytest.mark.parametrize("classes", ["aaaab", "aabba", "abcdefghij"])
def test_classes_collected_one_after_another_are_drawn_with_a_warning(classes):
    frame = dated(DAYS).assign(y=np.repeat(list(classes), 100 // len(classes)))
    dataset, split = divide(frame, target="y")
    assert set(frame["y"][split.validation]) == set(classes)
    assert "the validation rows are drawn" in dataset.doubts[0]
    assert divide(frame, target="y", split="time")[1].validation.tolist() == [*range(80, 100)]


def test_the_time_is_a_feature_where_there_is_no_other():
    dataset, _ = divide(dated(DAYS)[["day", "y"]], target="y", split_by_time="day")
    assert dataset.feature_names[0] == "day"


def steps(width=12, stride=1, length=600):
    """For each window, the steps that it covers and then the step that it predicts."""
    return sliding_window_view(np.arange(length), width + 1)[::stride]


STEPS = {
    "in order": steps(),
    "falling": steps()[::-1],
    "a stride of 5": steps(stride=5),
    "one shared step": steps(stride=11, length=2000),
    "shuffled": RANDOM.permutation(steps()),
    "shuffled, a stride of 6": RANDOM.permutation(steps(stride=6)),
    "some left out": steps()[RANDOM.random(588) < 0.9],
    "drawn with repeats": RANDOM.choice(steps(width=40), 500),
}
LAYOUTS = {
    "one feature": lambda at: WALK[at, :1],
    "three features": lambda at: WALK[at].astype(np.float32),
    "features first": lambda at: WALK[at].swapaxes(1, 2),
    "no axis of features": lambda at: WALK[at, 0],
    "flattened": lambda at: WALK[at].reshape(len(at), -1),
    "beside another input": lambda at: (RANDOM.normal(size=(len(at), 2)), WALK[at]),
}


def assert_split_by_time(at, split):
    assert at[split.train].max() < at[split.validation].min()
    assert len(split.validation) == pytest.approx(0.2 * len(at), abs=1)
    assert len(split.train) > 0.7 * len(at)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", STEPS)
def test_the_latest_windows_validate_and_share_no_value_with_training(order, layout):
    at = STEPS[order]
    assert_split_by_time(at, divide((LAYOUTS[layout](at[:, :-1]), WALK[at[:, -1], 0]))[1])


def test_no_more_windows_are_left_unused_than_overlap():
    at = steps(length=512)
    _, split = divide((WALK[at[:, :-1]], WALK[at[:, -1], 0]))
    assert (split.train.tolist(), split.validation.tolist()) == ([*range(388)], [*range(400, 500)])


def test_targets_of_many_steps_share_no_value_either():
    at = steps(width=30)
    assert_split_by_time(at, divide((WALK[at[:, :6]], WALK[at[:, 6:], 0]))[1])


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("symbols", [2, 30])
def test_windows_of_a_few_symbols_are_found(symbols, shuffled):
    text, at = RANDOM.integers(symbols, size=600), steps(width=40, stride=3)
    at = RANDOM.permutation(at) if shuffled else at
    _, split = divide((text[at[:, :-1]], text[at[:, -1]] % 2))
    assert at[split.train, :-1].max() < at[split.validation].min()


@pytest.mark.parametrize("axis", [0, 1], ids=["stacked", "interleaved"])
def test_each_of_several_series_gives_its_latest_windows(axis):
    at = np.stack([steps(length=212) + start for start in (0, 500, 1000)], axis).reshape(-1, 13)
    _, split = divide((WALK[at[:, :-1]], WALK[at[:, -1], 0]))
    assert (at[split.train] % 500).max() < (at[split.validation] % 500).min()
    assert np.bincount(at[split.validation, 0] // 500).tolist() == [40, 40, 40]


def test_short_series_stay_whole():
    at = np.vstack([steps(length=18) + start for start in range(0, 2000, 50)])
    _, split = divide((WALK[at[:, :-1]], at[:, 0] // 50 % 2))
    assert not set(at[split.train].flat) & set(at[split.validation].flat)
    assert (len(split.train), len(split.validation)) == (192, 48)


@pytest.mark.parametrize("falling", [False, True])
@pytest.mark.parametrize("has_dates", [False, True])
def test_lag_columns_among_others_are_windows(has_dates, falling):
    at = steps(width=3, length=103)[:: -1 if falling else 1]
    lags = {f"lag{back}": WALK[at[:, 3 - back], 0] for back in (1, 2, 3)}
    frame = pd.DataFrame({"heat": RANDOM.normal(size=100), **lags, "y": WALK[at[:, 3], 0]})
    frame = frame.assign(day=DAYS[at[:, 0]]) if has_dates else frame
    assert_split_by_time(at, divide(frame, target="y")[1])


def padded(vocabulary, before):
    tokens = np.minimum(RANDOM.zipf(1.3, (1500, 20)), vocabulary)
    tokens[np.arange(20) >= RANDOM.integers(1, 21, (1500, 1))] = 0
    return tokens[:, ::-1] if before else tokens


GRID = np.indices((6, 6, 6)).reshape(3, -1).T
NO_WINDOWS = {
    "images": load_digits().images.astype(np.uint8),
    "images with borders": np.pad(load_digits().images, [(0, 0), (5, 5), (5, 5)]),
    "flat images": load_digits().data,
    "constant rows": np.arange(300.0).repeat(10).reshape(300, 10),
    "sparse rows": (RANDOM.random((500, 400)) < 0.01) * 1.0,
    "one flag a row": np.eye(50)[RANDOM.integers(50, size=400)],
    "flags that take turns": np.eye(12)[np.arange(400) % 12],
    "tokens padded after": padded(50, before=False),
    "tokens padded before": padded(50, before=True),
    "rare tokens": padded(20_000, before=False),
    "ratings": RANDOM.integers(1, 6, (800, 5)),
    "bits": RANDOM.integers(2, size=(300, 9)),
    "a grid": GRID,
    "a shuffled grid": RANDOM.permutation(GRID),
    "rankings": np.column_stack([RANDOM.permutation(200) for _ in range(4)]),
    "sorted, plus constants": np.c_[np.arange(300)[:, None] // 3 + [0, 1, 2], WALK[:300, 0]],
    "sorted by class": np.column_stack([np.arange(300) // 30, WALK[:300, 0], np.arange(300) // 30]),
    "windows that only touch": WALK.reshape(100, 20, 3),
}


@pytest.mark.parametrize("name", NO_WINDOWS)
def test_other_rows_are_not_taken_for_windows(name):
    x = NO_WINDOWS[name]
    dataset, _ = divide((x, np.arange(len(x)) * 2 // len(x)))
    assert dataset.validation_rows is None and dataset.groups is None


WINDOWS = WALK[steps()[:, :-1]], WALK[steps()[:, -1], 0]


@pytest.mark.parametrize(("data", "keys"), [(WINDOWS, {}), (dated(DAYS), {"target": "y"})])
def test_a_random_split_that_is_asked_for_is_drawn_as_for_any_rows_with_a_warning(data, keys):
    dataset, split = divide(data, seed=4, split="random", **keys)
    noise = RANDOM.normal(size=(len(dataset), 2))
    assert split.validation.tolist() == divide((noise, noise[:, 0]), 4)[1].validation.tolist()
    assert 'split = "random" validates on rows that lie between' in dataset.doubts[0]


def test_no_split_by_time_is_chosen_for_weights_that_may_have_seen_the_latest_rows(run):
    models = {"m": {"file": "trained.keras", "keep_weights": True}}
    with pytest.raises(InputError, match=r"keep_weights: .* Give validation data of its own"):
        run(tables({"data": WINDOWS}, models=models))


def test_a_saved_task_keeps_whether_its_split_was_named():
    saved = Task(data="a.csv").model_dump_json(exclude_none=True)
    assert Task.model_validate_json(saved).split is None
    released = '{"data": "a.csv", "split": "random", "split_by_time": "day"}'
    assert Task.model_validate_json(released).split_by_time == "day"


def test_given_validation_windows_that_lie_among_the_training_ones_are_a_warning():
    def doubts(order):
        (x, x_val), (y, y_val) = (np.split(each[order], [450]) for each in WINDOWS)
        return divide({"x": x, "y": y, "x_val": x_val, "y_val": y_val})[0].doubts

    assert doubts(RANDOM.permutation(588))[0].startswith("138 of the 138 validation rows are win")
    assert doubts(np.arange(588)) == ()


def test_a_split_by_time_that_cannot_be_made_is_refused():
    at = steps(width=60, length=90)
    with pytest.raises(InputError, match="too few for training and validation rows that share no"):
        divide((WALK[at[:, :-1]], WALK[at[:, -1], 0]))
    with pytest.raises(InputError, match='split = "time" needs rows in date order'):
        divide((WALK[:, :2], WALK[:, 2]), split="time")
