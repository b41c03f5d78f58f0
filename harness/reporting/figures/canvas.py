"""What all figures share: their look, their lettering, and how they become a file."""

import io
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image, PngImagePlugin

from harness.reporting.figures import SOFTWARE, Name, Picture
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


WIDTH = 8.0

# Okabe and Ito's colours. Dashes and markers say the same again, for those who see none of them.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
_DASHES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1.5, 1, 1.5, 1, 1.5)))
_LEGEND_LINE = 0.2

_SETTINGS: dict[str, Any] = {
    "figure.dpi": 110,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    # A `$` in a user's name starts no formula.
    "text.parse_math": False,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Sets one look whatever the user's matplotlibrc says. A white ground shows on any page."""
    with matplotlib.style.context(["default", _SETTINGS]):
        yield


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def point_style(index: int) -> dict[str, Any]:
    colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": ""}


def new_figure(
    key: Key,
    title: str,
    height: float,
    legend: Sequence[tuple[str, dict[str, Any]]] = (),
    width: float = WIDTH,
    left: float = 0.95,
    bottom: float = 0.55,
) -> Figure:
    """Takes margins in inches, which spares the second drawing that a layout engine needs."""
    labels = [key.label(label, 56) for label, _ in legend]
    columns = max(1, int(width / (0.6 + 0.068 * max(map(len, labels), default=0))))
    below = _LEGEND_LINE * -(-len(legend) // columns) + (0.1 if legend else 0)
    height += below
    figure = Figure((width, height))
    figure.subplots_adjust(
        left / width, (bottom + below) / height, 1 - 0.25 / width, 1 - 0.45 / height, wspace=0.3
    )
    figure.suptitle(key.label(title, int(width * 12.5)), y=1 - 0.1 / height, fontsize=10)
    if legend:
        handles = [Line2D([], [], **style) for _, style in legend]
        figure.legend(handles, labels, loc="lower center", ncols=columns, handlelength=2.6)
    return figure


def logarithmic(axes: Axes, which: Literal["x", "y"]) -> None:
    """Makes the axis logarithmic with plain labels, since matplotlib's own are formulas."""
    axis: Axis = axes.xaxis if which == "x" else axes.yaxis
    axes.set(**{f"{which}scale": "log"})
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=9))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: f"{value:,g}")


def finish(figure: Figure, key: Key, name: Name, alt: str) -> Picture:
    canvas = FigureCanvasAgg(figure)
    pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", SOFTWARE)
    file = io.BytesIO()
    image.quantize(method=Image.Quantize.FASTOCTREE).save(file, "png", pnginfo=mark)
    return Picture(f"{name}.png", alt, file.getvalue(), str(key))
