"""A project's Python packages and dependency pins, as one tree has them."""

import configparser
import json
import re
import sys
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions, packages_distributions
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

_PIN_FILE = re.compile(
    r".*(requirements|constraints).*\.(txt|in)|(uv|poetry|pdm|pixi|Pipfile)\.lock|Pipfile"
    r"|pylock.*\.toml|(environment|conda-lock).*\.ya?ml|pyproject\.toml|setup\.(py|cfg)|tox\.ini"
)
_PIN_KEY = re.compile(r"dependenc|requires|require$|^deps$")
_QUOTED_PIN = re.compile(r"""["']([\w.\[\],-]+\s*[<>=!~]=?\s*\d[^"']*)["']""")


@dataclass(frozen=True)
class Tree:
    folder: Path
    files: Sequence[Path]
    """Relative to the folder."""


def is_project_code(path: Path, checkout: Path) -> bool:
    """Tells whether it is in the checkout, and not in an environment that is kept there."""
    environments = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    return (
        path.is_relative_to(checkout)
        and not {"site-packages", "dist-packages"}.intersection(path.relative_to(checkout).parts)
        and not any(
            path.is_relative_to(each) for each in environments if not checkout.is_relative_to(each)
        )
    )


def imported_from(checkout: Path, modules: Iterable[Path]) -> list[str]:
    """Returns those of the modules' files that are the checkout's code."""
    # Resolved, since what git ignores is linked into the base. A build's version file is harmless.
    paths = (file.resolve() for file in modules)
    return [str(p) for p in paths if is_project_code(p, checkout) and p.name != "_version.py"]


def import_roots(checkout: Path, tree: Tree) -> list[Path]:
    """Returns the folders of the tree that must come first for it to import its own code.

    An editable install points at the checkout, and any other holds a copy of one version. Either
    would give both sides the same code.
    """
    searched = (Path(entry).resolve() for entry in sys.path)
    roots = [path.relative_to(checkout) for path in searched if is_project_code(path, checkout)]
    by_depth = sorted(tree.files, key=lambda file: len(file.parts))
    for name in _installed_names(checkout):
        packages = (file.parent.parent for file in by_depth if file.match(f"{name}/__init__.py"))
        modules = (file.parent for file in by_depth if file.name == f"{name}.py")
        spaces = (root for root in (Path("src"), Path()) if (tree.folder / root / name).is_dir())
        roots += [*packages, *spaces, *modules][:1]
    return [tree.folder / root for root in dict.fromkeys(roots)]


def _installed_names(checkout: Path) -> list[str]:
    """Lists what can be imported from the distributions that were built from the checkout."""
    project = _toml(checkout / "pyproject.toml").get("project", {}).get("name")
    own = {each.name for each in distributions() if _is_built_from(each, checkout)}
    own |= {each.name for each in distributions(name=project)} if project else set()
    providers = packages_distributions() if own else {}
    return [name for name, found in providers.items() if name.isidentifier() and own & set(found)]


def _is_built_from(distribution: Distribution, checkout: Path) -> bool:
    url = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
    return url.scheme == "file" and Path(url2pathname(url.path)).resolve().is_relative_to(checkout)


def changed_pins(base: Tree, head: Tree, suites: Sequence[Path]) -> list[str]:
    """Lists the files whose pins differ: at the top, above a suite, or in `requirements/`."""
    folders = {Path(), *(folder for suite in suites for folder in suite.parents)}

    def holds_pins(file: Path) -> bool:
        if file.parent.name == "requirements" and file.parent.parent in folders:
            return file.suffix in (".txt", ".in")
        return file.parent in folders and _PIN_FILE.fullmatch(file.name) is not None

    return [
        file.as_posix()
        for file in sorted(filter(holds_pins, {*base.files, *head.files}))
        if _pins(base.folder / file) != _pins(head.folder / file)
    ]


def _pins(path: Path) -> set[str]:
    """Without comments, order, and the settings that share a file with them."""
    if not path.is_file():
        return set()
    if path.name == "pyproject.toml":
        return _pins_in(_toml(path), wanted=False)
    content = path.read_text(encoding="utf-8", errors="replace")
    if path.name == "setup.py":
        return set(_QUOTED_PIN.findall(content))
    if path.suffix in (".cfg", ".ini"):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read_string(content)
        except configparser.Error:
            return _lines(content)
        return _pins_in({name: dict(section) for name, section in parser.items()}, wanted=False)
    return _lines(content)


def _pins_in(value: Any, wanted: bool, key: str = "") -> set[str]:
    if isinstance(value, dict):
        inner = (_pins_in(v, wanted or bool(_PIN_KEY.search(k)), k) for k, v in value.items())
        return set().union(*inner)
    if isinstance(value, list):
        return set().union(*(_pins_in(item, wanted, key) for item in value))
    return {f"{key} {line}" for line in _lines(str(value))} if wanted else set()


def _lines(content: str) -> set[str]:
    return {re.sub(r"(^|\s)#.*|\s", "", line) for line in content.splitlines()} - {""}


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}
