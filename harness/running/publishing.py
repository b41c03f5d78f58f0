"""What a run's results hold, and putting them in the folder for reports."""

from collections.abc import Sequence
from concurrent.futures import Future
from importlib.metadata import version
from pathlib import Path

from harness.data.summary import thumbnails
from harness.options import Options
from harness.reporting.report import Figures
from harness.reporting.writing import require_writable, write_run
from harness.results import Results, TrialResult
from harness.running.digests import digest, file_digest
from harness.running.environment import harness_digest
from harness.running.preparation import Prepared
from harness.running.store import Store
from harness.running.workers import Workers
from harness.suite.cells import Cell
from harness.suite.fields import code_name
from harness.suite.loading import LoadedSuite


def require_room(out: Path, suites: Sequence[LoadedSuite]) -> None:
    """Refuses, before any training, a folder that could not take these suites' results."""
    require_writable(out, [loaded.name for loaded in suites])


def results_of(
    prepared: Prepared, trials: list[TrialResult], pool: Workers, options: Options
) -> Results:
    loaded = prepared.loaded
    return Results(
        name=loaded.name,
        label=options.label,
        source=loaded.source_from(options.out / loaded.name) if options.out else None,
        suite=loaded.suite,
        environment=pool.machine().environment,
        data=prepared.data,
        models={label: found.summary for label, found in prepared.inspections.items()},
        notes=prepared.notes,
        trials=trials,
    )


def with_predictions_of(best: Cell, results: Results, prepared: Prepared) -> Results:
    """Keeps only the best cell's predictions, since no others are shown."""
    shown = results.by_cell[best.id][0]
    sampled = shown.predictions.rows if shown.predictions and results.data.classes else []
    return results.replace(
        trials=[
            trial.model_copy(update={"predictions": None})
            if trial.predictions and trial is not shown
            else trial
            for trial in results.trials
        ],
        images=thumbnails(prepared.dataset, sampled),
    )


def publish(results: Results, folder: Path, store: Store, drawn: Future[Figures] | None) -> None:
    """Writes nothing where the folder holds what these results gave before: drawing is slow."""

    def contents() -> bytes:
        files = sorted(filter(Path.is_file, folder.glob("*")))
        return digest([(path.name, file_digest(path)) for path in files]).encode()

    saved = digest(results.model_dump_json(fallback=code_name).encode())
    question = digest(["report", harness_digest(), version("matplotlib"), saved])
    if store.recall(question) != contents():
        write_run(results, folder, drawn.result() if drawn and not drawn.exception() else None)
        store.remember(question, contents())
