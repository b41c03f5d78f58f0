"""Noting which files the user's code reads, in a worker."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from harness.pinned_sources import is_pinned
from harness.running.digests import file_digest
from harness.user_code import is_library, module_files

T = TypeVar("T")

_SYSTEM = ("/proc", "/sys", "/dev")
_opened: list[set[str]] = []


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _opened:
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & os.O_WRONLY:
            _opened[0].add(os.fsdecode(path))


@cache
def _listen() -> None:
    sys.addaudithook(_note)


def witnessed(plan: Path, call: Callable[[], T]) -> tuple[T, set[str]]:
    """The call's result, and digests of the files that it read."""
    _listen()
    _opened.append(set())
    try:
        value = call()
    finally:
        paths = [Path(name).absolute() for name in _opened.pop()]
    # A module is opened as source or as bytecode, and by the first call only.
    paths = [path for path in paths if path.suffix not in (".py", ".pyc")]
    paths += (
        path
        for name, path in module_files().items()
        if not name.startswith("__") and not (is_library(path) or is_pinned(path))
    )
    return value, {
        file_digest(path)
        for path in paths
        if path.is_file()
        and path.parent.name != plan.name
        and not (is_library(path) or any(map(path.is_relative_to, _SYSTEM)))
    }
