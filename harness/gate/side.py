"""One side of a comparison: a process with its own Python, import path and working folder.

The sides may run different versions of the harness, so they talk in lines of JSON.
"""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from harness.errors import InputError

_SECONDS_TO_END = 10


@dataclass(frozen=True)
class Version:
    """Says where a side's code and libraries come from."""

    name: str
    python: str
    folder: Path
    """This is the working folder."""
    suites: Sequence[str]
    roots: Sequence[Path] = ()
    """These are searched for modules before anything else."""
    foreign: Path | None = None
    """This is the other side's checkout, from which this one must import nothing."""


class Side:
    def __init__(self, version: Version) -> None:
        self.version = version
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        path = [*version.roots, *(Path(entry).absolute() for entry in inherited if entry)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        if version.foreign is None:
            # It runs in the user's checkout, which is to stay as it is.
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
        self._process = subprocess.Popen(
            [version.python, "-P", "-m", "harness.gate.session"],
            cwd=version.folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            # The end of its input tells it to clear up.
            self._process.communicate(timeout=_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(self._process.pid).children(recursive=True):
                    process.kill()
            self._process.kill()
            self._process.wait()

    def send(self, action: str, **arguments: Any) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            print(json.dumps([action, arguments]), file=self._process.stdin, flush=True)

    def receive(self) -> Any:
        assert self._process.stdout is not None
        # Python's start-up files may print before the session takes over the stream.
        line = next((line for line in self._process.stdout if line.startswith('{"reply":')), None)
        if line is None:
            raise InputError(
                f"{self.version.name}: its process ended early. {self.version.python} needs "
                "training-harness and the suite's libraries installed."
            )
        answer = json.loads(line)
        if answer["refused"]:
            raise InputError(f"{self.version.name}: {answer['reply']}")
        return answer["reply"]

    def ask(self, action: str, **arguments: Any) -> Any:
        self.send(action, **arguments)
        return self.receive()
