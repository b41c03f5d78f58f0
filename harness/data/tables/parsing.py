"""What the text in a table's cells can mean: a gap, a number or a date."""

import calendar
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.data.dataset import Array, Decimal
from harness.data.labels import as_number

GAPS = ("", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n")
GAPS_AMONG_NUMBERS = ("none", ".", "-", "--", "\u2013", "\u2014")
"""In a column of words, these may be words."""

_SAMPLE_ROWS = 2000
_CURRENCY = "[$\u20ac\u00a3\u00a5\u20b9]"
_DECORATION = f"{_CURRENCY} ?|[ \u00a0\u202f]?(?:{_CURRENCY}|%$)"
_SPACES = " '\u00a0\u202f\u2019"
_NUMBER = {
    mark: f"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+)"
    f"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    for mark, thousands in ((".", ","), (",", "."))
}
_MONTHS = "|".join([*calendar.month_abbr[1:], *calendar.month_name[1:]])
_DATE = (
    r"(?:\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-[01]\d"
    rf"|\d{{4}}[ -]?Q[1-4]|(?i:{_MONTHS})[ -]\d{{4}}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})(?:[ T]\d\d?:.*)?"
)
_DATE_FORMATS = (
    *(f"%Y{s}%m{s}%d" for s in "/."),
    *(
        f"{a}{s}{b}{s}{y}"
        for a, b in (("%d", "%m"), ("%m", "%d"))
        for s in "/-."
        for y in ("%Y", "%y")
    ),
    *(f"%y{s}%m{s}%d" for s in "/-."),
    *(f"%d{s}{m}{s}{y}" for s in " -" for m in ("%b", "%B") for y in ("%Y", "%y")),
    *(f"{m} %d{comma} %Y" for m in ("%b", "%B") for comma in (",", "")),
    *(f"{m}{s}%Y" for m in ("%b", "%B") for s in " -"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
ISO = "ISO8601"
SERIAL = "serial"
"""The format of dates that a spreadsheet saved as numbers of days."""
QUARTER = "quarter"
_SERIAL_OF_1970 = 25569
_YEARS = range(1700, 2100)


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in GAPS + GAPS_AMONG_NUMBERS


def is_value(cell: str) -> bool:
    """Tells whether a cell holds a number or a date, in any spelling."""
    text = re.sub(_DECORATION, "", cell.strip()).replace("\u2212", "-")
    return any(re.fullmatch(pattern, text) for pattern in (*_NUMBER.values(), _DATE))


def sample_of(values: pd.Series) -> pd.Series:
    """Returns filled cells from all along a column."""
    step = len(values) // _SAMPLE_ROWS
    if step > 1 and len(sample := values.iloc[::step].dropna()) > _SAMPLE_ROWS // 20:
        return sample
    return values.dropna()


def are_plain_numbers(text: pd.Series) -> bool:
    """Tests quickly for plain numbers, which spares most columns the slower tests."""
    try:
        _cast(text)
    except pa.ArrowInvalid:
        return False
    return True


def without(values: pd.Series, gaps: Iterable[str]) -> pd.Series:
    """Returns text with the given words, in any letter case, made into gaps."""
    lower = pc.ascii_lower(pa.array(values))
    found = pc.is_in(lower, pc.ascii_lower(pa.array(list(gaps), lower.type)))
    return values.mask(np.asarray(found)) if pc.any(found).as_py() else values


def _undecorated(text: pd.Series) -> pd.Series:
    return text.str.replace(_DECORATION, "", regex=True).str.replace("\u2212", "-")


def are_numbers(text: pd.Series) -> Array:
    """Returns which cells hold a number, with either decimal mark."""
    return _undecorated(text).str.fullmatch(f"(?:{'|'.join(_NUMBER.values())})").to_numpy(bool)


def decimal_marks(text: pd.Series) -> set[Decimal] | None:
    """Returns the decimal mark that a column proves, both if either fits, or None for no marks."""
    marked = sample_of(text)
    if are_plain_numbers(marked):
        cells = pa.array(marked)
        point = np.asarray(pc.match_substring(cells, "."))
        comma = point & np.asarray(pc.match_substring_regex(cells, f"^{_NUMBER[',']}$"))
    else:
        marked = _undecorated(marked[marked.str.contains("[.,]")])
        point, comma = (marked.str.fullmatch(form).to_numpy() for form in _NUMBER.values())
    if not (point | comma).any():
        return None
    if point.sum() == comma.sum():
        return {".", ","}
    return {"."} if point.sum() > comma.sum() else {","}


def to_numbers(text: pd.Series, decimal: Decimal | None) -> Array:
    """Returns NaN for a cell that is no number. With no known mark, a comma is not guessed at."""
    with suppress(pa.ArrowInvalid):
        if decimal != ",":
            return _cast(text)
        if not text.str.contains(".", regex=False).any():
            return _cast(text.str.replace(",", "."))
    mark = decimal or "."
    plain = _undecorated(text)
    valid = plain.str.fullmatch(_NUMBER[mark])
    if decimal is None:
        valid &= ~plain.str.contains(",")
    digits = plain.where(valid).str.replace(rf"[^-+0-9eE{mark}]", "", regex=True)
    numbers = _cast(digits.str.replace(",", "."))
    return np.where(text.str.endswith("%"), numbers / 100, numbers)


def _cast(text: pd.Series) -> Array:
    return np.asarray(pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False))


def counts_rows(values: pd.Series) -> bool:
    """Tells whether the cells are whole numbers that rise by one, but for a few rows."""
    first = as_number(str(values.iloc[0]))
    if first is None or first % 1 or int(first) in _YEARS:
        return False
    steps = np.diff(pd.to_numeric(values.iloc[:1000], errors="coerce").to_numpy(float))
    return bool(np.sum(steps == 1) >= 0.9 * len(steps) and np.all(steps > 0))


def look_like_dates(text: pd.Series) -> bool:
    return bool(sample_of(text).str.fullmatch(_DATE).mean() > 0.5)


def are_serial_dates(text: pd.Series) -> bool:
    """Tells whether a spreadsheet would show the cells as dates from 1927 to 2091."""
    sample = sample_of(text)
    return len(sample) > 0 and bool(sample.str.fullmatch(r"[1-6][0-9]{4}(?:\.[0-9]+)?").all())


def may_be_dates(text: pd.Series) -> bool:
    """Tells whether the cells are a spreadsheet's days, or numbers such as 20240131."""
    compact = sample_of(text).str.fullmatch("(?:19|20)[0-9]{2}[01][0-9][0-3][0-9]").all()
    return bool(compact) or are_serial_dates(text)


def date_formats(text: pd.Series) -> list[str]:
    """Returns the formats that fit at least one of a column's first cells."""
    formats = [SERIAL if are_serial_dates(text) else ISO]
    examples = text.dropna().iloc[:3]
    if examples.str.contains("Q").any():
        return [QUARTER]
    for date, time in product(_DATE_FORMATS, _TIME_FORMATS):
        for example in examples:
            with suppress(ValueError):
                datetime.strptime(example, date + time)
                formats.append(date + time)
                break
    return formats


def to_days(values: pd.Series, date_format: str | None) -> Array:
    """Days since 1970, in UTC where a zone is given. NaN where a cell does not fit the format."""
    if date_format == SERIAL:
        return to_numbers(values, None) - _SERIAL_OF_1970
    if date_format == QUARTER:
        for quarter, month in enumerate(("01", "04", "07", "10"), start=1):
            values = values.str.replace(f"[ -]?Q{quarter}$", f"-{month}", regex=True)
        date_format = "%Y-%m"
    dates = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
    return ((dates - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)


def likely_formats(readings: Mapping[str, Array], usual: str | None) -> list[str]:
    """Returns those of the fitting formats, each with its days, that may have been meant."""
    if usual and usual in readings:
        return [usual]
    if usual and (alike := [form for form in readings if _order(form) == _order(usual)]):
        return alike
    # Most dd/mm/yy dates fit yy/mm/dd too, which is rare, and would spread them over 30 years.
    rare = [form for form in readings if form.startswith(("%y/", "%y."))]
    spans = {
        form: np.nanmax(days) - np.nanmin(days) if rare else 0 for form, days in readings.items()
    }
    return [form for form in readings if form not in rare or spans[form] == min(spans.values())]


def crosses_the_pivot(days: Array, date_format: str) -> bool:
    """Tells whether two-digit years lie closer than `strptime` put them, in 1969 to 2068."""
    if "%y" not in date_format:
        return False
    moments = np.unique(days[~np.isnan(days)])
    return len(moments) > 1 and bool(np.diff(moments).max() > 36525 - np.ptp(moments))


def _order(date_format: str) -> list[str]:
    return re.findall("%[dmy]", date_format.replace("%Y", "%y"))
