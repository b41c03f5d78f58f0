"""What a run keeps on a Dask worker: a local pool, and its copy of the data and the code.

Trials run in the pool's processes, never in Dask's own. So they get the same threads, time limits
and recycling as on one machine, and a crash costs no Dask worker.
"""

import pickle
import threading
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from harness.errors import InputError, cause
from harness.options import Backend, Device
from harness.running.devices import Runtime
from harness.running.environment import Machine, harness_digest
from harness.running.fresh import FreshProcesses
from harness.running.handover import call_with_copies, unpack
from harness.running.pool import start_pool
from harness.running.process import Crash
from harness.running.start_up import OwnCode
from harness.running.workers import Lost

IDLE_SECONDS = 600
"""A run that was killed cannot say so. One that lives touches its outposts more often."""

_outposts: dict[str, "_Outpost"] = {}


class _Outpost:
    def __init__(self, backend: Backend, device: Device, slots: int, code: OwnCode) -> None:
        self.pool = start_pool(backend, device, slots, slots, code)
        self.fresh: FreshProcesses | None = None
        self.calls: set[object] = set()
        self.last_used = time.monotonic()

    def wrapped(self, call: bytes) -> partial[Any]:
        return partial(call_with_copies, self.pool.scratch, call)


@contextmanager
def _using(name: str) -> Iterator[_Outpost]:
    if (outpost := _outposts.get(name)) is None:
        raise Lost
    outpost.calls.add(call := object())
    try:
        yield outpost
    finally:
        outpost.last_used = time.monotonic()
        outpost.calls.remove(call)


def _close_when_idle(name: str) -> None:
    while outpost := _outposts.get(name):
        if not outpost.calls and time.monotonic() - outpost.last_used > IDLE_SECONDS:
            close(name)
        time.sleep(1)


def open_(
    name: str, backend: Backend, device: Device, slots: int, code: OwnCode
) -> tuple[Machine, Runtime, int, str]:
    """Its machine, its runtime, its number of slots, and which harness it has."""
    close(name)
    try:
        _outposts[name] = _Outpost(backend, device, slots, code)
    except OSError as error:
        # To the run, an OSError means that the connection broke.
        raise InputError(cause(error)) from None
    threading.Thread(target=_close_when_idle, args=(name,), daemon=True).start()
    pool = _outposts[name].pool
    return pool.machine(), pool.runtime, len(pool.slots()), harness_digest()


def touch(*names: str) -> None:
    for name in _outposts.keys() & names:
        with _using(name):
            pass


def receive(name: str, files: Mapping[str, bytes]) -> None:
    with _using(name) as outpost:
        unpack(files, outpost.pool.scratch)


def exchange(
    name: str, slot: int, call: bytes, limit: float, scope: Hashable
) -> tuple[list[bytes], Crash | None]:
    """The replies that came before any crash."""
    replies: list[bytes] = []
    with _using(name) as outpost:
        try:
            wrapped = pickle.dumps(outpost.wrapped(call))
            for reply in outpost.pool.exchange(slot, wrapped, limit, scope):
                replies.append(reply)
        except Crash as crash:
            return replies, crash
    return replies, None


def call_fresh(name: str, call: bytes, limit: float | None) -> Any:
    with _using(name) as outpost:
        outpost.fresh = outpost.fresh or outpost.pool.for_timing()
        return outpost.fresh.call(outpost.wrapped(call), limit)


def close(*names: str) -> None:
    for name in names:
        if outpost := _outposts.pop(name, None):
            if outpost.fresh:
                outpost.fresh.close()
            outpost.pool.close()
