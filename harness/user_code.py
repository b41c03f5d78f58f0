"""Importing the Python code that a suite names. Only workers do this."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, unknown

_files: dict[Path, ModuleType] = {}


def find_code(reference: str, folder: Path) -> Any:
    """The object named by `file.py:name` (relative to `folder`) or `package.module:name`."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f'"{reference}" should look like "file.py:name".')
    if source.endswith(".py"):
        module = _import_file(folder / source, folder)
    else:
        _search_first(folder)
        module = importlib.import_module(source)
    if not hasattr(module, name):
        public = (known for known in vars(module) if not known.startswith("_"))
        raise InputError(f"{source} has {unknown('name', name, public)}")
    return getattr(module, name)


def _import_file(path: Path, folder: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"no file {path}. Paths are relative to the suite.")
    path = path.resolve()
    if path not in _files:
        _search_first(folder)
        _search_first(path.parent)
        _files[path] = _import_as_member(path) or _import_alone(path)
    return _files[path]


def _import_as_member(path: Path) -> ModuleType | None:
    """Import a file under its usual name, so that relative imports and its siblings find it."""
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    _search_first(root)
    parts = path.relative_to(root).with_suffix("").parts
    if not all(part.isidentifier() for part in parts):
        return None
    module = importlib.import_module(".".join(parts))
    # Another module, such as one of the standard library, may have had the name first.
    return module if getattr(module, "__file__", None) == str(path) else None


def _import_alone(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_suite_code_{len(_files)}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
