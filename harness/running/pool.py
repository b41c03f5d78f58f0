"""Worker processes. Each has an executor of its own, so that a crash takes no other with it."""

import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import loky
from loky.backend.context import LokyContext

from harness.errors import InputError
from harness.options import Backend, Device
from harness.running import worker
from harness.running.devices import Runtime, find_gpus, require_installed

T = TypeVar("T")
Item = TypeVar("Item")

Crash = loky.BrokenProcessPool


def core_count() -> int:
    """Within this process's affinity and its container's limit."""
    return int(loky.cpu_count())


class Pool:
    """Workers start to import Keras at once, while the parent reads the data."""

    def __init__(
        self,
        size: int,
        for_timing: bool = False,
        user_code: bool = True,
        runtime: Runtime | None = None,
    ) -> None:
        self.runtime = runtime or Runtime()
        self.user_code = user_code
        self._for_timing = for_timing
        self._scratch = tempfile.TemporaryDirectory(prefix="harness-")
        self.scratch = Path(self._scratch.name)
        self._executors = [self._start(number) for number in range(size)]

    def __len__(self) -> int:
        return len(self._executors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)
        self._scratch.cleanup()

    def _start(self, number: int) -> Any:
        environment = self.runtime.environment(number, training=not self._for_timing)
        # loky replaces a worker that has grown, and counts mapped data as growth.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
        # Named outright, since joblib registers its own copy of loky as the default.
        executor = loky.ProcessPoolExecutor(
            1,
            context=LokyContext(),
            initializer=worker.start,
            initargs=(os.getpid(),),
            env=environment,
        )
        executor.submit(worker.load_keras, not self._for_timing, self.user_code)
        return executor

    def drain(
        self, take: Callable[[int], Item | None], work: Callable[[Item], T]
    ) -> Iterator[tuple[Item, Future[T]]]:
        """Give each idle worker `take(its number)`, and yield items as their work ends."""
        running: dict[Future[T], tuple[int, Item]] = {}
        while True:
            busy = {number for number, _ in running.values()}
            for number in range(len(self)):
                if number not in busy and (item := take(number)) is not None:
                    running[self._executors[number].submit(work, item)] = number, item
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, item = running.pop(future)
                if isinstance(future.exception(), Crash):
                    self._executors[number] = self._start(number)
                yield item, future

    def ask(self, call: Callable[[], T]) -> T:
        """The result of one call that runs the user's code or model."""
        try:
            return self.run_all([call])[0]
        except Crash:
            raise InputError("the worker's process died. It may have run out of memory.") from None

    def run_all(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """The calls' results in order. Where several fail, the first one's error is raised."""
        waiting = list(calls)
        order = {id(call): index for index, call in enumerate(waiting)}
        ended = self.drain(lambda _: waiting.pop(0) if waiting else None, operator.call)
        return [future.result() for _, future in sorted(ended, key=lambda e: order[id(e[0])])]


def start_pool(
    backend: Backend, device: Device, jobs: int | None, most: int, user_code: bool
) -> Pool:
    """One worker a GPU where the backend can use them, else one a core; never more than `most`."""
    require_installed(backend)
    cards = find_gpus()
    reason = "--device cpu was given"
    if cards and device != "cpu":
        size = min(jobs or len(cards), len(cards), most)
        pool = Pool(size, user_code=user_code, runtime=Runtime(backend, tuple(cards)))
        name = None
        try:
            # A backend whose CUDA libraries are broken raises, or takes its process down.
            with suppress(RuntimeError, Crash):
                [name] = pool.run_all([worker.gpu_name])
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
    runtime = Runtime(backend, unused_gpu=unused)
    return Pool(min(jobs or core_count(), most), user_code=user_code, runtime=runtime)
