"""Which libraries the user's files import, read from those files without running them."""

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from harness.suite.fields import parse_reference
from harness.usercode.importing import package_root

_IMPORT_BY_NAME = {"importlib", "runpy", "__import__", "exec", "eval"}


class Mentions(NamedTuple):
    libraries: set[str]
    """The top-level packages that are imported, but for the user's own and Python's."""
    names: set[str]
    """Every name that is used or imported, and every attribute."""


def mentions_in(codes: Iterable[object], folder: Path) -> Mentions | None:
    """Follows the code's files to the files that they import. Returns None where it cannot."""
    found, read = Mentions(set(), set()), set[Path]()
    try:
        waiting = {_file_of(code, folder).resolve() for code in codes}
        roots = {folder, *(path.parent for path in waiting), *map(package_root, waiting)}
        while waiting:
            read.add(path := waiting.pop())
            for node in ast.walk(ast.parse(path.read_bytes())):
                found.names.add(getattr(node, "attr", getattr(node, "id", "")))
                for parts in _imported(node):
                    found.names.update(parts)
                    level = getattr(node, "level", 0)
                    places = [path.parents[level - 1]] if level else roots
                    own = {file for place in places for file in _files(place, parts)}
                    waiting |= own - read
                    if not (own or parts[0] in sys.stdlib_module_names):
                        found.libraries.add(parts[0])
    except (OSError, SyntaxError, TypeError, ValueError, IndexError):
        return None
    return None if found.names & _IMPORT_BY_NAME else found


def _file_of(code: object, folder: Path) -> Path:
    if reference := parse_reference(code):
        source = reference.source
        return folder / (source if reference.is_file else f"{source.replace('.', '/')}.py")
    # A function that was made by another may hold code from anywhere.
    if inspect.isfunction(code) and not code.__closure__:
        return Path(inspect.getfile(code))
    raise TypeError(code)


def _imported(node: ast.AST) -> Iterator[list[str]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        module = getattr(node, "module", None)
        yield from (f"{module or ''}.{each.name}".lstrip(".").split(".") for each in node.names)


def _files(root: Path, parts: list[str]) -> Iterator[Path]:
    """Yields the files that importing this dotted name from `root` would run."""
    for end in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:end])
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
