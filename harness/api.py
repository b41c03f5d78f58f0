"""The Python interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import InputError, located, unknown
from harness.options import USER_OPTIONS, Options, store_folder
from harness.results.folders import DEFAULT_NAME, suite_folder
from harness.results.public_paths import public_results
from harness.results.records import Results, read_results
from harness.running.launch import launch
from harness.suite.loading import LoadedSuite, load_suite, suite_from_tables

if TYPE_CHECKING:
    import pandas as pd

    from harness.export.manifest import Manifest


@dataclass(frozen=True, repr=False)
class Result:
    """One suite's results. In a notebook it displays as its report."""

    raw: Results
    """All that the run found. Only results that were saved have had their paths made public."""
    folder: Path | None
    """What the suite's paths are relative to. None where saved results do not lead to it."""
    saved_in: Path | None = None
    """The folder that holds results.json and the report."""

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """One row a trial, as in trials.csv."""
        from harness.analysis.frames import trials_frame

        return trials_frame(self.raw)

    @cached_property
    def epochs(self) -> "pd.DataFrame":
        """One row for each epoch of each trial."""
        from harness.analysis.frames import epochs_frame

        return epochs_frame(self.raw)

    @cached_property
    def cells(self) -> "pd.DataFrame":
        """One row a cell, the best first, indexed by the cell's id."""
        from harness.analysis.frames import cells_frame

        return cells_frame(self.raw)

    @property
    def best(self) -> str | None:
        """The best cell's id; None if every cell diverged or failed."""
        from harness.analysis.ranking import best_cell

        cell = best_cell(self.raw)
        return cell.id if cell else None

    @property
    def passed(self) -> bool:
        """Whether every required check held, no trial ended in an error, and some trained."""
        from harness.analysis.checks import passed

        return passed(self.raw)

    def export(
        self,
        out: str | Path,
        cell: str | None = None,
        seed: int | None = None,
        offline: bool = False,
        with_data: bool = False,
        suite: str | Path | Mapping[str, Any] | None = None,
    ) -> "Manifest":
        """Train the best (or the named) cell again, and save it in the new folder `out`.

        `with_data` also copies your training and validation rows, for the script that retrains.
        `suite` is needed only where saved results do not say where the suite or its files are.
        """
        from harness.export.exporting import export, suite_as_run

        given = None if suite is None else _load(suite, self.raw.name, None)
        with located(self.raw.name):
            source = suite_as_run(self.raw, self.folder, given)
        return export(self.raw, *source, Path(out), cell, seed, offline, with_data)

    def _repr_markdown_(self) -> str:
        from harness.reporting.report import render_for_notebook

        return render_for_notebook(public_results(self.raw, self.folder or Path.cwd()))

    def __repr__(self) -> str:
        from harness.reporting.sentences import verdict_lines

        return "\n".join(verdict_lines(self.raw))


def run(
    suite: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    name: str = DEFAULT_NAME,
    seeds: int | None = None,
    where: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Train a suite: a file, a built-in name, or a dictionary shaped like the file.

    Reports are written only where `out` is given. `name` names a suite given as a dictionary.
    The other arguments are the options of `harness run`, such as `jobs=2` or `timing=False`.
    Bad input raises `InputError`.
    """
    for option in options.keys() - USER_OPTIONS.keys():
        raise TypeError(f"run() has {unknown('argument', option, USER_OPTIONS)}")
    folder = Path(out) if out else None
    given = Options(**options, out=folder, quiet=quiet, store=store_folder(), from_python=True)
    loaded = _load(suite, name, seeds)
    done = launch([loaded.only(where)], given)
    return Result(done.results[0], loaded.folder, *done.folders)


def _load(suite: str | Path | Mapping[str, Any], name: str, seeds: int | None) -> LoadedSuite:
    if isinstance(suite, Mapping):
        return suite_from_tables(name, _with_builders(suite), seeds)
    return load_suite(suite, seeds)


def load(folder: str | Path) -> Result:
    """Returns the results that a run saved, from a folder such as `reports/wine`."""
    results = read_results(Path(folder))
    if not results.trials:
        raise InputError(f"{folder}: holds step times and no trials. `harness run` trains.")
    return Result(results, suite_folder(results, Path(folder)), Path(folder))


def predict(folder: str | Path, data: Any, custom_objects: Sequence[Any] = ()) -> "pd.DataFrame":
    """Returns an exported model's answers for raw rows or images: a path, a DataFrame or arrays."""
    from harness.export.predicting import predict

    return predict(Path(folder), data, custom_objects)


def predict_arrays(
    folder: str | Path, data: Any, custom_objects: Sequence[Any] = ()
) -> dict[str, Any]:
    """Returns what `predict` does as arrays by name, in which a mask or a sequence is whole."""
    from harness.export.predicting import predict_arrays

    return predict_arrays(Path(folder), data, custom_objects)


def _with_builders(tables: Mapping[str, Any]) -> Mapping[str, Any]:
    """In Python a function alone may stand for a model's table."""
    models = tables.get("models")
    if not isinstance(models, Mapping):
        return tables
    named = {
        name: {"builder": given} if callable(given) else given for name, given in models.items()
    }
    return {**tables, "models": named}
