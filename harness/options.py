"""How to run, as opposed to what. The command, Python and pytest all take these from here."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from harness.errors import InputError, unknown

T = TypeVar("T")

EngineChoice = Literal["auto", "compiled", "fit"]
Backend = Literal["tensorflow", "jax"]
Device = Literal["auto", "cpu", "gpu"]

RUN_PROCESSES = 3
TIME_PROCESSES = 10


def _option(default: T, text: str, **shown: object) -> T:
    """Declares an option that users give. Its help and `shown` are for the command's parser."""
    return field(default=default, metadata={"help": text, **shown})


@dataclass(frozen=True, kw_only=True)
class Options:
    jobs: int | None = _option(None, "Workers. Default: one a core.", min=1)
    timing: bool = _option(True, "Whether to time steps.")
    offline: bool = _option(False, "Never download data.")
    engine: EngineChoice = _option("auto", "fit is the slow reference.")
    label: str | None = _option(None, "This runner's name in reports.")
    backend: Backend = _option("tensorflow", "What Keras computes with.")
    device: Device = _option("auto", "auto takes a GPU where it can.")
    processes: int = _option(RUN_PROCESSES, "How many new processes time each step.", min=1)
    fresh: bool = _option(False, "Reuse no stored trial.")
    time_limit: float | None = _option(
        None, "Stop a trial after this. Default: an hour or more.", metavar="SECONDS"
    )
    scheduler: str | None = _option(None, "Train on this Dask cluster.", metavar="ADDRESS")

    out: Path | None = None
    quiet: bool = False
    timed_cells: frozenset[str] | None = None
    """Ids of cells to time, in place of those that the report needs."""
    conformance: Callable[[], Any] | None = None
    """A call for a worker, which measures Keras against the reference formulas."""
    store: Path | None = None
    """The folder for finished trials. With None they last for this run."""
    from_python: bool = False
    """Whether workers take over what this process has changed in the user's modules."""

    def __post_init__(self) -> None:
        for name, option in USER_OPTIONS.items():
            value, least = getattr(self, name), option.metadata.get("min")
            if get_origin(option.type) is Literal and value not in get_args(option.type):
                raise InputError(unknown(name, value, get_args(option.type)))
            if least is not None and value is not None and value < least:
                raise InputError(f"{name}: should be at least {least}, not {value}.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise InputError(f"the time limit should be above 0 seconds, not {self.time_limit}.")


USER_OPTIONS = {option.name: option for option in fields(Options) if option.metadata}


def store_folder(project: Path = Path()) -> Path:
    return Path(os.environ.get("HARNESS_STORE") or project / ".harness").expanduser()
