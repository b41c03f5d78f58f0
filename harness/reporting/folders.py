"""Choosing the folder for a run's results, so that it replaces none that it does not supersede."""

import itertools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.errors import InputError
from harness.origins import are_of_one_suite
from harness.results import RESULTS_FILE, Results, read_results
from harness.suite.cells import cells_of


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
    present = {name for cell in cells_of(new.suite) for name in (cell.id, cell.step_id)}
    kept = {work for work in _work(saved) if work[0] in present}
    return bool(saved.partial) and kept <= _work(new)


def _work(results: Results) -> set[tuple[str, int | None]]:
    if results.trials:
        return {(trial.cell, trial.seed) for trial in results.trials}
    steps = [*(timing.step_id for timing in results.timings), *results.timing_errors]
    return {(step, None) for step in steps}
