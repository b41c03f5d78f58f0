"""Importing the user's modules as they were when the run began.

Workers come and go during a run. Without this, an edit in the middle of one would reach the later
trials, and be stored as the earlier code's.
"""

import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType

_sources: dict[str, bytes] = {}


def is_pinned(path: str | os.PathLike[str]) -> bool:
    return os.path.realpath(path) in _sources


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        source = _sources.get(os.path.realpath(self.path))
        if source is None:
            return super().get_code(fullname)
        # AutoGraph and tracebacks read the source from here. With no date, it is never read anew.
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[self.path] = len(source), None, lines, self.path
        return self.source_to_code(source, self.path)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and is_pinned(spec.origin)):
            return None
        spec.loader = Loader(name, spec.origin)
        return spec


_FINDER = _Finder()


def pin(sources: Mapping[str, bytes]) -> None:
    """By each file's path."""
    _sources.clear()
    _sources.update({os.path.realpath(path): source for path, source in sources.items()})
    if sources and _FINDER not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FINDER)
