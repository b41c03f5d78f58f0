"""Totals and remarks below a table, in rows as wide as the others."""

import re

import numpy as np
import pandas as pd

from harness.data.cells import is_gap, is_value, to_numbers

_LONGEST_FOOTER = 10
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\b", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean)( \(.*\))?:?", re.IGNORECASE)


def rows_above_footer(columns: list[pd.Series]) -> int:
    count = len(columns[0])
    while count > max(1, len(columns[0]) - _LONGEST_FOOTER) and _is_footer(columns, count - 1):
        count -= 1
    return count


def _is_footer(columns: list[pd.Series], row: int) -> bool:
    cells = ((values, values.iloc[row]) for values in columns)
    present = [(values, cell) for values, cell in cells if pd.notna(cell) and not is_gap(cell)]
    words = (place for place, (_, cell) in enumerate(present) if not is_value(cell))
    if (place := next(words, None)) is None:
        return False
    values, word = present[place]
    if (values == word).sum() > 1:
        return False
    if len(present) == 1 < len(columns) - 1 and " " in word:
        return True
    if _SUMMARY.fullmatch(word):
        # Further along the row, "Average" is more likely a rating.
        return place == 0 or bool(_TOTAL.match(word))
    # "Total sales" sums the rows above it, and "Total Recall" does not.
    return bool(_TOTAL.match(word)) and any(_is_sum(values, row) for values, _ in present)


def _is_sum(values: pd.Series, row: int) -> bool:
    readings = to_numbers(values, "."), to_numbers(values, ",")
    return any(
        np.count_nonzero(numbers[:row]) > 1
        and np.isclose(np.nansum(numbers[:row]), numbers[row], rtol=1e-3)
        for numbers in readings
    )
