"""Importing the Python code that a suite names. Only workers import it."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, unknown
from harness.usercode.modules import own_modules
from harness.usercode.sources import Loader

_files: dict[Path, ModuleType] = {}
_roots: list[Path] = []
"""The folders that are searched for the user's code."""
_mirror: list[Path] = []
"""On another machine than the run's, the folder that holds copies of the user's files."""


def use_mirror(folder: Path) -> None:
    _mirror[:] = [folder]


def mirrored(mirror: Path, path: Path) -> Path:
    return mirror.joinpath(*Path(os.path.normpath(path)).parts[1:])


def locate(path: Path) -> Path:
    """Where this process finds a file that the suite names."""
    return mirrored(_mirror[0], path) if _mirror else path


def package_root(path: Path) -> Path:
    """The folder from which a file is imported."""
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    return root


def local_modules() -> dict[str, Path]:
    """The imported modules that belong to the suite's project, rather than to a library."""
    own = own_modules().items()
    return {name: path for name, path in own if any(map(path.is_relative_to, _roots))}


def find_code(reference: str, folder: Path) -> Any:
    """The object named by `file.py:name` (relative to `folder`) or `package.module:name`."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f'"{reference}" should look like "file.py:name".')
    _search_first(locate(folder))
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
    _forget_namesakes(root)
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
        importlib.invalidate_caches()
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _forget_namesakes(root: Path) -> None:
    """Two folders may each have a `utils.py`, and each one's files mean their own."""
    for name, path in own_modules().items():
        top = name.partition(".")[0]
        here = [each for each in (root / f"{top}.py", root / top / "__init__.py") if each.is_file()]
        if here and path != here[0] and not path.is_relative_to(root / top):
            del sys.modules[name]
