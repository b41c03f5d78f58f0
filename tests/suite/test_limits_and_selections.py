import pytest
from support import tables

from harness import InputError
from harness.suite import cells
from harness.suite.fields import Spec, is_reference
from harness.suite.loading import suite_from_tables


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        (tables(matrix={"epochs": 10**12}), "matrix.epochs: 1,000,000,000,000 is over the limit"),
        (tables(matrix={"include": [{"epochs": 10**8}]}), r"include\[0\].epochs: .* of 10,000,000"),
        (tables({"encoding": "latin-99"}), 'task.encoding: no text encoding "latin-99"'),
        (tables({"encoding": "base64"}), 'no text encoding "base64"'),
        (tables({"split": "random", "split_by_time": "day"}), "both choose validation rows"),
        (tables({"split": "time", "split_by_group": "who"}), "both choose validation rows"),
    ],
)
def test_refused_before_any_data_is_read(suite, message):
    with pytest.raises(InputError, match=message):
        suite_from_tables("suite", suite, None)


def test_a_million_epochs_are_allowed():
    assert (
        suite_from_tables("suite", tables(matrix={"epochs": 10**6}), None).cells[0].epochs == 10**6
    )


def test_the_work_of_exclusions_grows_in_proportion(monkeypatch):
    calls, spell = [], cells.spell
    monkeypatch.setattr(cells, "spell", lambda value: calls.append(value) or spell(value))

    def work(count):
        calls.clear()
        sizes = list(range(1, count + 1))
        exclude = [{"batch_size": size, "optimizer": "SGD"} for size in sizes[::2]]
        matrix = {"optimizer": ["adam", "sgd"], "batch_size": sizes, "exclude": exclude}
        kept = suite_from_tables("suite", tables(matrix=matrix), None).cells
        assert [c.batch_size for c in kept if c.optimizer.name == "sgd"] == sizes[1::2]
        assert len(kept) == 1.5 * count
        return len(calls)

    assert work(200) <= 4 * work(50)


@pytest.mark.parametrize(
    "text", ["pkg.rates:halve", "a.b.c:_f", "rates.py:halve", "C:/my/rates.py:f"]
)
def test_an_argument_names_a_function_in_a_file_or_a_package(text):
    assert is_reference(text)
    assert Spec(type="LearningRateScheduler", schedule=text).is_custom


@pytest.mark.parametrize(
    "text",
    [
        "train:loss",
        "run.log:best",
        "gpu:0",
        "C:foo",
        "https://a.org/b.py:c",
        "a.org:80",
        "{epoch:02d}.keras",
        "%H:%M",
        "v1.2:final",
    ],
)
def test_other_text_with_a_colon_stays_text(text):
    assert not is_reference(text)
