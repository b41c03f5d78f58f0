import json

import numpy as np
import pandas as pd
import pytest

from harness.data.readers.loading import load_dataset, read_new_rows
from harness.errors import InputError
from harness.suite.task import Task

TABLE = """id,size,town,day,sold
a1,1.5,Oslo,13/01/1970,yes
a2,2.5,New York,02/01/1970,no
a3,9.25,Oslo,01/02/1970,no
a4,,New York,20/01/1970,yes
"""


@pytest.fixture
def trained(tmp_path):
    """Read a table as for training; return its inputs, and a reader of new rows."""

    def trained(content=TABLE, target="sold"):
        (tmp_path / "old.csv").write_text(content)
        dataset = load_dataset(Task(data="old.csv", target=target), tmp_path, True)
        encoding = json.loads(json.dumps(dataset.encoding))

        def read(new):
            if isinstance(new, str):
                (tmp_path / "new.csv").write_text(new)
                new = tmp_path / "new.csv"
            (inputs,), names = read_new_rows(new, encoding)
            return inputs, names

        return dataset.inputs[0], read

    return trained


def test_the_training_file_gives_its_own_inputs_and_ids(trained):
    inputs, read = trained()
    np.testing.assert_array_equal(read(TABLE)[0], inputs)
    assert read(TABLE)[1] == ["a1", "a2", "a3", "a4"]


@pytest.mark.parametrize(
    "new",
    [
        "size,town,day\n9.25,Oslo,01/02/1970\n",
        "Day;note;TOWN;sold;size\n1970-02-01;call back;oslo;;9,25\n",
        "a3,9.25,Oslo,01/02/1970\na3,9.25,Oslo,01/02/1970\n",
        pd.DataFrame({"day": pd.to_datetime(["1970-02-01"]), "town": ["Oslo"], "size": [9.25]}),
    ],
)
def test_one_row_in_any_order_gives_the_same_features(trained, new):
    inputs, read = trained()
    np.testing.assert_array_equal(read(new)[0][0], inputs[2])


def test_unseen_categories_are_zeros_and_no_row_is_lost(trained):
    inputs = trained()[1]("size,town,day\n?,Lima,\nNA,NA,NA\n1,New York,\n")[0]
    np.testing.assert_array_equal(inputs[:, :3], [[np.nan, 0, 0], [np.nan, 0, 0], [1, 1, 0]])
    assert np.isnan(inputs[:, 3:]).all()


@pytest.mark.parametrize("new", ["7.5,3\n", "0,7.5,3\n"])
def test_with_no_header_the_target_may_be_absent(trained, new):
    _, read = trained("1,2.5,8\n0,1.5,6\n1,0.5,9\n", target=0)
    assert read(new)[0].tolist() == [[7.5, 3]]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("size,day\n1,1970-01-01\n", 'lacks the column "town"'),
        ("size,town,day\nbig,Oslo,1970-01-01\n", 'line 2, column "size": "big" is not a number'),
        (np.zeros((2, 8)), "Give a table"),
    ],
)
def test_a_fault_is_named(trained, new, message):
    with pytest.raises(InputError, match=message):
        trained()[1](new)


def test_arrays_must_have_the_trained_shape(tmp_path):
    x = np.arange(24.0).reshape(4, 3, 2)
    encoding = load_dataset(Task(data=(x, [0, 1, 0, 1])), tmp_path, True).encoding
    np.save(tmp_path / "a.npy", x[0])
    np.savez(tmp_path / "b.npz", y=[1], x=x[:1])
    for source in (tmp_path / "a.npy", tmp_path / "b.npz", x[:1]):
        np.testing.assert_array_equal(read_new_rows(source, encoding)[0][0], x[:1])
    with pytest.raises(InputError, match=r"shape \(2, 2\), and a training row has \(3, 2\)"):
        read_new_rows(x[:, :2], encoding)


def test_a_built_in_table_takes_new_rows_too(tmp_path):
    encoding = load_dataset(Task(data="price"), tmp_path, True).encoding
    (tmp_path / "new.csv").write_text("size\n2.5\n4\n")
    assert read_new_rows(tmp_path / "new.csv", encoding)[0][0].tolist() == [[2.5], [4]]


@pytest.mark.parametrize("day", ["01-02-1970", "1.2.70", "01/02/1970 00:00"])
def test_dates_with_two_readings_follow_the_training_order(trained, day):
    inputs, read = trained()
    np.testing.assert_array_equal(read(f"size,town,day\n9.25,Oslo,{day}\n")[0][0], inputs[2])


def test_dates_that_training_does_not_settle_get_a_remedy_that_needs_no_key(trained):
    _, read = trained("day,sold\n1970-01-13,yes\n1970-02-01,no\n")
    with pytest.raises(InputError, match=r"readings\. Write the dates as in the training data"):
        read("day,sold\n01/02/1970,no\n")


@pytest.mark.filterwarnings("error")
def test_a_column_of_mostly_unseen_categories_is_a_warning(tmp_path):
    text = "town,sold\nZürich,yes\nKöln,no\nBern,no\n,no\nKöln,yes\n"
    for name in ("cp1252", "utf-8"):
        (tmp_path / f"{name}.csv").write_text(text, encoding=name)
    task = Task(data="cp1252.csv", target="sold", encoding="cp1252")
    encoding = load_dataset(task, tmp_path, True).encoding
    read_new_rows(tmp_path / "cp1252.csv", encoding)
    with pytest.warns(UserWarning, match=r'3 of the 4 values of "town" .*KÃ¶ln.* saved as cp1252'):
        read_new_rows(tmp_path / "utf-8.csv", encoding)
