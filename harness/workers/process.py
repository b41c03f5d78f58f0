"""Processes that have imported Keras, and answer calls.

The libraries' pools will not do: multiprocessing's fork server runs the user's script again, none
can end one call that hangs, and none may be started inside a Dask worker.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import cloudpickle
import psutil

from harness.workers import child
from harness.workers.child import listening

T = TypeVar("T")

# It connects before it imports anything that could fail, so that no one waits for it in vain.
# Ctrl-C reaches the whole process group; the parent decides what follows.
_MAIN = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
from multiprocessing.connection import Client
connection = Client(sys.argv[1])
sys.path[:], parent, scratch = connection.recv()
from harness.workers.child import serve
serve(connection, parent, scratch)
"""


class Library(Protocol):
    """What every process imports before its first call."""

    def load(self, training: bool) -> None:
        """Imports it without running an operation, so that the process can then be forked."""

    def gpu_name(self) -> str | None: ...


class Crash(Exception):
    """A process ended during a call. The message completes "its process ..."."""


class Killed(Crash):
    """A process got SIGKILL, which is what the system sends when memory runs out."""


class TimedOut(Crash):
    pass


def _crash(status: int | None) -> Crash:
    if status is None:
        return Crash("crashed")
    if status >= 0:
        return Crash(f"exited with status {status}")
    if -status == signal.SIGKILL:
        return Killed("was killed, most likely for lack of memory")
    return Crash(f"crashed ({signal.strsignal(-status)})")


def value_of(reply: bytes) -> Any:
    value = pickle.loads(memoryview(reply)[1:])
    if reply[:1] == child.ERROR:
        error, trace = value
        raise error from RuntimeError(f"in a worker:\n{trace}")
    return value


class Process:
    def __init__(self, connection: Any, pid: int, wait: Callable[[], int | None]) -> None:
        self._connection = connection
        self._process = psutil.Process(pid)
        self._wait = wait
        self._ending = threading.Lock()

    def send(self, call: bytes) -> None:
        # If it has died, reading the reply will say how.
        with suppress(OSError):
            self._connection.send_bytes(call)

    def replies(self, limit: float | None = None) -> Iterator[bytes]:
        """To the call that was sent. `limit` is the seconds that each may take."""
        while (reply := self._receive(limit))[:1] == child.ITEM:
            yield reply
        yield reply

    def call(self, call: Callable[[], T], limit: float | None = None) -> T:
        self.send(cloudpickle.dumps(call))
        return cast("T", value_of(self._receive(limit)))

    def _receive(self, limit: float | None) -> bytes:
        began = time.monotonic()
        with suppress(EOFError, OSError, psutil.Error):
            # A process that it started may hold the connection open after it has died.
            while not self._connection.poll(min(1, limit or 1)):
                if self._process.status() == psutil.STATUS_ZOMBIE:
                    raise EOFError
                if limit and time.monotonic() - began >= limit:
                    self.end()
                    raise TimedOut(f"was stopped at the time limit of {limit:g} s")
            return cast("bytes", self._connection.recv_bytes())
        raise _crash(self.end())

    def memory(self) -> int:
        """Returns the process's bytes, less those of files that it maps."""
        with suppress(psutil.Error):
            used = self._process.memory_info()
            return int(used.rss - getattr(used, "shared", 0))
        return 0

    def kill(self) -> None:
        """With all that it has started. Any thread may call this."""
        with suppress(psutil.Error):
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()

    def end(self) -> int | None:
        """Ends the process and returns its status. Two threads may call this at once."""
        self.kill()
        with self._ending:
            self._connection.close()
            wait, self._wait = self._wait, lambda: None
        return wait()


class Spawner:
    """Starts processes with one environment. Its first begins to import Keras at once.

    With `forks`, that one runs nothing and the others are copies of it, which start in a
    hundredth of the time and share its memory.
    """

    def __init__(
        self,
        variables: Mapping[str, str],
        training: bool,
        library: Library,
        forks: bool,
        scratch: Path | None = None,
    ) -> None:
        self._variables = variables
        self._load = partial(library.load, training)
        self._forks = forks
        self._scratch = scratch and str(scratch)
        self._lock = threading.RLock()
        self._closed = False
        self._first: Process | None = None
        self._launch()

    def _launch(self) -> Process:
        if self._closed:
            raise Crash("was stopped")
        with listening() as listener:
            started = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, str(listener.address)],
                env=os.environ | dict(self._variables),
                stdin=subprocess.DEVNULL,
            )
            connection = listener.accept()
        connection.send((sys.path, os.getpid(), self._scratch))
        self._first, self._loaded = Process(connection, started.pid, started.wait), False
        self._first.send(cloudpickle.dumps(self._load))
        return self._first

    def wait_until_idle(self) -> None:
        """Return when no import is under way, which would disturb another's timing."""
        if self._first:
            self._ready()

    def _ready(self) -> Process:
        """Returns the first process, once its imports have ended."""
        with self._lock:
            first = self._first or self._launch()
            if not self._loaded:
                try:
                    value_of(next(first.replies()))
                except Exception:
                    first.end()
                    self._first = None
                    raise
                self._loaded = True
            return first

    def start(self) -> Process:
        with self._lock:
            first = self._ready()
            if not self._forks:
                self._first = None
                return first
            with listening() as listener:
                fork = partial(child.fork, str(listener.address))
                try:
                    pid = first.call(fork)
                except Crash:
                    self._first = None
                    first = self._ready()
                    pid = first.call(fork)
                return Process(listener.accept(), pid, partial(self._wait_for, first, pid))

    def _wait_for(self, parent: Process, pid: int) -> int | None:
        with self._lock, suppress(Crash):
            return parent.call(partial(child.exit_status, pid))
        return None

    def close(self) -> None:
        self._closed = True
        if first := self._first:
            # Another thread may be waiting for it, with the lock.
            first.kill()
            with self._lock:
                first.end()
