"""JSON Lines gives the numbers of the same table in CSV."""

import json

import numpy as np
import pytest

from harness.data.readers.loading import load_dataset, read_new_rows
from harness.errors import InputError
from harness.suite.task import Task

CSV = "body.mass,body.legs,tame,pet\n1.234,4,True,cat\n9.5,,False,dog\n,,True,dog\n2,2,,cat\n"
LINES = [
    '{"body": {"mass": 1.234, "legs": 4}, "tame": true, "pet": "cat"}',
    '{"pet": " dog", "tame": false, "body": {"mass": 9.5, "legs": null}}',
    "",
    '{"body": null, "tame": true, "pet": "dog"}',
    '{"body": {"mass": 2, "legs": "2"}, "tame": NaN, "pet": "cat"}',
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="pets.jsonl", **keys):
        (tmp_path / name).write_bytes(content.encode())
        return load_dataset(Task(data=name, target="pet", **keys), tmp_path, True)

    return read


@pytest.mark.parametrize("name", ["pets.jsonl", "pets.NDJSON"])
def test_nested_objects_nulls_and_booleans_give_the_numbers_of_the_csv(read, name):
    dataset, expected = read("\ufeff" + "\r\n".join(LINES), name), read(CSV, "pets.csv")
    assert dataset.feature_names == ("body.mass", "body.legs", "tame=False", "tame=True")
    np.testing.assert_array_equal(dataset.inputs[0], expected.inputs[0])
    assert dataset.only_target.values.tolist() == [0, 1, 1, 0]


def test_a_vector_gives_a_column_a_place_and_its_point_is_always_decimal(read):
    rows = [{"v": [i + 0.125, 2 * i], "pet": "ab"[i % 2]} for i in (1, 2, 9)]
    dataset = read("\n".join(map(json.dumps, rows)), decimal=",")
    assert dataset.inputs[0].tolist() == [[1.125, 2], [2.125, 4], [9.125, 18]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"pet": "cat",', "line 6 is not JSON: .* at character 15"),
        ("[1, 2]", "line 6 is not an object"),
        ('{"a.b": 1, "a": {"b": 2}}', 'line 6: two keys give the column "a.b"'),
        ('{"body": {"legs": "many"}, "pet": "cat"}', 'line 6, column "body.legs": "many"'),
    ],
)
def test_a_bad_line_is_named_by_its_number(read, line, message):
    with pytest.raises(InputError, match=message):
        read("\n".join([*LINES, line]))


def test_a_key_that_no_new_row_has_is_a_gap_with_a_warning(read, tmp_path):
    encoding = read("\n".join(LINES)).encoding
    (tmp_path / "new.jsonl").write_text('{"tame": true, "body": {"legs": 3}, "x": "\\ud83d"}')
    with pytest.warns(UserWarning, match='No row has "body.mass"'):
        [inputs], _ = read_new_rows(tmp_path / "new.jsonl", encoding)
    np.testing.assert_array_equal(inputs, [[np.nan, 3, 0, 1]])
