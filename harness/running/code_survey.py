"""Reading the user's code without running it: which files it spans, and what else it may read."""

import ast
import importlib.util
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from harness.user_code import is_library, package_root

# Code that uses nothing but these computes the same each time. Any other library might not.
_SELF_CONTAINED = frozenset(
    [
        "__future__",
        "abc",
        "collections",
        "contextlib",
        "copy",
        "dataclasses",
        "enum",
        "functools",
        "itertools",
        "jax",
        "keras",
        "logging",
        "math",
        "numbers",
        "numpy",
        "operator",
        "random",
        "re",
        "statistics",
        "string",
        "tensorflow",
        "types",
        "typing",
        "typing_extensions",
        "warnings",
    ]
)
# The doors through which they, and Python itself, reach files.
_DOOR_NAMES = ("open", "eval", "exec", "__import__", "__builtins__")
_DOOR_ATTRIBUTES = re.compile(
    r"(load|read|open|restore)(_.*|txt|s)?|.*_from_directory|from(file|regex|_preset)|genfromtxt"
    r"|get_file|memmap|io|data|datasets|applications|saved_model|lookup|raw_ops|timestamp|environ"
    r"|.*(File|Lookup|Checkpoint|DataSource).*|TextVectorization|TFSMLayer|BackupAndRestore"
    r"|CSVLogger|TensorBoard|save.*|plot_.*|model_to_dot|wrappers"
)
_FINDS_BY_NAME = {"getattr", "globals", "vars", "__dict__", "attrgetter", "__subclasses__"}
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef
_WITHOUT_EFFECTS = _DEFINITIONS | ast.ClassDef | ast.Import | ast.ImportFrom


