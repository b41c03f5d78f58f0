"""Processes in which nothing has run yet, with the user's own settings."""

import sys
from collections.abc import Callable, Mapping
from typing import Protocol, Self, TypeVar

from harness.running.devices import Runtime
from harness.running.process import Spawner
from harness.running.start_up import OwnCode

T = TypeVar("T")


def can_fork(runtime: Runtime) -> bool:
    """CUDA does not survive a fork, and neither do macOS's system libraries."""
    return sys.platform == "linux" and not runtime.gpus


class Fresh(Protocol):
    def call(self, work: Callable[[], T], limit: float | None = None) -> T:
        """What `work` returns in a process of its own. Raises `Crash`."""


class FreshProcesses:
    def __init__(
        self, runtime: Runtime, code: OwnCode, variables: Mapping[str, str] | None = None
    ) -> None:
        self.runtime = runtime
        self.code = code
        environment = runtime.environment(0, training=False) | dict(variables or {})
        self._spawner = Spawner(environment, False, code, can_fork(runtime))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._spawner.close()

    def wait_until_idle(self) -> None:
        self._spawner.wait_until_idle()

    def call(self, work: Callable[[], T], limit: float | None = None) -> T:
        process = self._spawner.start()
        try:
            return process.call(work, limit)
        finally:
            process.end()
