"""How a suite names the user's code: `file.py:name` or `package.module:name`."""

import re
from typing import NamedTuple

_GRAMMAR = re.compile(r"(.+\.py|[\w.]+):([^\W\d]\w*)")
_FILE_ENDINGS = ("csv", "tsv", "txt", "log", "json", "h5", "keras", "npy", "npz", "ckpt")


class Reference(NamedTuple):
    source: str
    name: str

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")


def parse_reference(value: object) -> Reference | None:
    found = _GRAMMAR.fullmatch(value) if isinstance(value, str) else None
    return Reference(*found.groups()) if found else None


def is_reference(argument: object) -> bool:
    """Tells whether an argument names the user's function.

    An argument may be any text, so "train:loss", "train.log:best" and web addresses stay text.
    """
    found = parse_reference(argument)
    if found is None or re.match(r"\w\w+://", found.source):
        return False
    *packages, last = parts = found.source.split(".")
    is_module = bool(packages) and all(map(str.isidentifier, parts)) and last not in _FILE_ENDINGS
    return found.is_file or is_module
