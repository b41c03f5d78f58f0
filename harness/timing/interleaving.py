"""Processes that take turns at the processor, so that they are timed under the same conditions.

A machine's speed wanders within a second. Two processes that alternate every few milliseconds meet
the same wandering, and it cancels in their ratio.
"""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Client
from typing import Any

from harness.workers.child import listening

Reach = Callable[[Sequence[int]], None]
"""Say how far this process has come, and wait until no other is behind it."""


@dataclass(frozen=True)
class Interleaving:
    """What a process needs to take turns with others."""

    address: str
    order: list[str]
    """The ids of the steps that any of them times."""


@contextmanager
def joined(interleaving: Interleaving | None) -> Iterator[Reach]:
    """Begins when the other processes are waiting. Each waits while this one runs."""
    if interleaving is None:
        yield lambda position: None
        return
    with Client(interleaving.address) as connection:

        def reach(position: Sequence[int]) -> None:
            connection.send_bytes(json.dumps(position).encode())
            connection.recv_bytes()

        reach([])
        yield reach


class _Coordinator:
    """Once all parties wait, lets the one go on that is furthest behind."""

    def __init__(self, parties: int) -> None:
        self._parties = parties
        self._waiting: list[tuple[list[int], Any]] = []
        self._lock = threading.Lock()

    def serve(self, connection: Any) -> None:
        with connection, suppress(EOFError, OSError):
            while True:
                position = json.loads(connection.recv_bytes())
                with self._lock:
                    # A tie goes to the last to come. That gives A B B A, in which a drift cancels.
                    self._waiting.insert(0, (position, connection))
                    self._call_next()

    def leave(self) -> None:
        with self._lock:
            self._parties -= 1
            self._call_next()

    def _call_next(self) -> None:
        if self._waiting and len(self._waiting) >= self._parties:
            behind = min(self._waiting, key=lambda waiting: waiting[0])
            self._waiting.remove(behind)
            # One that was killed while it waited is followed by another, or its party leaves.
            with suppress(OSError):
                behind[1].send_bytes(b"")


def take_turns(parties: Sequence[Callable[[str], object]]) -> None:
    """Call each with the address at which its processes attend, one after another."""
    coordinator = _Coordinator(len(parties))
    ended = threading.Event()

    def admit() -> None:
        while True:
            connection = listener.accept()
            if ended.is_set():
                return connection.close()
            threading.Thread(target=coordinator.serve, args=(connection,), daemon=True).start()

    def take_part(party: Callable[[str], object]) -> None:
        try:
            party(str(listener.address))
        finally:
            coordinator.leave()

    with listening(len(parties) + 1) as listener:
        acceptor = threading.Thread(target=admit, daemon=True)
        acceptor.start()
        try:
            with ThreadPoolExecutor(len(parties)) as threads:
                list(threads.map(take_part, parties))
        finally:
            ended.set()
            Client(listener.address).close()
            acceptor.join()
