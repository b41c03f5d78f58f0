"""Importing the code that a suite names, as its files were when the run began.

Workers come and go during a run. If they read the files anew, an edit in the middle of one would
reach the later trials, and be stored as the earlier code's.
"""

import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from harness.errors import InputError, is_library, unknown
from harness.suite.fields import parse_reference


def own_file(module: object) -> Path | None:
    """Returns the file of a module that is neither a library's nor the running script."""
    if not isinstance(module, ModuleType):
        return None
    # Asking a lazy module for an attribute would import it.
    names = object.__getattribute__(module, "__dict__")
    file = names.get("__file__")
    if not isinstance(file, str) or names.get("__name__") in ("__main__", "__mp_main__"):
        return None
    return None if is_library(file) or not Path(file).is_absolute() else Path(file)


def own_modules() -> dict[str, Path]:
    """Returns the file of each of the user's modules that this process has imported, by name."""
    return {name: file for name, each in list(sys.modules.items()) if (file := own_file(each))}


_pinned: dict[str, bytes] = {}
_new: dict[str, bytes] = {}
_running: list[ModuleType] = []
_finished: list[ModuleType] = []
_after_import: list[Callable[[ModuleType], None]] = []


class Loader(SourceFileLoader):
    """Never takes bytecode, which Python trusts after an edit within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        path = os.path.realpath(self.path)
        if path not in _pinned:
            _pinned[path] = _new[path] = self.get_data(self.path)
        source = _pinned[path]
        # AutoGraph and tracebacks read the source from here. With no date, it is never read anew.
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[self.path] = len(source), None, lines, self.path
        return self.source_to_code(source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        _running.append(module)
        try:
            super().exec_module(module)
            _finished.append(module)
        finally:
            _running.pop()
        # Until the outermost import ends, modules that import each other are not whole.
        while _finished and not _running:
            finished = _finished.pop(0)
            for call in _after_import:
                call(finished)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        specs = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader and not is_library(spec.loader.path):
            spec.loader = Loader(name, spec.loader.path)
        return spec


def pin(sources: Mapping[str, bytes], after_import: Callable[[ModuleType], None]) -> None:
    """Makes this process import these sources, which are given by their files' paths."""
    _pinned.update({os.path.realpath(path): source for path, source in sources.items()})
    _after_import[:] = [after_import]
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def take_new_sources() -> dict[str, bytes]:
    """Returns what was imported from disk since the last call, by path."""
    new = dict(_new)
    _new.clear()
    return new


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
    """Returns where this process finds a file that the suite names."""
    return mirrored(_mirror[0], path) if _mirror else path


def package_root(path: Path) -> Path:
    """Returns the folder from which a file is imported."""
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    return root


def local_modules() -> dict[str, Path]:
    """Returns the imported modules that belong to the suite's project, rather than to a library."""
    own = own_modules().items()
    return {name: path for name, path in own if any(map(path.is_relative_to, _roots))}


def find_code(reference: str, folder: Path) -> Any:
    """Imports `file.py:name` (relative to `folder`) or `package.module:name`."""
    if (found := parse_reference(reference)) is None:
        raise InputError(f'"{reference}" should look like "file.py:name".')
    source, name = found
    _search_first(locate(folder))
    if found.is_file:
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
