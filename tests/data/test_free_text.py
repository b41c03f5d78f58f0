"""Free text becomes TF-IDF features, by a vocabulary that only training rows have a say in."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from harness.data.readers.loading import load_dataset, read_new_rows
from harness.data.splitting import make_split
from harness.errors import InputError
from harness.suite.task import Task

GENERATOR = np.random.default_rng(0)
WORDS = [a + b for a in "bdfgk" for b in ("at", "en", "il", "or", "um", "ys")]
MESSAGES = [" ".join(GENERATOR.choice(WORDS, 5 + index % 7)) for index in range(60)]
PETS = ["cat", "dog"] * 30


def read(notes=MESSAGES, others=None, **keys):
    frame = pd.DataFrame({"note": notes, **(others or {}), "pet": PETS[: len(notes)]})
    task = Task(data=frame, target="pet", **keys)
    dataset = load_dataset(task, Path(), True)
    return dataset, make_split(task, dataset, 0)


def vocabulary(dataset, split):
    return split.encoding(dataset)["columns"][0]["vocabulary"]


def test_the_features_are_scikit_learns_tf_idf_of_the_training_rows():
    dataset, split = read(others={"legs": [2, 4, 9] * 20})
    assert dataset.notes[0] == 'Read as free text: "note".'
    terms = vocabulary(dataset, split)
    assert set(WORDS) < set(terms)
    peer = TfidfVectorizer(vocabulary=terms, ngram_range=(1, 2), sublinear_tf=True)
    peer.fit([MESSAGES[row] for row in split.train])
    expected = peer.transform([MESSAGES[row] for row in split.validation]).toarray()
    [features] = split.inputs(dataset, split.validation)
    assert features.shape[1:] == dataset.input_shapes
    np.testing.assert_allclose(features[:, 2 : 2 + len(terms)], expected, atol=1e-6)
    assert not features[:, 2 + len(terms) :].any()


def test_validation_rows_have_no_say_in_the_vocabulary():
    plain = read(split="tail", text="note", vocabulary=40)
    secret = read([*MESSAGES[:48], *["zebra kys kys"] * 12], split="tail", text=0, vocabulary=40)
    assert len(vocabulary(*plain)) == 40
    assert plain[1].encoding(plain[0])["columns"] == secret[1].encoding(secret[0])["columns"]
    assert "kys" not in str(plain[0].encoding)


@pytest.mark.parametrize(
    ("cell", "terms"),
    [
        ("Cafe\u0301 CAF\u00c9!", {"caf\u00e9", "!", "caf\u00e9 caf\u00e9", "caf\u00e9 !"}),
        ("\u6771\u4eacto", {"\u6771", "\u4eac", "to", "\u6771 \u4eac", "\u4eac to"}),
        ("\u0939\u093f\u0902\u0926\u0940", {"\u0939\u093f\u0902\u0926\u0940"}),
        ("07700900123x", {"00000000000", "x", "00000000000 x"}),
    ],
)
def test_words_are_found_in_any_script(cell, terms):
    assert set(vocabulary(*read([cell, cell, ".", None] * 5, text="note"))) == {".", *terms}


def test_curly_quotes_and_split_accents_change_no_feature():
    notes = [f"{note} isn't a caf\u00e9" for note in MESSAGES]
    typeset = [note.replace("'", "\u2019").replace("\u00e9", "e\u0301") for note in notes]
    plain, other = (split.inputs(data, split.train) for data, split in map(read, (notes, typeset)))
    np.testing.assert_array_equal(plain, other)


def test_text_without_spaces_is_found_to_be_free_text():
    notes = ["".join(map(chr, 0x4E00 + GENERATOR.integers(50, size=12))) for _ in range(60)]
    assert len(read(notes, {"legs": [2, 4, 9] * 20})[0].texts) == 1


def test_only_equal_texts_are_copies():
    notes = [f"see you at gate {10 + index % 59}" for index in range(60)]
    assert read(notes)[0].copies.tolist() == [*range(59), 0]


def test_free_text_is_refused_as_categories():
    with pytest.raises(InputError, match=r"is free text.*List it in text instead"):
        read(categories="note")


def test_peoples_names_are_read_only_on_request():
    dataset, _ = read(others={"Name": MESSAGES})
    assert "list it in text" in dataset.encoding["left_out"]["Name"]


def test_new_rows_get_the_features_of_training(tmp_path):
    dataset, split = read()
    rows = split.validation[:3]
    (tmp_path / "new.csv").write_text("\n".join(["note", *(MESSAGES[r] + " yak" for r in rows)]))
    (lengths, words), _ = read_new_rows(tmp_path / "new.csv", split.encoding(dataset))
    features = words.after(lengths, np.arange(3))
    np.testing.assert_allclose(features[:, 1:], split.inputs(dataset, rows)[0][:, 1:], atol=1e-6)


def test_stray_quotes_between_tabs_are_text(tmp_path):
    notes = ['"never closed', *MESSAGES[1:57], 'closed here"', '"Hi" she said', '"last, open']
    (tmp_path / "sms").write_text("".join(map("{}\t{}\n".format, PETS, notes)))
    dataset = load_dataset(Task(data="sms", target=0), tmp_path, True)
    np.testing.assert_allclose(np.expm1(dataset.inputs[0][:, 0]), list(map(len, notes)), 1e-5)


def test_a_quoted_cell_between_tabs_may_still_run_over_lines(tmp_path):
    notes = [
        f'say "{note}"\nagain' if row == 230 else note for row, note in enumerate(MESSAGES * 4)
    ]
    pd.DataFrame({"pet": PETS * 4, "note": notes}).to_csv(tmp_path / "t", sep="\t", index=False)
    dataset = load_dataset(Task(data="t", target="pet", text="note"), tmp_path, True)
    np.testing.assert_allclose(np.expm1(dataset.inputs[0][:, 0]), list(map(len, notes)), 1e-5)


def test_text_that_spilt_into_nameless_columns_is_left_out(tmp_path):
    lines = [f"{pet},{note},,," for pet, note in zip(PETS, MESSAGES, strict=True)]
    lines[40] = lines[40].replace(",,,", ",so,it,goes")
    (tmp_path / "spam.csv").write_text("\n".join(["v1,v2,,,", *lines]))
    dataset = load_dataset(Task(data="spam.csv", target="v1"), tmp_path, True)
    assert len(dataset) == 60
    assert list(dataset.encoding["left_out"]) == ["Unnamed: 2", "Unnamed: 3", "Unnamed: 4"]


def test_sentences_that_repeat_are_still_free_text():
    assert len(read(MESSAGES[:25] * 2 + MESSAGES[:10])[0].texts) == 1
