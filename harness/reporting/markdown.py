"""Writing text into Markdown so that it stays text."""

import math
import re
from collections.abc import Iterable

import pandas as pd


def text(value: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>|$&~#!])", r"\\\1", " ".join(value.split()))
    # GitHub would otherwise notify whoever has that name.
    return escaped.replace("@", "@&#8203;")


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return ""
    if math.isinf(value):
        return "never"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def table(rows: Iterable[dict[str, str]]) -> str:
    return pd.DataFrame(rows).fillna("").to_markdown(index=False, disable_numparse=True)
