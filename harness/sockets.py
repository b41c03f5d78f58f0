"""Where a process waits for those that it has started."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Listener

_LONGEST_FOLDER = 70
"""A socket's whole path may have about 100 bytes."""


@contextmanager
def listening(backlog: int = 1) -> Iterator[Listener]:
    """At an address that only this user can reach."""
    parent = None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        address = None if sys.platform == "win32" else f"{folder}/socket"
        with Listener(address, backlog=backlog) as listener:
            yield listener
