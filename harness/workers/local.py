"""Workers on this machine. Each is a process of its own, so a crash takes no other with it."""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Self, TypeVar

from harness.common.folders import scratch_folder
from harness.errors import InputError
from harness.options import Backend, Device
from harness.workers import child
from harness.workers.devices import Runtime, find_gpus, require_installed
from harness.workers.dispatch import Workers
from harness.workers.machine import Machine, describe_machine, free_memory, worker_count
from harness.workers.process import Crash, Library, Process, Spawner

T = TypeVar("T")


def can_fork(runtime: Runtime) -> bool:
    """CUDA does not survive a fork, and neither do macOS's system libraries."""
    return sys.platform == "linux" and not runtime.gpus


class TimingProcesses(Spawner, AbstractContextManager["TimingProcesses"]):
    """Runs each call in a new process, with the user's own threads and settings."""

    def __init__(
        self, runtime: Runtime, library: Library, variables: Mapping[str, str] | None = None
    ) -> None:
        self.runtime = runtime
        self.library = library
        environment = runtime.environment(0, training=False) | dict(variables or {})
        super().__init__(environment, False, library, can_fork(runtime))

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, work: Callable[[], T], limit: float | None = None) -> T:
        process = self.start()
        try:
            return process.call(work, limit)
        finally:
            process.end()


_SETTLING_CALLS = 6
_ALLOWED_GROWTH = {True: 64 << 20, False: 256 << 20}
"""By whether workers are forked. One that is not takes seconds to replace."""


class _Slot:
    """Replaces its process when that has died or grown, or has served another scope."""

    def __init__(self, spawner: Spawner, allowed_growth: int) -> None:
        self.spawner = spawner
        self.process: Process | None = None
        self._allowed_growth = allowed_growth
        self._calls = self._settled = 0
        self._scope: Hashable = None

    def exchange(self, call: bytes, limit: float, scope: Hashable) -> Iterator[bytes]:
        if self.process and (scope != self._scope or self._is_spent(self.process.memory())):
            self.end()
        if self.process is None:
            self.process, self._calls, self._scope = self.spawner.start(), 0, scope
        self._calls += 1
        try:
            self.process.send(call)
            for reply in self.process.replies(limit):
                # The user's code may have failed halfway through setting something.
                if reply[:1] == child.LAST_VALUE or (scope and reply[:1] == child.ERROR):
                    self.end()
                yield reply
        except Crash:
            self.process = None
            raise

    def _is_spent(self, memory: int) -> bool:
        if self._calls <= _SETTLING_CALLS:
            self._settled = memory
        return not memory or memory - self._settled > max(self._allowed_growth, self._settled // 10)

    def end(self) -> None:
        if process := self.process:
            self.process = None
            process.end()


class Pool(Workers):
    """Keras is imported at once, while the parent reads the data.

    Without a `size` it has a worker a core, as far as memory allows; never more than `most`.
    """

    def __init__(
        self,
        size: int | None,
        library: Library,
        runtime: Runtime | None = None,
        most: int | None = None,
    ) -> None:
        super().__init__()
        self.runtime = runtime or Runtime()
        self.library = library
        self.scratch = self.enter_context(scratch_folder())
        self._free = None if size else free_memory()
        forks = can_fork(self.runtime)

        def spawner(number: int) -> Spawner:
            variables = self.runtime.environment(number, training=True)
            return Spawner(variables, True, library, forks, self.scratch)

        first = spawner(0)
        size = size or worker_count(self._free or 0)
        self._used = min(size, most or size)
        self._slots = [
            _Slot(first if forks or not number else spawner(number), _ALLOWED_GROWTH[forks])
            for number in range(self._used)
        ]
        self.callback(self._stop)

    def slots(self) -> range:
        return range(self._used)

    def exchange(self, slot: int, call: bytes, limit: float, scope: Hashable) -> Iterator[bytes]:
        return self._slots[slot].exchange(call, limit, scope)

    def machine(self, slot: object = None) -> Machine:
        return self._machine

    @cached_property
    def _machine(self) -> Machine:
        return describe_machine(self.runtime)

    def rest(self) -> None:
        """Leave the machine to timing."""
        for slot in self._slots:
            if self.runtime.gpus:
                # An idle worker keeps the card's memory.
                slot.end()
            slot.spawner.wait_until_idle()

    def for_timing(self) -> TimingProcesses:
        self.rest()
        return TimingProcesses(self.runtime, self.library)

    def nearby(self) -> Self:
        return self

    def share(self, files: Callable[[], Mapping[str, bytes]]) -> None:
        """They see the same files."""

    def allow_for(self, trial_bytes: int) -> None:
        if self._free is not None:
            self._used = min(len(self._slots), worker_count(self._free, trial_bytes))

    def _stop(self) -> None:
        for slot in self._slots:
            slot.spawner.close()
        for slot in self._slots:
            slot.end()


def start_pool(
    backend: Backend, device: Device, jobs: int | None, most: int, library: Library
) -> Pool:
    """Starts a worker for each GPU that the backend can use, or each core, up to `most`."""
    require_installed(backend)
    cards = find_gpus()
    reason = "--device cpu was given"
    if cards and device != "cpu":
        size = min(jobs or len(cards), len(cards))
        pool = Pool(size, library, Runtime(backend, tuple(cards)), most)
        name = None
        try:
            # A backend whose CUDA libraries are broken raises, or takes its process down.
            with suppress(RuntimeError, Crash):
                [name] = pool.run_all([library.gpu_name])
        finally:
            if name is None:
                pool.close()
        if name:
            pool.runtime = Runtime(backend, tuple(cards), name)
            return pool
        reason = f"{backend} cannot use it. Install the cuda extra"
    card = next(iter(cards.values()), None)
    if device == "gpu":
        problem = f"this machine has a GPU ({card}), but {reason}" if card else "no GPU was found"
        raise InputError(f"--device gpu: {problem}. Use --device cpu to run without one.")
    unused = (
        f"This ran on the CPU, though the machine has a GPU ({card}): {reason}." if card else None
    )
    return Pool(jobs, library, Runtime(backend, unused_gpu=unused), most)
