"""Numbers and lists as plain text, with digits that stop where the noise starts."""

import math
import re
from collections.abc import Callable, Sequence

from harness.analysis.intervals import Estimate, share

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MOST_DIGITS = 6
_LONGEST_NAME = 200
MOST_LISTED = 5


def one_line(value: str) -> str:
    """Removes line breaks, terminal escapes, and marks that turn the text's direction."""
    return " ".join(_CONTROLS.sub(" ", value).split())


def shorten(value: str, length: int = _LONGEST_NAME) -> str:
    """Cuts from the middle, since cells' ids differ at both ends."""
    value, half = one_line(value), (length - 1) // 2
    return value if len(value) <= length else f"{value[:half]}…{value[-half:]}"


def number(value: float | None, digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return ""
    if math.isinf(value):
        return "never"
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.{max(0, digits - 1 - _magnitude(rounded))}f}"


def count(value: float) -> str:
    """Writes epochs or steps exactly. Their median may end in a half."""
    return "never" if math.isinf(value) else f"{value:,.1f}".removesuffix(".0")


def percent(part: float) -> str:
    """Rounding never makes a share look like none or all."""
    return f"{min(max(part, 0.01), 0.99) if 0 < part < 1 else part:.0%}"


def percent_range(count: int, seeds: int) -> str:
    """Writes the interval of a share of seeds, as `49% to 81%`."""
    return " to ".join(map(percent, share(count, seeds).interval or (0, 1)))


def estimate(found: Estimate) -> str:
    """Writes `0.865 (0.861 to 0.870)`, down to the first digit that the interval leaves open."""
    if found.interval is None or found.interval[0] == found.interval[1]:
        return number(found.value)
    low, high = found.interval
    last_place = _magnitude((high - low) / 4)
    value, start, end = (
        number(each, min(max(_magnitude(each) - last_place + 1, 2), _MOST_DIGITS))
        for each in (found.value, low, high)
    )
    return f"{value} ({start} to {end})"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def some(items: Sequence[str], joined: Callable[[Sequence[str]], str] = listed) -> str:
    """Lists the first few items and counts the rest. `joined` writes a list that is whole."""
    more = len(items) - MOST_LISTED
    return listed([*items[:MOST_LISTED], f"{more:,} more"]) if more > 0 else joined(items)
