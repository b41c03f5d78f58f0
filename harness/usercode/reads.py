"""Noting which files and environment variables Python reads in a worker."""

import os
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.common.digests import digest, file_digest, stamp
from harness.errors import is_library
from harness.usercode.importing import take_new_sources

_SYSTEM = ("/proc/", "/sys/", "/dev/")
_LARGEST_HASHED = 1 << 26
_EVENTS = frozenset(("open", "os.listdir", "os.scandir", "os.rename"))
MISSING = "missing"


@dataclass
class Reads:
    sources: dict[str, bytes] = field(default_factory=dict)
    """The modules that were imported, by path."""
    files: dict[str, str] = field(default_factory=dict)
    """The `version_of` each other file or folder when it was opened."""
    written: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(vars(self).values())


def version_of(name: str) -> str:
    """Returns a text that changes when the file does, or when a folder's listing does."""
    path = Path(name)
    if os.path.isdir(name):  # noqa: PTH112 (Path.is_dir raises where it may not look.)
        return digest(sorted(each.name for each in path.glob("*")))
    marks = stamp(path)
    if not marks:
        return MISSING
    # Opening a pipe would take what the user's code is about to read.
    if marks[0] > _LARGEST_HASHED or not path.is_file():
        return digest(marks)
    return file_digest(path)


class Watcher:
    """Once made, it listens for as long as its process lasts."""

    def __init__(self, ignored: Iterable[Path]) -> None:
        self._ignored = (*_SYSTEM, *(f"{folder}{os.sep}" for folder in ignored))
        self._reads = Reads()
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._variables: set[str] = set()
        self._busy = threading.local()
        sys.addaudithook(self._hear)
        kind = type(os.environ)
        look_up = kind.__getitem__

        def noted(environment: Any, name: Any) -> Any:
            if name not in self._variables and isinstance(name, str):
                self._variables.add(name)
                self._reads.variables.add(name)
            return look_up(environment, name)

        kind.__getitem__ = noted  # type: ignore[method-assign]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or getattr(self._busy, "on", False):
            return
        path = arguments[event == "os.rename"]
        importing = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
        if importing or not isinstance(path, str | bytes | os.PathLike):
            return
        self._busy.on = True
        try:
            opened_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            writes = bool(opened_to_write) or event == "os.rename"
            self._note(os.path.realpath(os.fsdecode(path)), writes)
        finally:
            self._busy.on = False

    def _note(self, name: str, writes: bool) -> None:
        if name.startswith(self._ignored) or is_library(name):
            return
        if writes:
            self._reads.written.add(name)
        elif self._stamps.get(name) != (now := stamp(Path(name))):
            self._stamps[name] = now
            self._reads.files[name] = version_of(name)

    def take(self) -> Reads:
        """Returns what is new since the last call."""
        reads, self._reads = self._reads, Reads()
        reads.sources = take_new_sources()
        return reads