class Survey:
    """Of one named function or class, and all the local modules that its module imports."""

    def __init__(self, folder: Path) -> None:
        self.roots = [folder]
        """Where modules were looked for, ahead of `sys.path`."""
        self.files: dict[Path, list[ast.stmt]] = {}
        self.sources: dict[Path, bytes] = {}
        self.imported: dict[str, Path] = {}
        """By the first part of each local import's name."""
        self._libraries: dict[str, set[str]] = {}
        """By the name that an import binds, the dotted names that it stands for."""
        self._aliased: set[str] = set()
        self._doubts: list[str] = []

    def add_reference(self, source: str) -> None:
        """`file.py` or `package.module`."""
        if source.endswith(".py"):
            path = Path(os.path.normpath(self.roots[0] / source))
            root = package_root(path.resolve())
            self.roots[:0] = [root, path.resolve().parent]
            self._add_file(path)
            for package in path.resolve().parents:
                if package.is_relative_to(root) and package != root:
                    self._add_file(package / "__init__.py")
        elif not self.add_module(source):
            self._doubts.append(f"{source} is an installed library's")

    def add_module(self, dotted: str, within: Sequence[Path] | None = None) -> bool:
        """Whether it is local. Its packages are added with it, since they run first."""
        folders = list(within or [*self.roots, *map(Path, sys.path)])
        parts = dotted.split(".")
        if not (first := self._add_path(parts, folders, top=not within)):
            return False
        if not within:
            self.imported.setdefault(parts[0], first.resolve())
            # Which one a worker finds depends on how it came by the code.
            for folder in folders:
                self._add_path(parts, [folder], top=False)
        return True

    def _add_path(self, parts: list[str], folders: list[Path], top: bool) -> Path | None:
        """Where the first part lies, if that is local."""
        first = None
        for part in parts:
            file, folders = _find(part, folders, top and not first)
            if all(map(is_library, [file] if file else folders)):
                break
            first = first or file or folders[0]
            if file:
                self._add_file(file)
        return first

    def _add_file(self, path: Path) -> None:
        if path in self.files:
            return
        self.files[path] = []
        try:
            self.sources[path] = path.read_bytes()
            tree = ast.parse(self.sources[path])
        except (OSError, SyntaxError, ValueError, RecursionError):
            self._doubts.append(f"{path.name} cannot be read as Python")
            return
        self.files[path] = [each for each in tree.body if not _only_as_script(each)]
        for node in (node for statement in self.files[path] for node in ast.walk(statement)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node, path)

    def _add_import(self, node: ast.Import | ast.ImportFrom, path: Path) -> None:
        package, within = "", None
        if isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            within = (
                list(path.resolve().parents)[node.level - 1 : node.level] if node.level else None
            )
        for alias in node.names:
            dotted = package + alias.name
            if self.add_module(dotted, within) or within:
                self._aliased |= {alias.name} if alias.asname else set()
            elif alias.name == "*":
                self._doubts.append(f"{path.name} imports {dotted}")
            else:
                bound = alias.asname or alias.name.partition(".")[0]
                self._libraries.setdefault(bound, set()).add(dotted)

    @property
    def texts(self) -> set[str]:
        """Its strings, among which are the names of the environment variables that it reads."""
        nodes = (n for body in self.files.values() for each in body for n in ast.walk(each))
        return {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}

    @property
    def has_effects(self) -> bool:
        """Whether importing it may change other models too, as setting a dtype policy does."""
        return any(_has_effects(each) for body in self.files.values() for each in body)

    def constants(self) -> Iterator[tuple[Path, str, object]]:
        """The names that a file binds once, at its top, to a number or a text."""
        for path, body in self.files.items():
            nodes = [node for statement in body for node in ast.walk(statement)]
            bound = Counter(
                n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            )
            for statement in body:
                match statement:
                    case ast.Assign([ast.Name(name)], ast.Constant(value)) if bound[name] == 1:
                        yield path, name, value

    def doubt(self, name: str) -> str | None:
        """Why what `name` does might change while these files stay the same."""
        if self._doubts:
            return self._doubts[0]
        for path, node in self._reached({name, *self._aliased}):
            word = _word(node)
            door = word in _DOOR_NAMES if isinstance(node, ast.Name) else _is_door([word])
            for parts in (dotted.split(".") for dotted in self._libraries.get(word, ())):
                if parts[0] not in _SELF_CONTAINED or _is_door(parts[1:]):
                    return f"{path.name} uses {'.'.join(parts)}"
            if door:
                return f"{path.name} uses {word}"
        return None

    def _reached(self, words: set[str]) -> Iterator[tuple[Path, ast.Name | ast.Attribute]]:
        """The names in all code but the plain functions that nothing here mentions."""
        waiting = [(path, each) for path, body in self.files.items() for each in body]
        while True:
            runs = [
                (path, each)
                for path, each in waiting
                if not isinstance(each, _DEFINITIONS)
                or each.decorator_list
                or each.name in words
                or each.name == "__getattr__"
                or words & _FINDS_BY_NAME
            ]
            if not runs:
                return
            running = {id(each) for _, each in runs}
            waiting = [(path, each) for path, each in waiting if id(each) not in running]
            for path, statement in runs:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name | ast.Attribute):
                        words.add(_word(node))
                        yield path, node


def _find(name: str, folders: list[Path], top: bool) -> tuple[Path | None, list[Path]]:
    """A module's file, and the folders of its submodules. This imports nothing."""
    if top and name in sys.builtin_module_names:
        return None, []
    spec = PathFinder.find_spec(name, list(map(str, folders)))
    if top and not (spec and spec.has_location):
        # An editable install may have a finder of its own.
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name)
    if spec and spec.has_location and spec.origin:
        return Path(spec.origin), list(map(Path, spec.submodule_search_locations or []))
    return None, [folder / name for folder in folders if (folder / name).is_dir()]


def _word(node: ast.Name | ast.Attribute) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr


def _is_door(attributes: Iterable[str]) -> bool:
    return any(map(_DOOR_ATTRIBUTES.fullmatch, attributes))


def _only_as_script(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.If)
        and not statement.orelse
        and ast.unparse(statement.test) == "__name__ == '__main__'"
    )


def _has_effects(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.Assign):
        return not all(isinstance(target, ast.Name | ast.Tuple) for target in statement.targets)
    return not isinstance(statement, _WITHOUT_EFFECTS | ast.AnnAssign)
