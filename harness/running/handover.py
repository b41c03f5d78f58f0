"""Passing a plan to workers through files, so that those of a machine map one copy of the data."""

import pickle
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from harness import user_code
from harness.errors import InputError
from harness.pinned_sources import pin
from harness.plan import Plan

_MIRROR = "files"
_SEARCHED = "searched"

_received: list[Path] = []
"""On another machine than the run's, the folder that holds copies of its plans."""


@dataclass(frozen=True)
class Luggage:
    """The user's files that a plan needs."""

    sources: Mapping[Path, bytes] = field(default_factory=dict)
    named: Mapping[Path, tuple[int, ...]] = field(default_factory=dict)
    """Such as a saved model, each with its `stamp`."""
    searched: tuple[Path, ...] = ()
    """The run's `sys.path`."""

    def require_unchanged(self) -> None:
        for path, before in self.named.items():
            if stamp(path) != before:
                raise InputError(f"{path}: changed during the run. Run it again.")


def stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns


def write_plan(plan: Plan, scratch: Path, luggage: Luggage | None = None) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "sources").write_bytes(pickle.dumps(luggage.sources if luggage else {}))
    # cloudpickle can carry a function that was defined in a notebook.
    suite = plan.suite.model_copy(update={"task": plan.suite.task.without_data()})
    rest = vars(plan) | {"suite": suite, "dataset": None}
    try:
        (folder / "suite").write_bytes(cloudpickle.dumps(rest))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"a function in the suite holds something that cannot reach a worker ({error}). "
            "Make that inside the function."
        ) from error
    joblib.dump(plan.dataset, folder / "dataset")
    return folder


def read_plan(folder: Path) -> Plan:
    if _received:
        folder = _received[0] / folder.name
    sources = pickle.loads((folder / "sources").read_bytes())
    pin({str(user_code.locate(path)): source for path, source in sources.items()})
    rest = pickle.loads((folder / "suite").read_bytes())
    plan = Plan(**rest | {"dataset": joblib.load(folder / "dataset", mmap_mode="r")})
    user_code.import_early(plan.imported_first, plan.folder)
    return plan


def pack(plan: Path, luggage: Luggage) -> dict[str, bytes]:
    """A plan's files and the user's, by their paths within another machine's folder."""
    files = {f"{plan.name}/{path.name}": path.read_bytes() for path in plan.iterdir()}
    own = {**luggage.sources, **{path: path.read_bytes() for path in luggage.named}}
    files |= {user_code.mirrored(Path(_MIRROR), path).as_posix(): own[path] for path in own}
    holding = {folder for path in luggage.sources for folder in path.parents}
    always = [str(folder) for folder in luggage.searched if folder in holding]
    return files | {f"{plan.name}/{_SEARCHED}": "\n".join(always).encode()}


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def call_with_copies(folder: Path, call: bytes) -> Any:
    """The call is unpickled only now, since that may import the user's modules."""
    _received[:] = [folder]
    user_code.use_mirror(folder / _MIRROR)
    for listing in folder.glob(f"*/{_SEARCHED}"):
        for line in reversed(listing.read_text(encoding="utf-8").splitlines()):
            if (entry := str(user_code.mirrored(folder / _MIRROR, Path(line)))) not in sys.path:
                sys.path.insert(0, entry)
    return pickle.loads(call)()
