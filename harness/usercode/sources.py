"""Importing the user's modules as they were when the run began.

Workers come and go during a run. Without this, an edit in the middle of one would reach the later
trials, and be stored as the earlier code's.
"""

import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType

from harness.usercode.modules import is_library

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
