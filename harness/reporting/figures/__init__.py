"""Figures as files. This imports no matplotlib, which only drawing them needs."""

import base64
from dataclasses import dataclass
from typing import Literal, get_args

Name = Literal[
    "curves", "heat-maps", "convergence", "step-time", "confusion", "samples", "predicted",
    "classes", "pairs", "profile", "labels",
]  # fmt: skip
FIGURE_FILES = [f"{name}.png" for name in get_args(Name)]
MOST_TARGETS = 12
"""Of several targets, so many have figures of their own."""
FIGURE_FILES += (
    f"{name}-{number}.png"
    for name in ("confusion", "predicted", "labels", "classes", "pairs")
    for number in range(1, MOST_TARGETS + 1)
)
SOFTWARE = "training-harness"


@dataclass(frozen=True)
class Picture:
    file: str
    alt: str
    """It holds none of the user's words."""
    png: bytes
    key: str = ""
    """This plain text stands below the figure, and gives the names that its numbers stand for."""
    heading: str = ""
    """This plain text stands above the figure."""

    def markdown(self, inline: bool = False) -> str:
        data = inline and f"data:image/png;base64,{base64.b64encode(self.png).decode()}"
        return f"![{self.alt}]({data or self.file})"
