"""Choosing among the formats that fit a column of dates."""

import re
from collections.abc import Mapping

import numpy as np

from harness.data.dataset import Array


def likely_formats(readings: Mapping[str, Array], usual: str | None) -> list[str]:
    """Of the formats that fit, each with its days, those that the writer may have meant."""
    if usual and usual in readings:
        return [usual]
    if usual and (alike := [form for form in readings if _order(form) == _order(usual)]):
        return alike
    # Most dd/mm/yy dates fit yy/mm/dd too, which is rare, and would spread them over 30 years.
    rare = [form for form in readings if form.startswith(("%y/", "%y."))]
    spans = {form: np.ptp(_known(days)) if rare else 0 for form, days in readings.items()}
    return [form for form in readings if form not in rare or spans[form] == min(spans.values())]


def crosses_the_pivot(days: Array, date_format: str) -> bool:
    """Whether two-digit years lie closer together than `strptime` put them, in 1969 to 2068."""
    if "%y" not in date_format:
        return False
    moments = np.unique(_known(days))
    return len(moments) > 1 and bool(np.diff(moments).max() > 36525 - np.ptp(moments))


def _order(date_format: str) -> list[str]:
    return re.findall("%[dmy]", date_format.replace("%Y", "%y"))


def _known(days: Array) -> Array:
    return np.asarray(days[~np.isnan(days)])
