"""Passing a plan to workers through files, so that those of a machine map one copy of the data."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from harness.common.digests import stamp
from harness.errors import InputError
from harness.suite.code import is_own
from harness.suite.schema import Suite
from harness.training.plan import Plan
from harness.usercode import importing
from harness.usercode.importing import pin
from harness.usercode.reads import Watcher
from harness.usercode.state import Caller, take_over
from harness.workers import child

_MIRROR = "files"
_SEARCHED = "searched"


@dataclass(frozen=True)
class UserFiles:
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


def write_caller(caller: Caller, scratch: Path) -> Path:
    """Returns a new folder with all that a worker needs to run the user's code."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "caller").write_bytes(pickle.dumps(caller))
    write_sources(folder, {})
    return folder


def write_sources(folder: Path, sources: Mapping[Path, bytes]) -> None:
    """Makes the workers that start from now on import these, whatever the files then hold."""
    (folder / "sources").write_bytes(pickle.dumps(sources))


def write_plan(plan: Plan, scratch: Path) -> Path:
    folder = write_caller(plan.caller, scratch)
    # Unpickling imports, so no file holds the objects of two models that are the user's own.
    for name in {_file_for(plan.suite, name) for name in plan.suite.models}:
        rest = vars(plan) | {"suite": _for_file(plan.suite, name), "dataset": None, "caller": None}
        (folder / name).write_bytes(sendable(rest))
    files = {name: _file_for(plan.suite, name) for name in plan.suite.models}
    (folder / "models").write_bytes(pickle.dumps(files))
    joblib.dump(plan.dataset, folder / "dataset")
    return folder


def _file_for(suite: Suite, model: str) -> str:
    return f"suite-{list(suite.models).index(model)}" if is_own(suite.models[model]) else "suite"


def _for_file(suite: Suite, file: str) -> Suite:
    """A cell brings its own arguments and optimizer."""
    models = {
        name: model.model_copy(update={"arguments": {}})
        for name, model in suite.models.items()
        if _file_for(suite, name) == file
    }
    matrix = suite.matrix.model_copy(update={"optimizer": [], "include": [], "exclude": []})
    changes = {"task": suite.task.without_data(), "models": models, "matrix": matrix}
    return suite.model_copy(update=changes)


def sendable(value: object) -> bytes:
    """cloudpickle can carry a function that was defined in a notebook."""
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"a function in the suite holds something that cannot reach a worker ({error}). "
            "Make that inside the function."
        ) from error


def with_own_code(folder: Path, call: Callable[[], Any]) -> Callable[[], Any]:
    """Returns the call in a form that is unpickled only once the worker is ready to import."""
    return partial(_call_when_ready, folder, sendable(call))


def _call_when_ready(folder: Path, call: bytes) -> Any:
    ready_for_own_code(folder)
    return pickle.loads(call)()


def _here(folder: Path) -> Path:
    return child.copies[0] / folder.name if child.copies else folder


@cache
def ready_for_own_code(folder: Path) -> tuple[Caller, Watcher]:
    """Makes this process import the user's modules as the run has them, and watch what it reads."""
    if child.copies:
        _use_copies(_here(folder))
    caller = pickle.loads((_here(folder) / "caller").read_bytes())
    sources = pickle.loads((_here(folder) / "sources").read_bytes())
    states = {os.path.realpath(importing.locate(path)): v for path, v in caller.modules.items()}
    pin(
        {str(importing.locate(path)): source for path, source in sources.items()},
        partial(take_over, states),
    )
    return caller, Watcher([_here(folder).parent.resolve()])


def read_plan(folder: Path, model: str) -> Plan:
    """Returns a plan whose suite has this model, and perhaps others that need no code."""
    folder = _here(folder)
    file = pickle.loads((folder / "models").read_bytes())[model]
    rest = pickle.loads((folder / file).read_bytes())
    dataset = joblib.load(folder / "dataset", mmap_mode="r")
    return Plan(**rest | {"dataset": dataset, "caller": Caller()})


def pack(plan: Path, user_files: UserFiles) -> dict[str, bytes]:
    """Returns a plan's files and the user's, by their paths within another machine's folder."""
    files = {f"{plan.name}/{path.name}": path.read_bytes() for path in plan.iterdir()}
    holding = {folder for path in user_files.sources for folder in path.parents}
    later = {path: path.read_bytes() for path in _imported_later(user_files)}
    own = {**later, **user_files.sources, **{path: path.read_bytes() for path in user_files.named}}
    files |= {importing.mirrored(Path(_MIRROR), path).as_posix(): own[path] for path in own}
    always = [str(folder) for folder in user_files.searched if folder in holding]
    return files | {f"{plan.name}/{_SEARCHED}": "\n".join(always).encode()}


def _imported_later(user_files: UserFiles) -> set[Path]:
    """Returns the modules that functions import, some of which run only during training."""
    found: set[Path] = set()
    for path in user_files.sources:
        finder = ModuleFinder(list({str(path.parent), str(importing.package_root(path))}))
        with suppress(Exception):
            finder.run_script(str(path))
        files = (getattr(module, "__file__", None) for module in finder.modules.values())
        found.update(Path(file) for file in files if file)
    return found


def _use_copies(folder: Path) -> None:
    """Makes a worker on another machine find the user's files among those that it was sent."""
    importing.use_mirror(mirror := folder.parent / _MIRROR)
    for line in reversed((folder / _SEARCHED).read_text(encoding="utf-8").splitlines()):
        if (entry := str(importing.mirrored(mirror, Path(line)))) not in sys.path:
            sys.path.insert(0, entry)
