"""The far end of a `Process`: it takes calls from its parent, and forks when asked to."""

import ctypes
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from types import GeneratorType
from typing import Any, NoReturn

import cloudpickle

from harness.errors import cause

_LONGEST_FOLDER = 70
"""A socket's whole path may have about 100 bytes."""


@contextmanager
def listening(backlog: int = 1) -> Iterator[Listener]:
    """Listens at an address that only this user can reach."""
    parent = None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        address = None if sys.platform == "win32" else f"{folder}/socket"
        with Listener(address, backlog=backlog) as listener:
            yield listener


ITEM, VALUE, LAST_VALUE, ERROR = b"+", b"=", b".", b"!"
"""The first byte of a reply. A call that is a generator gives items before its value."""

_PR_SET_PDEATHSIG = 1
copies: list[Path] = []
"""On another machine than the run's, the folder that holds the files that were sent."""
_connections: list[Any] = []
_retired = threading.Event()


def call_with_copies(folder: Path, call: bytes) -> Any:
    copies[:] = [folder]
    return pickle.loads(call)()


def retire() -> None:
    """Asks the parent to replace this process once the present call has ended."""
    _retired.set()


def serve(connection: Any, parent: int, scratch: str | None) -> NoReturn:
    threading.Thread(target=_exit_with, args=(parent, scratch), daemon=True).start()
    _answer(connection)
    _exit_with(parent, scratch)


def _exit_with(parent: int, scratch: str | None) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.2)
    # A parent that was killed has left its copy of the data there.
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _answer(connection: Any) -> None:
    _connections.append(connection)
    with suppress(EOFError, OSError):
        while True:
            for reply in _replies(connection.recv_bytes()):
                # What the user's code printed would be lost when this process is killed.
                with suppress(OSError, ValueError):
                    sys.stdout.flush()
                connection.send_bytes(reply)


def _replies(call: bytes) -> Iterator[bytes]:
    try:
        value = pickle.loads(call)()
        if isinstance(value, GeneratorType):
            yield from (ITEM + pickle.dumps(item) for item in value)
            value = None
        yield (LAST_VALUE if _retired.is_set() else VALUE) + cloudpickle.dumps(value)
    except (Exception, SystemExit) as error:
        yield ERROR + _portable(error)


def _portable(error: BaseException) -> bytes:
    """The parent can rebuild only the exceptions whose classes it has."""
    module = type(error).__module__.partition(".")[0]
    known = module in ("builtins", "harness") and isinstance(error, Exception)
    sent = error if known else RuntimeError(cause(error))
    return pickle.dumps((sent, "".join(traceback.format_exception(error))))


def fork(address: str) -> int:
    """Start a copy of this process that answers at `address`. Linux only."""
    parent = os.getpid()
    with Client(address) as connection, warnings.catch_warnings():
        # Python warns of any other thread. This process's only sleep or wait for work.
        warnings.simplefilter("ignore", DeprecationWarning)
        if child := os.fork():
            return child
        own = type(connection)(os.dup(connection.fileno()))
    try:
        _connections.pop().close()
        # Unlike a watching thread, this also ends a process that hangs with Python's lock held.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            # When memory runs out, the kernel then takes a worker and not the run.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if os.getppid() == parent:
            _answer(own)
    finally:
        os._exit(0)


def exit_status(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
