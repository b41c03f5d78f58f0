"""A dated table becomes windows that neither mix series nor show a model what it is scored on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.data.findings.repeating import repeated_answer
from harness.data.readers.loading import load_dataset, read_new_rows
from harness.data.splitting import make_split
from harness.errors import InputError
from harness.suite.task import Task

DAYS = pd.date_range("2024-01-01", periods=30).strftime("%Y-%m-%d")
SALES = pd.DataFrame({"day": DAYS, "units": np.arange(30) ** 2})
SHOPS = pd.concat([SALES.assign(shop="north"), SALES.assign(shop="south", units=-SALES["units"])])


def read(frame=SALES, **keys):
    task = Task(**{"data": frame, "target": "units", "window": 3, "horizon": 2} | keys)
    dataset = load_dataset(task, Path(), True)
    return dataset, make_split(task, dataset, 0)


def test_shuffled_rows_give_windows_in_order_of_time_with_the_values_that_follow():
    dataset, _ = read(SALES.sample(frac=1, random_state=0))
    assert dataset.input_shapes == (3, 1)
    assert dataset.inputs[0][1].tolist() == [[1], [4], [9]]
    assert dataset.only_target.values[1].tolist() == [16, 25]


def test_the_latest_windows_validate_and_share_no_target_with_training():
    dataset, split = read()
    days = np.sqrt(dataset.only_target.values)
    assert days[split.validation, 0].tolist() == [24, 25, 26, 27, 28]
    assert days[split.train].max() == 23
    assert split.input_scalings[0].offset == pytest.approx([np.mean(np.arange(22) ** 2)])


def test_repeating_the_last_value_is_scored_over_the_whole_horizon():
    dataset, split = read()
    errors = [(day + ahead) ** 2 - day**2 for day in range(23, 28) for ahead in (1, 2)]
    scores = repeated_answer(dataset, "units", split.validation).scores
    assert scores["val_mae"] == pytest.approx(np.mean(errors))


def test_repeating_the_last_class_is_scored_whichever_class_is_positive():
    frame = SALES.assign(units=["dry", "dry", "dry", "wet", "wet"] * 6)
    dataset, split = read(frame, horizon=1, positive="dry")
    assert repeated_answer(dataset, "units", split.validation).scores == {"val_accuracy": 0.6}


@pytest.mark.parametrize("keys", [{}, {"split_by_time": "day", "split_by_group": "shop"}])
def test_interleaved_series_never_share_a_window(keys):
    dataset, split = read(SHOPS.sort_values("day"), **keys)
    steps = np.hstack([dataset.inputs[0][:][..., 0], dataset.only_target.values])
    assert (np.diff(np.sqrt(np.abs(steps))) == 1).all()
    assert ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all()
    assert len(split.validation) == 10


def test_test_windows_reach_back_into_the_rows_before_them():
    dataset, split = read(SALES[:24], test_data=SALES[24:])
    assert dataset.inputs[0][split.test[0]].ravel().tolist() == [21**2, 22**2, 23**2]
    assert dataset.only_target.values[split.validation].max() == 23**2


@pytest.mark.parametrize(
    ("frame", "keys", "message"),
    [
        (SALES.iloc[[*range(30), 7]], {}, 'row 7 .* and row 30 .* have the same "day"'),
        (SALES[8:], {"test_data": SALES[:8]}, "row 7 of test data is earlier than row 0"),
        (SALES, {"window": 28}, "its 30 rows are too few"),
        (SALES.assign(paid=DAYS), {}, "several columns of dates.*Set split_by_time"),
    ],
)
def test_rows_with_no_sure_order_are_refused(frame, keys, message):
    with pytest.raises(InputError, match=message):
        read(frame, **keys)


@pytest.mark.parametrize(("step", "words"), [("D", "1 day"), ("B", "1 weekday"), ("MS", "1 month")])
def test_a_missing_row_is_named_and_a_weekend_or_a_long_month_is_not(step, words):
    frame = SALES.assign(day=pd.date_range("2024-01-01", periods=30, freq=step))
    assert "usual step" not in " ".join(read(frame)[0].notes)
    said = f"is {words}, and 1 of 28 steps are longer (the first ends in row 9 "
    assert said in read(frame.drop(9))[0].notes[-1]


def test_new_rows_give_the_last_window_of_each_series():
    encoding = read(SHOPS)[0].encoding
    future = pd.DataFrame({"day": ["2024-01-31"], "shop": "north"})
    [windows], names = read_new_rows(pd.concat([SHOPS[::-1], future]), encoding)
    assert names == ["south", "north"]
    assert windows[..., 0].tolist() == [[-729, -784, -841], [729, 784, 841]]
    with pytest.raises(InputError, match=r"row 31 .* has 2 rows with a target.*the last 3"):
        read_new_rows(SHOPS[:32], encoding)


def test_years_order_a_table_that_has_no_dates():
    frame = pd.DataFrame({"year": range(1990, 2020), "units": SALES["units"]})
    assert read(frame[::-1])[0].inputs[0][1].tolist() == [[1], [4], [9]]
