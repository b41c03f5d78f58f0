"""CSV in which a spreadsheet finds no formula to run."""

import re

import pandas as pd

# A label such as -1 is only a number.
_FORMULA_START = re.compile(r"^(?=[\t\r]|\s*(?:[=@]|[+-](?![\d.]*$)))")


def as_csv(frame: pd.DataFrame, float_format: str | None = None) -> str:
    """Puts an apostrophe before any header or text that would be taken for a formula."""
    header = [_FORMULA_START.sub("'", str(name)) for name in frame.columns]
    # Two columns may have one name.
    frame = frame.set_axis([str(place) for place in range(len(header))], axis="columns")
    for place in map(str, frame.select_dtypes("str").columns):
        frame[place] = frame[place].str.replace(_FORMULA_START, "'", regex=True)
    return frame.to_csv(
        index=False,
        header=header,
        float_format=float_format,
        lineterminator="\n",
    )
