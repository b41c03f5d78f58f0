import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.analysis.intervals import Estimate
from harness.reporting.markdown import code, table, text
from harness.reporting.plain import count, estimate, number, one_line, percent

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"|`\\*_~#$@&<>[]()!-+=.:1a \n",
    *("<script>", "&amp;", "$x$", "@name", "#12", ":smile:", "http://a.b", "www.a.b", "``", "---"),
]
WORDS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(one_line)


def read(inline):
    """What a reader sees, provided that it is all text that GitHub leaves alone."""
    assert {child.type for child in inline.children} <= {"text", "code_inline"}
    for child in inline.children:
        assert child.type != "text" or not re.search(r"[$@]|#\d|:\w+:|://|www\.", child.content)
    return "".join(child.content for child in inline.children)


@pytest.mark.parametrize("write", [text, code])
@given(words=WORDS)
@example(words="1. a")
@example(words="- _a_ b_c \\|")
@example(words="a` `$x$`")
def test_any_words_stay_the_same_words_in_a_paragraph_and_in_a_table(write, words):
    opening, inline, _ = PARSER.parse(write(words))
    assert (opening.type, read(inline)) == ("paragraph_open", one_line(words))
    tokens = PARSER.parse(table([{"a": write(words), "b": "c"}]))
    entries = [read(token) for token in tokens if token.type == "inline"]
    assert entries == ["a", "b", one_line(words), "c"]


def test_a_wider_entry_changes_one_line_of_a_table():
    before, after = (table([{"a": "1"}, {"a": last}]).split("\n") for last in ("2", "2" * 30))
    assert before[:-1] == after[:-1]


@pytest.mark.parametrize(
    ("value", "interval", "expected"),
    [
        (0.865432, (0.861234, 0.870987), "0.865 (0.861 to 0.871)"),
        (0.865432, (0.71234, 0.95678), "0.87 (0.71 to 0.96)"),
        (23456.7, (21012.3, 26789.1), "23,000 (21,000 to 27,000)"),
        (-1.23456, (-1.23499, -1.23401), "-1.2346 (-1.2350 to -1.2340)"),
        (0.865432, None, "0.865"),
    ],
)
def test_digits_stop_where_the_noise_starts(value, interval, expected):
    assert estimate(Estimate(value, interval)) == expected


def test_numbers_read_plainly():
    assert [number(v) for v in (0, 1e-7, 3e30, 999.9)] == ["0", "1e-07", "3e+30", "1,000"]
    assert [count(v) for v in (1200, 3.5, float("inf"))] == ["1,200", "3.5", "never"]
    assert [percent(v) for v in (0, 0.001, 0.999, 1)] == ["0%", "1%", "99%", "100%"]
