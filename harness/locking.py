"""Keeping two runs out of each other's way."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path | None, wait: bool = True) -> Iterator[bool]:
    """Gives whether the lock is held. It leaves no file, and ends when its process does."""
    with ExitStack() as stack:
        is_held = False
        if folder and sys.platform != "win32":
            import fcntl

            # Some network file systems lock no folders.
            with suppress(OSError):
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_held = True
        yield is_held
