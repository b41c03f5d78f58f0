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
from harness.workers.child import call_with_copies
from harness.workers.devices import Runtime
from harness.workers.dispatch import Lost
from harness.workers.local import TimingProcesses, start_pool
from harness.workers.machine import Machine, harness_digest
from harness.workers.process import Crash, Library

IDLE_SECONDS = 600
"""A run that was killed cannot say so. One that lives touches its nodes more often."""

_nodes: dict[str, "_Node"] = {}


class _Node:
    def __init__(self, backend: Backend, device: Device, slots: int, library: Library) -> None:
        self.pool = start_pool(backend, device, slots, slots, library)
        self.spawner: TimingProcesses | None = None
        self.calls: set[object] = set()
        self.last_used = time.monotonic()

    def wrapped(self, call: bytes) -> partial[Any]:
        return partial(call_with_copies, self.pool.scratch, call)


@contextmanager
def _using(name: str) -> Iterator[_Node]:
    if (node := _nodes.get(name)) is None:
        raise Lost
    node.calls.add(call := object())
    try:
        yield node
    finally:
        node.last_used = time.monotonic()
        node.calls.remove(call)


def _close_when_idle(name: str) -> None:
    while node := _nodes.get(name):
        if not node.calls and time.monotonic() - node.last_used > IDLE_SECONDS:
            close(name)
        time.sleep(1)


def open_(
    name: str, backend: Backend, device: Device, slots: int, library: Library
) -> tuple[Machine, Runtime, int, str]:
    """Opens a node. Returns its machine, its runtime, its slots, and which harness it has."""
    close(name)
    try:
        _nodes[name] = _Node(backend, device, slots, library)
    except OSError as error:
        # To the run, an OSError means that the connection broke.
        raise InputError(cause(error)) from None
    threading.Thread(target=_close_when_idle, args=(name,), daemon=True).start()
    pool = _nodes[name].pool
    return pool.machine(), pool.runtime, len(pool.slots()), harness_digest()


def touch(*names: str) -> None:
    for name in _nodes.keys() & names:
        with _using(name):
            pass


def receive(name: str, files: Mapping[str, bytes]) -> None:
    with _using(name) as node:
        for place, content in files.items():
            (path := node.pool.scratch / place).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def exchange(
    name: str, slot: int, call: bytes, limit: float, scope: Hashable
) -> tuple[list[bytes], Crash | None]:
    """Returns the replies that came before any crash."""
    replies: list[bytes] = []
    with _using(name) as node:
        try:
            wrapped = pickle.dumps(node.wrapped(call))
            for reply in node.pool.exchange(slot, wrapped, limit, scope):
                replies.append(reply)
        except Crash as crash:
            return replies, crash
    return replies, None


def call_in_new_process(name: str, call: bytes, limit: float | None) -> Any:
    with _using(name) as node:
        node.spawner = node.spawner or node.pool.for_timing()
        return node.spawner.call(node.wrapped(call), limit)


def close(*names: str) -> None:
    for name in names:
        if node := _nodes.pop(name, None):
            if node.spawner:
                node.spawner.close()
            node.pool.close()
