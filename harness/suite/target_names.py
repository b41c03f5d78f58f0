"""What several targets are called in a model and in figures, whatever their columns are called."""

import re
import unicodedata
from collections.abc import Iterable

_KERAS_TAKES = re.compile(r"(?!val(_|$))[A-Za-z0-9][A-Za-z0-9_.-]*")
_READS_AS_A_PART = re.compile(r"(val|train|test)(_.*)?|task")


def output_keys(names: Iterable[str]) -> dict[str, str]:
    """Maps each target to its output's name: its own, unless Keras could not take that."""
    names = list(names)
    taken, keys = {name for name in names if _KERAS_TAKES.fullmatch(name)}, dict[str, str]()
    for place, name in enumerate(names, 1):
        key = name
        if name not in taken:
            letters = (
                c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
            )
            key = "_".join(re.findall(r"[A-Za-z0-9]+", "".join(letters))) or f"target_{place}"
            key = key if _KERAS_TAKES.fullmatch(key) else f"target_{key}"
            while key in taken or key in keys.values():
                key += f"_{place}"
        keys[name] = key
    return keys


def figure_prefixes(names: Iterable[str]) -> dict[str, str]:
    """Maps each target to what stands before `loss` or `mae` in its figures. One alone has none."""
    keys = output_keys(names)
    if len(keys) == 1:
        return dict.fromkeys(keys, "")
    prefixes = {}
    for name, key in keys.items():
        # The figure test_score_mae would be taken for one of the test rows.
        while _READS_AS_A_PART.fullmatch(key) or (key != keys[name] and key in keys.values()):
            key = f"target_{key}"
        prefixes[name] = f"{key}_"
    return prefixes


def without_prefix(figure: str, prefix: str) -> str | None:
    """Returns val_mae for val_price_mae and the prefix price_, and None for another's figure."""
    found = re.fullmatch(rf"(val_|train_|test_|){re.escape(prefix)}(.+)", figure)
    return found and found[1] + found[2]
