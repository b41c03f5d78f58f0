"""Locks on folders, and temporary folders that may hold copies of the user's data."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.errors import InputError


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


_PREFIX = "harness-"
_MARK = ".harness-scratch"


class Scratch:
    """A folder that is locked while its process lives, so that a later run can tell it is left."""

    def __init__(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self.name = folder.name
        self._stack = ExitStack()
        is_held = self._stack.enter_context(locked(Path(self.name)))
        self._stack.enter_context(folder)
        # It is marked only once it is locked, or another run could take it for a dead one's.
        if is_held:
            Path(self.name, _mark()).touch()

    def cleanup(self) -> None:
        self._stack.close()

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *exception: object) -> None:
        self.cleanup()


def _mark() -> str:
    """Names the machine too, since a folder's lock does not reach others that share the disk."""
    return f"{_MARK}-{platform.node()}"


def scratch_folder() -> Scratch:
    """Makes a folder, after removing those that this user's killed runs have left."""
    try:
        for mark in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_mark()}")):
            with suppress(OSError), locked(mark.parent, wait=False) as is_held:
                if is_held and mark.parent.lstat().st_uid == os.getuid():
                    shutil.rmtree(mark.parent)
        return Scratch()
    except OSError as error:
        raise InputError(f"{error.strerror}. Make room, or set TMPDIR.") from None
