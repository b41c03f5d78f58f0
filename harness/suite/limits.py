"""What is refused in a suite's raw tables: absurd sizes, and keys that saved suites may hold."""

import re
from typing import Any

from harness.errors import InputError

MAX_DEPTH = 32
MAX_EPOCHS = 10_000_000
MAX_PARAMETERS = 2_000_000_000
"""Of a model given as layers; also the most values that a layer may give for one row."""

_SIZES = ("units", "filters", "input_dim", "output_dim", "num_heads", "key_dim", "num_tokens")
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_EPOCHS = re.compile(r"matrix\.(include\[\d+\]\.)?epochs")
_TOO_DEEP = f"nests tables or lists more than {MAX_DEPTH} deep. Flatten it."


def refuse_long_keys(text: str) -> None:
    if _LONG_KEY.search(text):
        raise InputError(_TOO_DEEP)


def refuse_absurd(value: Any, place: str = "", depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    if isinstance(value, list):
        for index, item in enumerate(value):
            refuse_absurd(item, f"{place}[{index}]", depth + 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{place}.{key}".removeprefix(".")
            limit = MAX_EPOCHS if _EPOCHS.fullmatch(inner) else MAX_PARAMETERS * (key in _SIZES)
            if limit and isinstance(item, int) and item > limit:
                raise InputError(
                    f"{inner}: {item:,} is over the limit of {limit:,}. Make it smaller."
                )
            # Data from Python is no part of the suite.
            if not (place == "task" and str(key).endswith("data")):
                refuse_absurd(item, inner, depth + 1)
