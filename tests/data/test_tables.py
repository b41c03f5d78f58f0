"""A table gives the same numbers however it was saved, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.data.readers.loading import load_dataset, read_new_rows
from harness.errors import InputError
from harness.suite.task import Task

HEADER = ["mass", "legs", "coat", "pet"]
ROWS = [
    [f"{1.25 + 1.5 * i * i % 37:.2f}", str(2 + i % 5), ["fur", "bare", "wool"][i % 3], pet]
    for i, pet in enumerate(["cat", "dog", "dog", "cat"] * 6)
]
INPUTS = [[float(m), int(legs), c == "bare", c == "fur", c == "wool"] for m, legs, c, _ in ROWS]
TARGET = [int(row[3] == "dog") for row in ROWS]


def text(rows=ROWS, header=HEADER, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in ([header] if header else []) + rows)


def changed(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return text(rows)


def with_column(name, cells):
    return text([[str(c), *row] for c, row in zip(cells, ROWS, strict=True)], [name, *HEADER])


@pytest.fixture
def read(tmp_path):
    def read(content, **keys):
        (tmp_path / "pets.csv").write_bytes(content.encode())
        return load_dataset(Task(**{"data": "pets.csv", "target": "pet"} | keys), tmp_path, True)

    return read


def assert_clean(dataset):
    np.testing.assert_array_equal(dataset.inputs[0], np.array(INPUTS, np.float32))
    assert dataset.only_target.values.tolist() == TARGET
    assert dataset.only_target.classes == ("cat", "dog")


FORMS = {
    "clean": text(),
    "semicolons and decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text([[f'"{r[0].replace(".", ",")}"', *r[1:]] for r in ROWS]),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "runs of spaces": text(separator="   ", end=" \n "),
    "spaces and decimal commas": text(separator=" ").replace(".", ","),
    "a space after each comma": text(separator=", "),
    "padded quotes": '"' + text(separator='" , "', end='"\n"')[:-1],
    "Windows": "\ufeff" + text(end="\r\n"),
    "old Mac": text(end="\r"),
    "a title": "Our pets, 2024\n\n" + text(),
    "a padded title": "Our pets,,,\nRows,24,,\n,,,\n" + text(),
    "two rows of names": "body,body,looks,answer\n" + text(),
    "comments": "# Counted by Ann, Bo, Cy, Di\n# in May\n" + text(),
    "a line for Excel": "sep=;\n" + text(separator=";"),
    "a header as a comment": "# " + text(),
    "empty rows": text(ROWS[:5]) + "\n  \n,,,\n" + text(ROWS[5:], None) + ",,,\n\n",
    "two files joined": text(ROWS[:5]) + text(ROWS[5:]),
    "trailing separators": text(end=",\n"),
    "trailing separators below the header": text([]) + text(header=None, end=",\n"),
    "a remark below": text() + "\nCounted in May\n",
    "totals and a padded remark below": text() + "Total,400,90,x\nCounted in May,,,\n",
    "a total with more words": text() + "Total (all),400,90,x\n",
    "a total further along its row": text() + "400,90,Total,\n",
    "a total of something": text() + "1,94,Total legs,x\n",
    "comments among the rows": text(ROWS[:5]) + "# May, June\n#checked\n" + text(ROWS[5:], None),
    "an unnamed index": with_column("", range(24)),
    "row names as R writes them": text([[str(i), *row] for i, row in enumerate(ROWS)]),
    "an id": with_column("PetID", [i * 37 % 101 for i in range(24)]),
    "a counter": with_column("animal", range(101, 125)),
    "a constant": with_column("planet", ["Earth"] * 24),
    "names": with_column("name", [f"Rex {chr(97 + i)}" for i in range(24)]),
    "a header in capitals": text(header=[name.upper() for name in HEADER]),
    "a category in another case": changed(0, 2, " Fur"),
    "a label in another case": changed(0, 3, "CAT"),
    "currency": text([["$" + row[0], *row[1:]] for row in ROWS]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["by name", "by position"])
def test_every_form_gives_the_clean_numbers(read, form, target):
    header = next(line for line in FORMS[form].splitlines() if "coat" in line.lower())
    position = 4 if ",mass" in header or "row names" in form else 3
    assert_clean(read(FORMS[form], target="pet" if target == "by name" else position))


@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
@pytest.mark.parametrize("title", ["", "Pets\n"])
def test_a_file_with_no_header_keeps_its_first_row(read, separator, title):
    content = text(header=None, separator=separator)
    assert_clean(read(title + content.replace(".", "," if separator == ";" else "."), target=3))


def test_workbooks_parquet_and_frames_give_the_clean_numbers(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype(
        {"mass": float, "legs": "Int64", "coat": "category"}
    )
    frame.to_parquet(tmp_path / "pets.parquet")
    with pd.ExcelWriter(tmp_path / "pets.xlsx") as book:
        pd.DataFrame({"About": ["Counted", "in May"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Pets", startrow=2, startcol=1, index=False)
    for data in ("pets.parquet", "pets.xlsx", frame, frame.set_index(frame.index[::-1])):
        assert_clean(load_dataset(Task(data=data, target="pet"), tmp_path, True))
    assert_clean(load_dataset(Task(data=(frame[HEADER[:3]], frame["pet"])), tmp_path, True))
    with pytest.raises(InputError, match=r'several sheets \("About", "Pets"\). Set sheet'):
        load_dataset(Task(data="pets.xlsx", target=3), tmp_path, True)


def test_a_true_number_in_a_workbook_has_no_thousands_mark(tmp_path):
    columns = {"a": [1.234, 5.678, 2.345], "b": ["1,5", "2,5", "0,5"], "y": ["u", "v", "u"]}
    pd.DataFrame(columns).to_excel(tmp_path / "t.xlsx", index=False)
    dataset = load_dataset(Task(data="t.xlsx", target="y"), tmp_path, True)
    assert dataset.inputs[0][0] == pytest.approx([1.234, 1.5])


@pytest.mark.parametrize("gap", ["", "?", "NA", "n/a", "NaN", "-", "-999"])
def test_a_gap_stays_a_gap_in_a_column_of_numbers(read, gap):
    inputs = read(changed(3, 0, gap), missing=[-999]).inputs[0]
    assert inputs.shape == (24, 5)
    assert np.argwhere(np.isnan(inputs)).tolist() == [[3, 0]]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (changed(3, 0, "heavy"), {}, 'line 5, column "mass": "heavy" is not a number'),
        (changed(3, 1, "\uff14"), {}, 'line 5, column "legs"'),
        (changed(3, 0, "-3.4e38"), {}, '"-3.4e38" is too large'),
        (changed(3, 0, "inf"), {}, '"inf" is not a number'),
        (changed(3, 0, '"1,5"'), {}, '"1,5" is not a number'),
        (with_column("h", [f"{i * 3} cm" for i in range(24)]), {}, '"0 cm" is not a number'),
        (with_column("h", [*["unknown"] * 16, *range(0, 80, 10)]), {}, '"unknown" is not a num'),
        (changed(3, 2, "fur,long"), {}, "line 5 has 5 cells, and the others have 4"),
        (text(ROWS[:3]) + "1.5,4\n" + text(ROWS, None), {}, "line 5 has 2 cells"),
        (text(ROWS[:3]) + "More pets\n" + text(ROWS, None), {}, "line 5 has 1 cells"),
        (changed(3, 2, '"fur'), {}, "line 5: .* stray quotation mark"),
        (text(header=["mass", "mass", "coat", "pet"]), {}, 'two columns are named "mass"'),
        (text(), {"target": "pets"}, 'no column "pets". Did you mean "pet"'),
        (text(), {"target": 4}, "Positions run from 0 to 3"),
        (text(), {"target": None}, 'name the column to predict.*"coat"'),
        (text(header=None), {}, "no header, so give a position"),
        (text(header=["mass", "2024", "coat", "pet"]), {"target": 3}, "Set header = true"),
        (text(), {"drop": "pet"}, 'drop: "pet" is named in target too'),
        (text(), {"drop": [0, 1, 2]}, "no column to learn from"),
        (text(), {"kind": "regression"}, '"cat" is not a number'),
        (text(), {"target": "coat", "kind": "binary"}, "has 3 classes"),
        (text(), {"target": "legs"}, 'from 2 to 6.* Set kind = "multiclass"'),
        (text(), {"image_size": 8}, "image_size is for a folder of images"),
        (text(ROWS[:12] + [[*r[:3], r[3].upper()] for r in ROWS]), {}, "Set match_case"),
        (text([]), {}, "has no rows of data"),
        ("", {}, "is empty"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named(read, content, keys, message):
    with pytest.raises(InputError, match=f"^pets.csv: .*{message}"):
        read(content, **keys)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.csv", "not UTF-8"), ("a.xlsx", "as xlsx"), ("a.parquet", "as Parquet"), ("a.xls", "Save")],
)
def test_a_file_of_another_format_is_refused(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"caf\xe9,y\n1,2\n")
    with pytest.raises(InputError, match=message):
        load_dataset(Task(data=name, target="y"), tmp_path, True)


def test_thousands_follow_the_other_columns_or_are_asked_about(read):
    prices = [f"{i * i + 1}.250" for i in range(24)]
    rows = [[price, *row] for price, row in zip(prices, ROWS, strict=True)]
    header = ["price", *HEADER]
    commas = [[row[0], row[1].replace(".", ","), *row[2:]] for row in rows]
    assert read(text(commas, header, ";")).inputs[0][1, 0] == 2250
    assert read(text(rows, header, ";")).inputs[0][1, 0] == 2.25
    alone = text([[row[0], row[4]] for row in rows], ["price", "pet"], ";")
    with pytest.raises(InputError, match=r'"1\.250" may have decimals or thousands'):
        read(alone)
    assert read(alone, decimal=",").inputs[0][1, 0] == 2250


DAYS = pd.date_range("2023-01-02", periods=24, freq="17D")


@pytest.mark.parametrize(
    "cells",
    [
        *(DAYS.strftime(form) for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y")),
        DAYS.strftime("%Y%m%d"),
        DAYS.strftime("%Y-%m-%dT02:00:00+02:00"),
        range(44928, 44928 + 24 * 17, 17),
    ],
)
def test_dates_give_the_same_features_in_any_spelling(read, cells):
    inputs = read(with_column("birth_date", cells)).inputs[0]
    assert inputs.shape == (24, 10)
    assert inputs[:, 0].tolist() == list(range(19359, 19359 + 24 * 17, 17))
    np.testing.assert_allclose(inputs[0, 3:5], inputs[7, 3:5], atol=1e-5)  # 17 weeks apart.


def test_dates_with_two_readings_are_asked_about(read):
    content = with_column("born", [f"0{1 + i % 9}/0{1 + i % 2}/1970" for i in range(24)])
    with pytest.raises(InputError, match=r'line 4, .*"03/01/1970" has two readings'):
        read(content)
    assert read(content, date_format="%d/%m/%Y").inputs[0][2, 0] == 2
    assert read(content, date_format="%m/%d/%Y").inputs[0][2, 0] == 59


def test_a_stray_word_among_dates_is_named(read):
    with pytest.raises(InputError, match='line 25, column "born": "soon" is not a date'):
        read(with_column("born", [*DAYS.strftime("%Y-%m-%d")[:-1], "soon"]))


def test_the_suite_overrides_each_guess(read):
    content = with_column("day", range(24))
    dataset = read(content, numbers="day", categories="legs", drop=["Mass", 3])
    assert dataset.feature_names == ("day", *(f"legs={n}" for n in range(2, 7)))


def test_each_decision_is_noted(read):
    content = "Pets\n" + with_column("id", range(24)).replace("cat", "", 1).replace(",2.75", ",?")
    notes = " ".join(read(content).notes)
    for said in ("up to line 1", "1 of 24 rows", '"id": it is an id', '"coat"', 'Gaps in "mass"'):
        assert said in notes


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["3", "1", "2"], ("1", "2", "3")),
        (["01", "02"], ("01", "02")),
        (["yes", "yes", "yes", "no"], ("no", "yes")),
        (["ok", "ok", "ok", "fraud"], ("ok", "fraud")),
        (["None", "Mild", "Severe"], ("Mild", "None", "Severe")),
        ([str(100_000 + 999 * i) for i in range(24)], ()),
    ],
)
def test_labels_stay_as_the_user_wrote_them(read, cells, classes):
    column = (cells * 24)[:24]
    dataset = read(with_column("y", column), target="y")
    assert dataset.only_target.classes == classes
    assert [classes[v] if classes else f"{v:.0f}" for v in dataset.only_target.values] == column


def test_the_suite_names_the_positive_class(read):
    assert read(text(), positive="Cat").only_target.values.tolist() == [1 - code for code in TARGET]
    with pytest.raises(InputError, match='positive: no class "dgo"'):
        read(text(), positive="dgo")


def test_names_that_are_numbers_or_also_cells_are_still_the_header(read):
    assert_clean(read(with_column("", range(24)).replace("pet", "cat"), target="cat"))
    numbered = text([[*row[:2], str(i * i)] for i, row in enumerate(ROWS)], ["400", "410", "420"])
    assert read(numbered, target="420").feature_names == ("400", "410")


def test_a_line_may_be_longer_than_a_cell(read):
    long = [["a" * 70_000, "b" * 70_000, *row] for row in ROWS]
    assert_clean(read(text(long, ["a", "b", *HEADER])))


def test_close_values_far_from_zero_stay_apart(read):
    inputs = read(with_column("stamp", [1_700_000_000 + 3 * i for i in range(24)])).inputs[0]
    assert set(np.diff(inputs[:, 0])) == {3}


def test_further_files_are_matched_by_name_and_add_no_features(read, tmp_path):
    rows = [["dog", "scales", "4", "7,5"], ["cat", "fur", "2", "0,5"]]
    (tmp_path / "new.csv").write_text(text(rows, HEADER[::-1], ";").replace(",", "."))
    dataset = read(text(), validation_data="new.csv")
    assert dataset.inputs[0][dataset.validation_rows].tolist() == [
        [7.5, 4, 0, 0, 0],
        [0.5, 2, 0, 1, 0],
    ]
    assert dataset.only_target.values[dataset.validation_rows].tolist() == [1, 0]
    (tmp_path / "new.csv").write_text(changed(1, 0, "heavy"))
    with pytest.raises(InputError, match=r'^new\.csv: line 3, column "mass"'):
        read(text(), test_data="new.csv")
    (tmp_path / "new.csv").write_text(text([row[1:] for row in ROWS], HEADER[1:]))
    with pytest.raises(InputError, match=r'^new\.csv: lacks the column "mass"'):
        read(text(), test_data="new.csv")


def test_a_further_file_may_have_its_own_decimal_mark(read, tmp_path):
    (tmp_path / "new.csv").write_text(FORMS["semicolons and decimal commas"])
    dataset = read(text(), test_data="new.csv")
    np.testing.assert_array_equal(dataset.inputs[0][dataset.test_rows], np.float32(INPUTS))


@settings(max_examples=25)
@given(
    numbers=st.lists(st.floats(-1e6, 1e6, width=32), min_size=4, max_size=9, unique=True),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", "."), ("|", ".")]),
)
def test_numbers_survive_being_saved(tmp_path_factory, numbers, style):
    frame = pd.DataFrame({"x": [*numbers, 0.5], "y": ["a", "b", *["a"] * (len(numbers) - 1)]})
    path = tmp_path_factory.mktemp("saved") / "t.txt"
    frame.to_csv(path, sep=style[0], decimal=style[1], index=False)
    dataset = load_dataset(Task(data=path, target="y"), path.parent, True)
    assert dataset.inputs[0][:, 0].tolist() == frame["x"].tolist()


@pytest.mark.parametrize("first", [[i * i / 7 for i in range(24)], range(5, 77, 3), DAYS.date])
def test_a_header_that_lacks_its_last_name_shifts_no_column(read, first):
    content = text([[str(cell), *row] for cell, row in zip(first, ROWS, strict=True)])
    with pytest.raises(InputError, match="the header has 4 names, and the rows have 5 cells"):
        read(content)


def test_words_that_name_the_rows_are_noted(read):
    dataset = read(text([[f"Rex {chr(97 + i)}", *row] for i, row in enumerate(ROWS)]))
    assert_clean(dataset)
    assert "first column is read as row names" in dataset.notes[0]


def test_a_short_row_that_starts_with_a_colour_is_no_comment(read):
    content = with_column("colour", ["#FF0000", "#00FF00"] * 12)
    assert len(read(content.replace("cat\n", "cat,\n", 3))) == 24
    with pytest.raises(InputError, match="line 2 has 4 cells, and the others have 5"):
        read(content.replace(",cat\n", "\n", 1))
    assert "rows: 2, the first in line 7" in read(FORMS["comments among the rows"]).notes[0]


@pytest.mark.parametrize("word", ["Total Recall", "Average"])
def test_a_last_row_that_only_sounds_like_a_total_is_kept(read, word):
    assert len(read(changed(23, 2, word))) == 24


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_refused_with_or_without_its_mark(tmp_path, encoding):
    (tmp_path / "pets.txt").write_text(text(separator="\t"), encoding=encoding)
    with pytest.raises(InputError, match="is not UTF-8 text"):
        load_dataset(Task(data="pets.txt", target="pet"), tmp_path, True)


@pytest.mark.parametrize("code", ["-999.0", "-999.000", "-9.99e2"])
@pytest.mark.parametrize("style", [(",", "."), (";", ",")])
def test_a_missing_number_is_a_gap_in_any_spelling(read, code, style):
    content = changed(3, 0, code).replace(",", style[0]).replace(".", style[1])
    assert np.argwhere(np.isnan(read(content, missing=[-999]).inputs[0])).tolist() == [[3, 0]]
    as_target = read(content, missing=[-999], target="mass")
    assert (len(as_target), as_target.only_target.values.min()) == (23, 1.25)


def test_a_missing_number_is_a_gap_in_a_source_with_types(tmp_path):
    frame = pd.DataFrame({"a": [1.5, 99.999, 9.25], "y": ["u", "v", "u"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for data in ("t.xlsx", frame, frame.astype({"a": "float32"}), frame.astype({"a": "Float64"})):
        dataset = load_dataset(Task(data=data, target="y", missing=[99.999]), tmp_path, True)
        np.testing.assert_array_equal(dataset.inputs[0][:, 0], [1.5, np.nan, 9.25])


def test_a_thousand_is_not_taken_for_a_missing_one(read):
    content = with_column("n", ["1.000", "2.500", "1"] * 8).replace(",", ";")
    inputs = read(content, decimal=",", missing=[1], drop="mass").inputs[0]
    np.testing.assert_array_equal(inputs[:3, 0], [1000, 2500, np.nan])


@pytest.mark.parametrize("word", ["NA", "null"])
def test_a_class_may_be_named_like_a_gap(read, word):
    content = with_column("y", ["EU", word, "AS"] * 8)
    with pytest.raises(InputError, match=f'is "{word}" in 8 of 24 rows.* categories.* missing'):
        read(content, target="y")
    kept = read(content, target="y", categories="y")
    assert (len(kept), kept.only_target.classes) == (24, ("AS", "EU", word))
    assert len(read(content, target="y", missing=word)) == 16
    assert f'Read as a gap there: "{word}"' in read(changed(3, 3, word)).notes[0]


def test_labels_that_are_one_number_are_not_merged_unasked(read):
    content = with_column("y", ["1.1", "1.10", "1.2"] * 8)
    with pytest.raises(InputError, match=r'has "1\.1", "1\.10"\. If they are different'):
        read(content, target="y")
    assert read(content, target="y", categories="y").only_target.classes == ("1.1", "1.10", "1.2")
    assert read(with_column("y", ["1", "1", "1.0", "2"] * 6), target="y").only_target.classes == (
        "1",
        "2",
    )


@pytest.mark.parametrize("form", ["%y-%m-%d", "%y/%m/%d", "%d-%m-%y"])
def test_a_year_that_may_come_first_is_asked_about(read, form):
    content = with_column("born", DAYS.strftime(form))
    with pytest.raises(InputError, match=f'has two readings. Set date_format.*"{form}"'):
        read(content)
    assert read(content, date_format=form).inputs[0][0, 0] == 19359


def test_two_digit_years_are_read_unless_their_century_is_in_doubt(read):
    def since(year):
        days = pd.date_range(f"{year}-01-20", periods=24, freq="200D")
        return with_column("day", days.strftime("%d/%m/%y"))

    assert read(since(1995), split_by_time="day").validation_rows.tolist() == [19, 20, 21, 22, 23]
    assert read(with_column("day", DAYS.strftime("%d/%m/%y"))).inputs[0][0, 0] == 19359
    with pytest.raises(InputError, match='/68" may be in either century'):
        read(since(1960), split_by_time="day")


@pytest.mark.parametrize(
    ("name", "first"), [("salary_at_hire", 44928), ("sales_to_date", 44928), ("hired_at", 19359)]
)
def test_only_a_name_that_means_a_date_makes_numbers_into_dates(read, name, first):
    assert read(with_column(name, range(44928, 45000, 3))).inputs[0][0, 0] == first


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_every_file_and_new_rows_are_read_in_the_named_encoding(tmp_path, encoding):
    content = text(header=["mass \u00b0", *HEADER[1:]]).replace("wool", "wo\u00f6l")
    (tmp_path / "pets.csv").write_bytes(content.encode(encoding))
    files = dict.fromkeys(("data", "validation_data", "test_data"), "pets.csv")
    task = Task(**files, target="pet", encoding=encoding.removesuffix("-sig"))
    dataset = load_dataset(task, tmp_path, True)
    assert dataset.feature_names[::4] == ("mass \u00b0", "coat=wo\u00f6l")
    np.testing.assert_array_equal(dataset.inputs[0], np.array(INPUTS * 3, np.float32))
    (new,), _ = read_new_rows(tmp_path / "pets.csv", dataset.encoding)
    np.testing.assert_array_equal(new, np.array(INPUTS, np.float32))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_in_another_encoding_is_refused_with_the_line_and_the_key(tmp_path, end):
    content = text([*ROWS * 50, ["1", "2", "wo\u00f6l", "cat"], *ROWS], end=end)
    (tmp_path / "pets.csv").write_bytes(content.encode("latin-1"))
    with pytest.raises(InputError, match=r"line 1202 is not UTF-8 text.*set encoding"):
        load_dataset(Task(data="pets.csv", target="pet"), tmp_path, True)


@pytest.mark.parametrize("encoding", ["idna", "punycode"])
def test_a_codec_that_gives_no_place_is_still_a_refusal(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("town,y\nKöln,1\nBern,0\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"is not {encoding} text"):
        load_dataset(Task(data="t.csv", target="y", encoding=encoding), tmp_path, True)
