"""Worker processes. Each has an executor of its own, so that a crash takes no other with it."""

import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, Self, TypeVar

import loky
from loky.backend.context import LokyContext

from harness.running import worker

T = TypeVar("T")
Item = TypeVar("Item")

Crash = loky.BrokenProcessPool

# Thread count and oneDNN change rounding, so trials never take them from the environment.
TRAINING_SETTINGS = {
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each large tensor back to the kernel, and fault it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
}


def core_count() -> int:
    """Within this process's affinity and its container's limit."""
    return int(loky.cpu_count())


class Pool:
    """Workers start to import Keras at once, while the parent reads the data."""

    def __init__(self, size: int, for_timing: bool = False, user_code: bool = True) -> None:
        self.user_code = user_code
        self._for_timing = for_timing
        self._scratch = tempfile.TemporaryDirectory(prefix="harness-")
        self.scratch = Path(self._scratch.name)
        self._executors = [self._start() for _ in range(size)]

    def __len__(self) -> int:
        return len(self._executors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop_workers()
        self._scratch.cleanup()

    def stop_workers(self) -> None:
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)

    def _start(self) -> Any:
        environment = {
            "KERAS_BACKEND": "tensorflow",
            "TF_CPP_MIN_LOG_LEVEL": os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3"),
            # loky replaces a worker that has grown, and counts mapped data as growth.
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
        } | ({} if self._for_timing else TRAINING_SETTINGS)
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
                    self._executors[number] = self._start()
                yield item, future

    def run_all(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """The calls' results in order. Where several fail, the first one's error is raised."""
        waiting = list(calls)
        order = {id(call): index for index, call in enumerate(waiting)}
        ended = self.drain(lambda _: waiting.pop(0) if waiting else None, operator.call)
        return [future.result() for _, future in sorted(ended, key=lambda e: order[id(e[0])])]
