"""The two versions that are measured. The user's checkout and its `.git` stay as they are."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError, located
from harness.gate.project import Tree, changed_pins, import_roots
from harness.gate.side import Version
from harness.suite.loading import built_in_suites

_LEVELS_MIRRORED = 3
_SUBMODULE = "160000"


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    # A git hook sets these for its own repository, which is not that of a submodule.
    skipped = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in skipped}
    environment["GIT_OPTIONAL_LOCKS"] = "0"
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    # These would write into .git, leave files out, or run the user's hooks.
    settings = ["core.splitIndex=false", "core.sparseCheckout=false", "core.fsmonitor=false"]
    settings += ["submodule.recurse=false", f"core.hooksPath={os.devnull}"]
    command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise InputError("git is not installed. Install it, or compare two folders.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().split("\n")[0]
        raise InputError(f"git: {reason}")
    return os.fsdecode(done.stdout)


def _listed(folder: Path, *arguments: str, index: Path | None = None) -> list[str]:
    return _git(folder, "ls-files", "-z", *arguments, index=index).split("\0")[:-1]


def find_checkout(folder: Path) -> Path:
    return Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()


def find_commit(checkout: Path, reference: str) -> str:
    try:
        # In two steps, since a suffix would become part of a pattern such as ":/fix".
        found = _git(checkout, "rev-parse", "--verify", "--end-of-options", reference).strip()
        if found.isalnum():
            return _git(checkout, "rev-parse", "--verify", f"{found}^{{commit}}").strip()
    except InputError:
        pass
    raise InputError(f'no commit "{reference}". In a shallow clone, fetch it first.')


def working_files(checkout: Path) -> list[Path]:
    """Those that are tracked or could be, relative to the checkout."""
    names = _listed(checkout, "--cached", "--others", "--exclude-standard")
    return [Path(name) for name in names if (checkout / name).is_file()]


def export_commit(checkout: Path, commit: str, scratch: Path) -> tuple[Path, list[Path]]:
    """Writes out the commit's tree, where `../data` means the same. Returns it and its files."""
    tree = _mirror_surroundings(checkout, scratch)
    return tree, [file.relative_to(tree) for file in _export(checkout, commit, tree)]


def _mirror_surroundings(checkout: Path, scratch: Path) -> Path:
    folder = scratch
    for inner in reversed([checkout, *checkout.parents][:-1][:_LEVELS_MIRRORED]):
        with suppress(PermissionError):
            for sibling in inner.parent.iterdir():
                if sibling != inner:
                    (folder / sibling.name).symlink_to(sibling)
        folder /= inner.name
        folder.mkdir()
    return folder


def _export(repository: Path, commit: str, tree: Path) -> Iterator[Path]:
    """Through an index of its own. `git archive` would drop files marked `export-ignore`."""
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        index = Path(folder) / "index"
        _git(repository, "read-tree", commit, index=index)
        _git(repository, "checkout-index", "--all", f"--prefix={tree}/", index=index)
        entries = _listed(repository, "--stage", index=index)
    for entry in entries:
        details, _, name = entry.partition("\t")
        mode, pinned, _ = details.split()
        if mode != _SUBMODULE:
            yield tree / name
        elif (repository / name / ".git").exists():
            yield from _export(repository / name, pinned, tree / name)


def share_untracked(checkout: Path, tree: Path) -> None:
    """Link in what git does not track, such as data. New Python files are the head's alone."""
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
    files = {suite: _location(suite) for suite in suites if suite not in built_in_suites()}
    with located("--base"):
        try:
            checkout = find_checkout(next((file.parent for file in files.values()), here))
        except InputError:
            if reference is not None:
                raise
            sides = (
                Version("base", python, here, suites),
                Version("head", sys.executable, here, suites),
            )
            return Versions(*sides, [])
        working = Tree(checkout, working_files(checkout))
        head = Version("head", sys.executable, here, suites, import_roots(checkout, working))
        if reference is None:
            return Versions(Version("base", python, here, suites, head.roots), head, [])
        commit = find_commit(checkout, reference)
        tree = Tree(*export_commit(checkout, commit, scratch))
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
