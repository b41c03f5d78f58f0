"""The user's names in figures, whose font lacks many of the world's letters."""

import unicodedata
from functools import cache

from matplotlib import font_manager

from harness.reporting.plain import one_line, shorten


@cache
def _is_drawn(letter: str) -> bool:
    if letter.isascii():
        return True
    # It is matplotlib's own font, so that a figure is the same on every machine.
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    runs_leftward = unicodedata.bidirectional(letter) in ("R", "AL")
    return bool(font.get_char_index(ord(letter))) and not runs_leftward


class Key:
    """Numbers the names that one figure cannot draw, and lists them for the text below it."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def label(self, name: str, length: int) -> str:
        name = one_line(name)
        if places := [place for place, letter in enumerate(name) if not _is_drawn(letter)]:
            start, end = places[0], places[-1] + 1
            number = self._numbers.setdefault(name[start:end], len(self._numbers) + 1)
            name = f"{name[:start]}[{number}]{name[end:]}"
        return shorten(name, length)

    def __str__(self) -> str:
        listed = "; ".join(f"[{number}] {name}" for name, number in self._numbers.items())
        return listed and f"In the figure: {listed}."
