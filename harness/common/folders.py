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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes a folder, after removing those that this user's killed runs have left.

    It is locked while its process lives, which is how a later run can tell that it was left.
    """
    # The mark names the machine, since a folder's lock does not reach others that share the disk.
    mark = f".harness-scratch-{platform.node()}"
    with ExitStack() as stack:
        try:
            for left in list(Path(tempfile.gettempdir()).glob(f"harness-*/{mark}")):
                with suppress(OSError), locked(left.parent, wait=False) as is_held:
                    if is_held and left.parent.lstat().st_uid == os.getuid():
                        shutil.rmtree(left.parent)
            made = tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)
            is_held = stack.enter_context(locked(Path(made.name)))
            folder = Path(stack.enter_context(made))
            # It is marked only once it is locked, or another run could take it for a dead one's.
            if is_held:
                (folder / mark).touch()
        except OSError as error:
            raise InputError(f"{error.strerror}. Make room, or set TMPDIR.") from None
        yield folder
