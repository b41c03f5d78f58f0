"""How to run, as opposed to what."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness.errors import InputError

EngineChoice = Literal["auto", "compiled", "fit"]
Backend = Literal["tensorflow", "jax"]
Device = Literal["auto", "cpu", "gpu"]

RUN_PROCESSES = 3
TIME_PROCESSES = 10


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    jobs: int | None = None
    timing: bool = True
    offline: bool = False
    engine: EngineChoice = "auto"
    label: str | None = None
    quiet: bool = False
    backend: Backend = "tensorflow"
    device: Device = "auto"
    processes: int = RUN_PROCESSES
    """How many new processes time each step."""
    timed_cells: frozenset[str] | None = None
    """Ids of cells to time, in place of those that the report needs."""
    conformance: Callable[[], Any] | None = None
    """A call for a worker, which measures Keras against the reference formulas."""
    store: Path | None = None
    """The folder for finished trials. With None they last for this run."""
    fresh: bool = False
    """Whether to train also what the store holds."""
    time_limit: float | None = None
    """A trial's seconds."""
    scheduler: str | None = None
    """A Dask scheduler's address."""
    from_python: bool = False
    """Whether workers take over what this process has changed in the user's modules."""

    def __post_init__(self) -> None:
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError(f"the time limit should be above 0 seconds, not {self.time_limit}.")


def store_folder(project: Path = Path()) -> Path:
    return Path(os.environ.get("HARNESS_STORE") or project / ".harness").expanduser()
