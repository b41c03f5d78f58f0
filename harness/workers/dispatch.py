"""Giving calls to workers, wherever those are."""

import queue
import threading
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import cloudpickle

from harness.errors import InputError
from harness.workers import child
from harness.workers.devices import Runtime
from harness.workers.machine import Machine
from harness.workers.process import Crash, Library, value_of

T = TypeVar("T")
Item = TypeVar("Item")

LEAST_TIME_LIMIT = 3600.0
"""In seconds, for any call, unless the user sets a limit."""
_MOST_LOSSES = 3


class Lost(Exception):
    """A worker has left the cluster, and none of its call's replies had arrived."""


@dataclass(frozen=True)
class Task(Generic[Item]):
    item: Item
    call: Callable[[], object]
    limit: float
    scope: Hashable = None
    """A process takes tasks of one scope only. None is for those that run no code of the user's."""


@dataclass(frozen=True)
class Reply(Generic[Item]):
    item: Item
    slot: Hashable
    last: bool
    """False for each thing that a generator yields."""
    value: Any = None
    error: BaseException | None = None


class NewProcesses(Protocol):
    def call(self, work: Callable[[], T], limit: float | None = None) -> T:
        """Returns what `work` gives in a process of its own. Raises `Crash`."""


class Workers(ExitStack):
    """A *slot* takes one call at a time, and outlasts the processes that serve it."""

    runtime: Runtime
    library: Library
    scratch: Path

    @abstractmethod
    def slots(self) -> Sequence[Hashable]:
        """Returns at least one slot. The slots may change between calls."""

    @abstractmethod
    def exchange(self, slot: Any, call: bytes, limit: float, scope: Hashable) -> Iterator[bytes]:
        """Yields a call's replies, each within `limit` seconds. Raises `Crash` or `Lost`."""

    @abstractmethod
    def machine(self, slot: Any = None) -> Machine:
        """Describes a slot's machine, or by default the one that times steps for the report."""

    def cores(self) -> int:
        """Counts the cores of the machine that the report describes."""
        return int(self.machine().environment["cores"])

    @abstractmethod
    def for_timing(self) -> AbstractContextManager[NewProcesses]: ...

    @abstractmethod
    def nearby(self) -> "Workers":
        """Workers that see this process's files."""

    @abstractmethod
    def share(self, files: Callable[[], Mapping[str, bytes]]) -> None:
        """Sends files, by their paths in `child.copies`, to workers that cannot see `scratch`."""

    @abstractmethod
    def allow_for(self, trial_bytes: int) -> None:
        """Use no more workers than can hold such trials, unless the user chose their number."""

    def drain(
        self, take: Callable[[Hashable], Task[Item] | None], most: int | None = None
    ) -> Iterator[Reply[Item]]:
        """Give each idle slot `take(slot)`, to at most `most` at once, and yield the replies."""
        replies: queue.SimpleQueue[Reply[Item]] = queue.SimpleQueue()
        running: dict[Hashable, Task[Item]] = {}
        orphans: deque[Task[Item]] = deque()
        losses: Counter[int] = Counter()
        while True:
            for slot in self.slots():
                if slot not in running and len(running) != most:
                    if not (task := orphans.popleft() if orphans else take(slot)):
                        break
                    running[slot] = task
                    arguments = slot, task, cloudpickle.dumps(task.call), replies.put
                    threading.Thread(target=self._attend, args=arguments, daemon=True).start()
            if not running:
                return
            # Slots may be added meanwhile.
            with suppress(queue.Empty):
                while not (reply := replies.get(timeout=1)).last:
                    yield reply
                task = running.pop(reply.slot)
                if not isinstance(reply.error, Lost):
                    losses.pop(id(task), None)
                    yield reply
                elif (count := losses.pop(id(task), 0) + 1) < _MOST_LOSSES:
                    losses[id(task)] = count
                    orphans.append(task)
                else:
                    crash = Crash(f"was lost with its Dask worker {count} times")
                    yield Reply(task.item, reply.slot, True, error=crash)

    def _attend(
        self, slot: Hashable, task: Task[Item], call: bytes, put: Callable[[Reply[Item]], None]
    ) -> None:
        try:
            for reply in self.exchange(slot, call, task.limit, task.scope):
                if reply[:1] == child.ITEM:
                    put(Reply(task.item, slot, False, value_of(reply)))
            put(Reply(task.item, slot, True, value_of(reply)))
        except BaseException as error:
            put(Reply(task.item, slot, True, error=error))

    def until_failure(self, tasks: Iterable[Task[int]]) -> Iterator[Reply[int]]:
        """Starts no task after one has failed. The first task's failure is then the last reply."""
        waiting, failed = deque(tasks), []
        for reply in self.drain(lambda _: waiting.popleft() if waiting else None):
            if reply.error:
                waiting.clear()
                failed.append(reply)
            else:
                yield reply
        yield from sorted(failed, key=lambda reply: reply.item)[:1]

    def run_all(
        self, calls: Iterable[Callable[[], T]], limit: float | None = None, scope: Hashable = None
    ) -> list[T]:
        """Returns the calls' results in order, or raises the error of the first that failed."""
        tasks = (Task(n, call, limit or LEAST_TIME_LIMIT, scope) for n, call in enumerate(calls))
        ended = list(self.until_failure(tasks))
        if ended and ended[-1].error:
            raise ended[-1].error
        return [reply.value for reply in sorted(ended, key=lambda reply: reply.item)]

    def ask(self, call: Callable[[], T], scope: Hashable = None) -> T:
        """Returns the result of one call that runs the user's code, however long it takes."""
        try:
            return self.run_all([call], float("inf"), scope)[0]
        except Crash as crash:
            raise InputError(f"the worker's process {crash}.") from None
