"""What people call the training, validation and test parts of their data."""

import re

_WORDS = {
    "train": "train(ing)?",
    "validation": "val|valid|validation|dev",
    "test": "test(ing)?",
}


def part_named(name: str) -> str | None:
    """The part that a name such as "dev", "training_set", "seg_test" or "val2017" stands for."""
    for part, words in _WORDS.items():
        pattern = rf"([a-z0-9]+[ _.-])?({words})[ _.-]?((data)?(set)?|images|imgs|split|\d+)"
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return part
    return None
