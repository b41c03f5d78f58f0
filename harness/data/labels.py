"""How labels and numbers are spelt, compared and listed."""

import math
import re
import unicodedata
from collections.abc import Sequence

from harness.errors import InputError, unknown


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def spell_number(number: float) -> str:
    return str(int(number)) if float(number).is_integer() else str(number)


def spelling_key(text: str, match_case: bool = False) -> str:
    """Returns what the spellings of one word or number have in common."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())
    if whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return whole[1]
    return text if match_case else text.casefold().removesuffix(".") or text


def in_order(names: Sequence[str]) -> list[int]:
    """Returns the positions of `names` in sorted order: as numbers, if all of them are."""
    numbers = [as_number(name) for name in names]
    if None not in numbers:
        return sorted(range(len(names)), key=lambda i: (numbers[i], names[i]))
    return sorted(range(len(names)), key=lambda i: (spelling_key(names[i]), names[i]))


def find_class(label: str, classes: Sequence[str]) -> int:
    if label in classes:
        return classes.index(label)
    keys = [spelling_key(name) for name in classes]
    if spelling_key(label) not in keys:
        raise InputError(unknown("class", label, classes))
    return keys.index(spelling_key(label))


def listed(names: Sequence[str], most: int = 6) -> str:
    """Returns a few names in quotes."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name:.60}"' for name in names[:most]) + more


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
