"""Importing the Python code that a suite names. Only workers import it."""

import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, unknown
from harness.pinned_sources import Loader

_files: dict[Path, ModuleType] = {}
_roots: list[Path] = []
"""The folders searched for the present suite's code; its own comes first."""
_added_to_path: list[str] = []
_mirror: list[Path] = []
"""On another machine than the run's, the folder that holds copies of the user's files."""


def use_mirror(folder: Path) -> None:
    _mirror[:] = [folder]


def mirrored(mirror: Path, path: Path) -> Path:
    return mirror.joinpath(*Path(os.path.normpath(path)).parts[1:])


def locate(path: Path) -> Path:
    """Where this process finds a file that the suite names."""
    return mirrored(_mirror[0], path) if _mirror else path


@cache
def _libraries() -> list[Path]:
    paths = sysconfig.get_paths()
    return [Path(__file__).parent, *(Path(paths[key]) for key in paths if key != "data")]


def is_library(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(installed) or any(map(path.is_relative_to, _libraries()))


def package_root(path: Path) -> Path:
    """The folder from which a file is imported."""
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    return root


def module_files() -> dict[str, Path]:
    """Of all imported modules, by name."""
    files = {
        name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module
    }
    return {name: Path(file) for name, file in files.items() if isinstance(file, str)}


def local_modules() -> dict[str, Path]:
    """The imported modules that belong to the suite's project, rather than to a library."""
    return {
        name: path
        for name, path in module_files().items()
        if any(map(path.is_relative_to, _roots)) and not is_library(path) and name != "__main__"
    }


def import_early(references: Iterable[str], folder: Path) -> None:
    """So that what importing does is the same in every worker, whichever cells that one trains."""
    for reference in references:
        # The preflight says where a mistake is.
        with suppress(Exception, SystemExit):
            find_code(reference, folder)


def _work_in(folder: Path) -> None:
    """Two suites may each have a `utils.py`, so forget one's modules before the other's import."""
    if _roots[:1] == [folder]:
        return
    if _roots:
        for name in local_modules():
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry not in _added_to_path]
    for known in (_files, _roots, _added_to_path):
        known.clear()
    importlib.invalidate_caches()
    _search_first(folder)


def find_code(reference: str, folder: Path) -> Any:
    """The object named by `file.py:name` (relative to `folder`) or `package.module:name`."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f'"{reference}" should look like "file.py:name".')
    _work_in(locate(folder))
    if source.endswith(".py"):
        module = _import_file(locate(folder / source))
    else:
        module = importlib.import_module(source)
    if not hasattr(module, name):
        public = (known for known in vars(module) if not known.startswith("_"))
        raise InputError(f"{source} has {unknown('name', name, public)}")
    return getattr(module, name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"no file {path}. Paths are relative to the suite.")
    path = path.resolve()
    if path not in _files:
        _files[path] = _import_as_member(path) or _import_alone(path)
    return _files[path]


def _import_as_member(path: Path) -> ModuleType | None:
    """Import a file under its usual name, so that relative imports and its siblings find it."""
    root = package_root(path)
    _search_first(path.parent)
    _search_first(root)
    parts = path.relative_to(root).with_suffix("").parts
    if not all(part.isidentifier() for part in parts):
        return None
    module = importlib.import_module(".".join(parts))
    # Another module, such as one of the standard library, may have had the name first.
    return module if getattr(module, "__file__", None) == str(path) else None


def _import_alone(path: Path) -> ModuleType:
    name = f"_suite_code_{len(_files)}"
    spec = importlib.util.spec_from_file_location(name, path, loader=Loader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if folder not in _roots:
        _roots.append(folder)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
        _added_to_path.append(str(folder))
