"""The two versions that are measured: their files, their Python packages and their pins.

The user's checkout and its `.git` stay as they are.
"""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions, packages_distributions
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from harness.common.git import git
from harness.errors import InputError, located
from harness.gate.side import Version
from harness.suite.loading import built_in_suites

_LEVELS_MIRRORED = 3
_SUBMODULE = "160000"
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
    """These are relative to the folder."""


def _listed(folder: Path, *arguments: str, index: Path | None = None) -> list[str]:
    return git(folder, "ls-files", "-z", *arguments, index=index).split("\0")[:-1]


def find_commit(checkout: Path, reference: str) -> str:
    try:
        # In two steps, since a suffix would become part of a pattern such as ":/fix".
        found = git(checkout, "rev-parse", "--verify", "--end-of-options", reference).strip()
        if found.isalnum():
            return git(checkout, "rev-parse", "--verify", f"{found}^{{commit}}").strip()
    except InputError:
        pass
    raise InputError(f'no commit "{reference}". In a shallow clone, fetch it first.')


def _working_tree(checkout: Path) -> Tree:
    """Holds the files that are tracked or could be."""
    names = _listed(checkout, "--cached", "--others", "--exclude-standard")
    return Tree(checkout, [Path(name) for name in names if (checkout / name).is_file()])


def _export_commit(checkout: Path, commit: str, scratch: Path) -> Tree:
    """Writes out the commit's tree among links to its surroundings, where `../data` is the same."""
    folder = scratch
    for inner in reversed([checkout, *checkout.parents][:-1][:_LEVELS_MIRRORED]):
        with suppress(PermissionError):
            for sibling in inner.parent.iterdir():
                if sibling != inner:
                    (folder / sibling.name).symlink_to(sibling)
        folder /= inner.name
        folder.mkdir()
    return Tree(folder, [file.relative_to(folder) for file in _export(checkout, commit, folder)])


def _export(repository: Path, commit: str, tree: Path) -> Iterator[Path]:
    """Uses an index of its own, since `git archive` would drop files marked `export-ignore`."""
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        index = Path(folder) / "index"
        git(repository, "read-tree", commit, index=index)
        git(repository, "checkout-index", "--all", f"--prefix={tree}/", index=index)
        entries = _listed(repository, "--stage", index=index)
    for entry in entries:
        details, _, name = entry.partition("\t")
        mode, pinned, _ = details.split()
        if mode != _SUBMODULE:
            yield tree / name
        elif (repository / name / ".git").exists():
            yield from _export(repository / name, pinned, tree / name)


def share_untracked(checkout: Path, tree: Path) -> None:
    """Links in what git does not track, such as data. New Python files are the head's alone."""
    new = _listed(checkout, "--others", "--exclude-standard")
    code = {Path(name) for name in new if name.endswith(".py")}
    mixed = {folder for file in code for folder in file.parents}

    def share(path: Path) -> None:
        source, target = checkout / path, tree / path
        if path in code or path.name == "__pycache__" or target.is_symlink():
            return
        if source.is_dir() and not source.is_symlink() and (path in mixed or target.is_dir()):
            for entry in source.iterdir():
                share(path / entry.name)
        # A link or a file of the base's may stand where the head has a folder.
        elif not target.exists() and not any(
            (tree / folder).is_symlink() or (tree / folder).is_file() for folder in path.parents
        ):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)

    for name in _listed(checkout, "--others", "--directory"):
        share(Path(name))


@dataclass(frozen=True)
class Versions:
    base: Version
    head: Version
    doubts: list[str]
    commit: str | None = None


def find_versions(
    suites: Sequence[str], reference: str | None, base_python: str | None, scratch: Path
) -> Versions:
    python = sys.executable if base_python is None else _find_python(base_python)
    here = Path.cwd().resolve()
    # A suite may itself be a link, which the base has in its own version.
    named = (suite for suite in suites if suite not in built_in_suites())
    files = {suite: Path(suite).parent.resolve() / Path(suite).name for suite in named}
    start = next((file.parent for file in files.values()), here)
    with located("--base"):
        try:
            checkout = Path(git(start, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        except InputError:
            if reference is not None:
                raise
            base = Version("base", python, here, suites)
            return Versions(base, Version("head", sys.executable, here, suites), [])
        working = _working_tree(checkout)
        head = Version("head", sys.executable, here, suites, import_roots(checkout, working))
        if reference is None:
            return Versions(Version("base", python, here, suites, head.roots), head, [])
        commit = find_commit(checkout, reference)
        tree = _export_commit(checkout, commit, scratch)
        relative = {}
        for suite, file in files.items():
            if not file.is_relative_to(checkout):
                raise InputError(f"{suite} is outside {checkout}. Compare one repository's suites.")
            relative[suite] = file.relative_to(checkout)
            if not (tree.folder / relative[suite]).is_file():
                raise InputError(f"{reference} has no {relative[suite]}. Commit the suite first.")
        pins = [] if base_python else changed_pins(tree, working, list(relative.values()))
        share_untracked(checkout, tree.folder)
    folder = tree.folder / here.relative_to(checkout) if here.is_relative_to(checkout) else here
    base = Version(
        "base",
        python,
        folder if folder.is_dir() else tree.folder,
        [str(tree.folder / relative[suite]) if suite in relative else suite for suite in suites],
        import_roots(checkout, tree),
        foreign=checkout,
    )
    doubt = (
        f"Dependencies changed in {', '.join(pins)}, but both sides ran with the same libraries. "
        "Install the base's in another environment, and give its Python as --base-python."
    )
    return Versions(base, head, [doubt] if pins else [], commit)


def _find_python(given: str) -> str:
    inside = (Path(given, folder, "python") for folder in ("bin", "Scripts"))
    found = next(filter(None, map(shutil.which, [given, *map(str, inside)])), None)
    if found is None:
        raise InputError(f"--base-python: {given} is not a Python or an environment's folder.")
    # Not resolved: an environment's Python is a link to one that knows nothing of it.
    python = os.path.abspath(found)  # noqa: PTH100
    probe = [python, "-P", "-c", "import harness.gate.side"]
    try:
        if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
            return python
    except OSError as error:
        raise InputError(f"--base-python: cannot run {given}: {error.strerror}.") from None
    raise InputError(f"--base-python: {given} cannot import training-harness. Install it there.")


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
    """Returns them without comments, order, and the settings that share their file."""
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
