"""Processes in which nothing has run yet, with the user's own settings."""

import importlib
import os
import pickle
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar, cast

import cloudpickle

from harness.running import worker
from harness.running.devices import Runtime
from harness.running.pool import Crash, Pool

T = TypeVar("T")


@dataclass(frozen=True)
class _WithVariables(Runtime):
    variables: Mapping[str, str] = field(default_factory=dict)

    def environment(self, worker: int, training: bool) -> dict[str, str]:
        return super().environment(worker, training) | dict(self.variables)


def can_fork(runtime: Runtime) -> bool:
    """CUDA does not survive a fork, and neither do macOS's system libraries."""
    return sys.platform == "linux" and not runtime.gpus


class FreshProcesses:
    """Forks each from one parent that has imported Keras and run nothing, where that is safe."""

    def __init__(
        self, runtime: Runtime, user_code: bool, variables: Mapping[str, str] | None = None
    ) -> None:
        self.runtime = runtime
        self.user_code = user_code
        changed = _WithVariables(runtime.backend, runtime.gpus, variables=variables or {})
        self._start = partial(Pool, 1, for_timing=True, user_code=user_code, runtime=changed)
        self._parent = self._start() if can_fork(runtime) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._parent is not None:
            self._parent.close()

    def wait_until_idle(self) -> None:
        """Return when the parent's imports have ended, which would disturb another's timing."""
        if self._parent is not None:
            self._parent.run_all([os.getpid])

    def call(self, work: Callable[[], T]) -> T | None:
        """What `work` returns in a process of its own. None if that process dies."""
        try:
            if self._parent is not None:
                # Unpickled only in the child, in case that imports the user's code.
                [answer] = self._parent.run_all([partial(_in_fork, cloudpickle.dumps(work))])
                return cast("T | None", answer)
            with self._start() as pool:
                return pool.run_all([work])[0]
        except Crash:
            return None


def _in_fork(work: bytes) -> Any:
    # Imported here, it is imported once for all children.
    importlib.import_module("harness.training.timing")
    parent = os.getpid()
    with tempfile.TemporaryFile() as answer, warnings.catch_warnings():
        # Python warns of any other thread. This process's only sleep or wait for work.
        warnings.simplefilter("ignore", DeprecationWarning)
        if (child := os.fork()) == 0:
            status = 1
            try:
                worker.start(parent)
                pickle.dump(pickle.loads(work)(), answer)
                answer.flush()
                status = 0
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(status)
        if os.waitpid(child, 0)[1] != 0:
            return None
        answer.seek(0)
        return pickle.load(answer)
