"""From `--base` and `--base-python` to the two versions that are measured."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError, located
from harness.gate import checkout as git
from harness.gate.project import Tree, changed_pins, import_roots
from harness.gate.side import Version
from harness.suite.loading import built_in_suites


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
    files = {suite: _location(suite) for suite in suites if suite not in built_in_suites()}
    with located("--base"):
        try:
            checkout = git.find_checkout(next((file.parent for file in files.values()), here))
        except InputError:
            if reference is not None:
                raise
            sides = (
                Version("base", python, here, suites),
                Version("head", sys.executable, here, suites),
            )
            return Versions(*sides, [])
        working = Tree(checkout, git.working_files(checkout))
        head = Version("head", sys.executable, here, suites, import_roots(checkout, working))
        if reference is None:
            return Versions(Version("base", python, here, suites, head.roots), head, [])
        commit = git.find_commit(checkout, reference)
        tree = Tree(*git.export_commit(checkout, commit, scratch))
        relative = {}
        for suite, file in files.items():
            if not file.is_relative_to(checkout):
                raise InputError(f"{suite} is outside {checkout}. Compare one repository's suites.")
            relative[suite] = file.relative_to(checkout)
            if not (tree.folder / relative[suite]).is_file():
                raise InputError(f"{reference} has no {relative[suite]}. Commit the suite first.")
        pins = [] if base_python else changed_pins(tree, working, list(relative.values()))
        git.share_untracked(checkout, tree.folder)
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


def _location(suite: str) -> Path:
    """The suite may itself be a link, which the base has in its own version."""
    return Path(suite).parent.resolve() / Path(suite).name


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
