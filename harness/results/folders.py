"""Which suite and commit results came from, and so which folder a new run may replace."""

import itertools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.common.digests import digest
from harness.common.git import git
from harness.errors import InputError
from harness.results.public_paths import project_of
from harness.results.records import RESULTS_FILE, Provenance, Results, read_results
from harness.suite.loading import LoadedSuite

DEFAULT_NAME = "suite"
"""This is the name of a suite given as a dictionary."""


def file_of(loaded: LoadedSuite) -> Path | None:
    """Returns None for a suite that was given in Python."""
    return None if loaded.place == loaded.name else loaded.folder / Path(loaded.place).name


def origin_of(loaded: LoadedSuite, results_folder: Path) -> dict[str, Any]:
    """Returns the fields of `Results` that lead from that folder back to the suite."""
    source = loaded.source_from(results_folder)
    if source is None:
        return {}
    project, file = project_of(loaded.folder), file_of(loaded)
    return {
        "source": source if results_folder.resolve().is_relative_to(project) else None,
        "source_digest": _digest(source),
        "suite_file": file and file.relative_to(project).as_posix(),
    }


def _digest(source: str) -> str:
    return digest(source.encode(errors="replace"))[:12]


def suite_folder(results: Results, results_folder: Path) -> Path | None:
    """Returns what the suite's paths are relative to, or None where nothing leads to it."""
    if results.source is not None or results.source_digest is None:
        return (results_folder.resolve() / (results.source or ".")).resolve()
    for base in (Path.cwd(), project_of(Path.cwd())):
        folder = base / Path(results.suite_file or ".").parent
        way = Path(os.path.relpath(folder, results_folder.resolve())).as_posix()
        if _digest(way) == results.source_digest:
            return folder
    return None


def are_of_one_suite(one: Results, other: Results) -> bool:
    """Says whether two results in one `--out` are of the same suite, which may have been edited."""
    if one.name != other.name:
        return False
    places = {each.source_digest or (each.source and _digest(each.source)) for each in (one, other)}
    if len(places) > 1:
        # The checkout may have moved away from its results.
        in_one_file = one.suite_file is not None and one.suite_file == other.suite_file
        return in_one_file and _alike(one, other, "suite", "data", "models")
    if places == {None}:
        # They are of a built-in suite.
        return True
    if one.suite_file or other.suite_file:
        # Results without a digest are from a release that did not save the file's name.
        return all(each.suite_file or not each.source_digest for each in (one, other))
    models, others = (each.suite.get("models", {}) for each in (one, other))
    if one.outline.made_up_rows:
        return bool(models == others)
    if one.name != DEFAULT_NAME:
        return True
    # Nothing but its contents tells one unnamed dictionary from another.
    same_task = one.suite.get("task") == other.suite.get("task")
    return same_task and set(models) == set(others) and _alike(one, other, "data")


def _alike(one: Results, other: Results, *fields: str) -> bool:
    optional: Any = {"suite": {"matrix": {"seeds"}}, "data": {"findings", "sample"}}
    first, second = (
        each.model_dump(mode="json", include=set(fields), exclude=optional) for each in (one, other)
    )
    return first == second


def saved_of_suite(results: Results, out: Path) -> tuple[Path, Results | None]:
    """Returns the suite's own folder, which is NAME or else NAME-2 and so on, and what it holds."""
    return _first(out, results.name, lambda saved: are_of_one_suite(saved, results))


def folder_for(results: Results, home: Path, saved: Results | None) -> Path:
    """Returns the suite's own folder, or one beside it for a run that would lose what is there."""
    if saved is None or _supersedes(results, saved):
        return home
    return _first(
        home.parent,
        f"{home.name}-{'partial' if results.trials else 'timing'}",
        lambda other: are_of_one_suite(other, results) and _supersedes(results, other),
    )[0]


def _first(out: Path, stem: str, fits: Callable[[Results], bool]) -> tuple[Path, Results | None]:
    """Finds the first numbered folder whose results fit, or else the first that holds none."""
    pattern = re.compile(rf"{re.escape(stem)}(-\d+)?")
    for folder in sorted(path for path in out.iterdir() if pattern.fullmatch(path.name)):
        with suppress(InputError):
            if fits(saved := read_results(folder)):
                return folder, saved
    numbered = (out / f"{stem}-{number}" for number in itertools.count(2))
    # A numbered name was not the user's choice, so whatever has it already is left alone.
    if not os.path.lexists(out / stem / RESULTS_FILE) and not (out / stem).is_file():
        return out / stem, None
    return next(folder for folder in numbered if not os.path.lexists(folder)), None


def _supersedes(new: Results, saved: Results) -> bool:
    if saved.trials and not new.trials:
        return False
    if not new.partial:
        return True
    # What an edit has taken out of the suite is not lost to a filter.
    present = {name for cell in new.suite_cells for name in (cell.id, cell.step_id)}
    kept = {work for work in _work(saved) if work[0] in present}
    return bool(saved.partial) and kept <= _work(new)


def _work(results: Results) -> set[tuple[str, int | None]]:
    if results.trials:
        return {(trial.cell, trial.seed) for trial in results.trials}
    steps = [*(timing.step_id for timing in results.timings), *results.timing_errors]
    return {(step, None) for step in steps}


def provenance_of(folder: Path, out: Path | None) -> Provenance | None:
    """Returns None unless the suite's folder lies in a git checkout that has a commit."""
    project = project_of(folder)
    if not os.path.lexists(project / ".git"):
        return None
    scope = ["."]
    if out and out.resolve().is_relative_to(project) and not folder.is_relative_to(out.resolve()):
        # Reports may be committed, and those of the last run are no change to the project.
        scope.append(f":(exclude,literal){out.resolve().relative_to(project).as_posix()}")
    try:
        last = git(project, "log", "-1", "--no-show-signature", "--format=%H %ct")
        # Looking for untracked files would walk the project's data.
        changes = git(project, "status", "--porcelain", "--untracked-files=no", "--", *scope)
    except (OSError, InputError):
        return None
    commit, seconds = last.split()
    return Provenance(
        commit=commit,
        commit_date=datetime.fromtimestamp(int(seconds), UTC),
        changed=bool(changes),
        date=datetime.now(UTC).replace(microsecond=0),
    )
