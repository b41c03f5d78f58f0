"""How to run, as opposed to what."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
    """How many fresh processes time each step."""
    timed_cells: frozenset[str] | None = None
    """Ids of cells to time, in place of those that the report needs."""
    conformance: bool = False
    """Whether to measure Keras against the reference formulas."""
