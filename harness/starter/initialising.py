"""From a data file to a suite on disk."""

from pathlib import Path

from harness.errors import InputError


def initialise(data: Path, target: str | None, out: Path, settings: list[str], force: bool) -> str:
    raise InputError("harness init cannot write suites yet.")
