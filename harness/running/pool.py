"""Workers on this machine. Each is a process of its own, so that a crash takes no other with it."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.errors import InputError
from harness.options import Backend, Device
from harness.running import serving, start_up
from harness.running.capacity import free_memory, worker_count
from harness.running.devices import Runtime, find_gpus, require_installed
from harness.running.fresh import FreshProcesses, can_fork
from harness.running.process import Crash, Process, Spawner
from harness.running.start_up import OwnCode
from harness.running.workers import Workers
from harness.scratch import scratch_folder

if TYPE_CHECKING:
    from harness.running.environment import Machine
    from harness.running.handover import Luggage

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
                if reply[:1] == serving.LAST_VALUE or (scope and reply[:1] == serving.ERROR):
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
        code: OwnCode = OwnCode.ANY,
        runtime: Runtime | None = None,
        most: int | None = None,
    ) -> None:
        self.runtime = runtime or Runtime()
        self.code = code
        self._scratch = scratch_folder()
        self.scratch = Path(self._scratch.name)
        self._free = None if size else free_memory()
        forks = can_fork(self.runtime)

        def spawner(number: int) -> Spawner:
            variables = self.runtime.environment(number, training=True)
            return Spawner(variables, True, code, forks, self.scratch)

        first = spawner(0)
        size = size or worker_count(self._free or 0)
        self._used = min(size, most or size)
        self._slots = [
            _Slot(first if forks or not number else spawner(number), _ALLOWED_GROWTH[forks])
            for number in range(self._used)
        ]

    def slots(self) -> range:
        return range(self._used)

    def exchange(self, slot: int, call: bytes, limit: float, scope: Hashable) -> Iterator[bytes]:
        return self._slots[slot].exchange(call, limit, scope)

    def machine(self, slot: object = None) -> "Machine":
        return self._machine

    @cached_property
    def _machine(self) -> "Machine":
        from harness.running.environment import describe_machine

        return describe_machine(self.runtime)

    def rest(self) -> None:
        """Leave the machine to timing."""
        for slot in self._slots:
            if self.runtime.gpus:
                # An idle worker keeps the card's memory.
                slot.end()
            slot.spawner.wait_until_idle()

    def for_timing(self) -> FreshProcesses:
        self.rest()
        return FreshProcesses(self.runtime, self.code)

    def nearby(self) -> Self:
        return self

    def share(self, plan: Path, luggage: "Luggage") -> None:
        """They see the same files."""

    def allow_for(self, trial_bytes: int) -> None:
        if self._free is not None:
            self._used = min(len(self._slots), worker_count(self._free, trial_bytes))

    def close(self) -> None:
        for slot in self._slots:
            slot.spawner.close()
        for slot in self._slots:
            slot.end()
        self._scratch.cleanup()


def start_pool(
    backend: Backend, device: Device, jobs: int | None, most: int, code: OwnCode
) -> Pool:
    """One worker a GPU where the backend can use them, else one a core; never more than `most`."""
    require_installed(backend)
    cards = find_gpus()
    reason = "--device cpu was given"
    if cards and device != "cpu":
        size = min(jobs or len(cards), len(cards))
        pool = Pool(size, code, Runtime(backend, tuple(cards)), most)
        name = None
        try:
            # A backend whose CUDA libraries are broken raises, or takes its process down.
            with suppress(RuntimeError, Crash):
                [name] = pool.run_all([start_up.gpu_name])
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
    return Pool(jobs, code, Runtime(backend, unused_gpu=unused), most)
