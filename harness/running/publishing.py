"""What a run's results hold, and putting them in the folder for reports."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from harness.common.digests import digest, file_digest
from harness.common.folders import locked
from harness.data.findings.summary import thumbnails
from harness.data.samples import keeps_samples
from harness.errors import InputError
from harness.options import Options
from harness.reporting.report import Figures
from harness.reporting.writing import (
    post_summary,
    require_writable,
    save_results,
    write_run,
    write_summary,
)
from harness.results.folders import file_of, folder_for, origin_of, saved_of_suite
from harness.results.public_paths import PublicPaths, public_results
from harness.results.records import RESULTS_FILE, Results, TrialResult, suite_fields
from harness.running.preparation import Prepared
from harness.running.store import Store
from harness.suite.cells import Cell
from harness.suite.fields import code_name
from harness.suite.loading import LoadedSuite, load_suite
from harness.workers.dispatch import Workers
from harness.workers.machine import harness_digest


def require_room(out: Path, suites: Sequence[LoadedSuite]) -> None:
    """Refuses, before any training, a folder that could not take these suites' results."""
    require_writable(out, [loaded.name for loaded in suites])


def results_of(
    prepared: Prepared, trials: list[TrialResult], pool: Workers, options: Options
) -> Results:
    loaded = prepared.loaded
    fields = suite_fields(loaded.suite, prepared.data.kinds)
    # These know the rate and the batch size that the project has.
    seen = {cell.id: cell for cell in loaded.cells if cell.own}
    fields["suite_cells"] = [seen.get(cell.id, cell) for cell in fields["suite_cells"]]
    for found in prepared.model_facts.values():
        fields["outline"] = fields["outline"].knowing(found.summary.directions or {})
    return Results(
        name=loaded.name,
        label=options.label,
        provenance=prepared.provenance,
        **fields,
        environment=pool.machine().environment,
        data=prepared.data,
        models={label: found.summary for label, found in prepared.model_facts.items()},
        notes=prepared.notes,
        trials=trials,
    )


def with_predictions_of(best: Cell, results: Results, prepared: Prepared) -> Results:
    """Keeps only the best cell's predictions, since no others are shown."""
    shown = results.by_cell[best.id][0]
    kept = shown.predictions
    # A trial may have been stored while the suite still asked for samples.
    if kept and not keeps_samples(prepared.loaded.suite.task, prepared.dataset):
        kept = kept.without_samples()
    sampled = kept.rows if kept and results.data.classes else []
    return results.replace(
        trials=[
            trial.model_copy(update={"predictions": kept if trial is shown else None})
            if trial.predictions
            else trial
            for trial in results.trials
        ],
        images=thumbnails(prepared.dataset, sampled),
    )


def publish_run(
    finished: Sequence[tuple[LoadedSuite, Results]],
    not_run: Mapping[str, str],
    out: Path,
    store: Store,
    drawn: Mapping[str, Future[Figures]],
    say: Callable[[str], None],
) -> list[Path]:
    """Saves each suite's results and the summary of all. Returns the folder that each got."""
    saved = dict(
        publish(loaded, results, out, store, drawn.get(results.name), say)
        for loaded, results in finished
    )
    by_name = {folder.name: results for folder, results in saved.items()}
    not_run = PublicPaths(None, Path.cwd()).within(dict(not_run))
    _say_kept(write_summary(out, by_name, not_run), say)
    post_summary(by_name, not_run)
    return list(saved)


def publish(
    loaded: LoadedSuite,
    results: Results,
    out: Path,
    store: Store,
    drawn: Future[Figures] | None,
    say: Callable[[str], None],
) -> tuple[Path, Results]:
    """Saves one suite's results, and returns where and as what."""
    public = public_results(results, Path.cwd() if loaded.built_in else loaded.folder)
    public = public.replace(**origin_of(loaded, out / loaded.name))
    if public.by_cell.keys() != results.by_cell.keys():
        # Its legends hold the paths in the cells' ids.
        drawn = None
    out.mkdir(parents=True, exist_ok=True)
    # From the choice to the writing, or two runs could choose one folder.
    with locked(out):
        home, saved = saved_of_suite(public, out)
        public = public.replace(partial=_is_partial(loaded, public, saved) or None)
        folder = folder_for(public, home, saved)
        _say_kept(_write(public, folder, store, drawn), say)
    if folder != home:
        say(f"{loaded.name}: {home} holds more than this run does, so this goes to {folder}.")
    elif folder.name != loaded.name:
        say(f"{loaded.name}: another suite of that name has been saved, so this goes to {folder}.")
    return folder, public


def _is_partial(loaded: LoadedSuite, results: Results, saved: Results | None) -> bool:
    if len(loaded.cells) < len(results.suite_cells):
        return True
    seeds, own = loaded.suite.matrix.seeds, 0
    if file := file_of(loaded):
        with suppress(InputError):
            own = load_suite(file).suite.matrix.seeds
    # Fewer seeds in the file are an edit. Fewer than it has, or than were saved, are a filter.
    most = max(own, saved.outline.seeds if saved and saved.trials else 0)
    return bool(results.trials) and seeds != own and seeds < most


def _write(
    results: Results, folder: Path, store: Store, drawn: Future[Figures] | None
) -> list[Path]:
    """Renders nothing where the folder holds the report of these results: drawing is slow."""

    def contents() -> bytes:
        files = sorted(p for p in folder.glob("*") if p.is_file() and p.name != RESULTS_FILE)
        return digest([(path.name, file_digest(path)) for path in files]).encode()

    # No report shows the provenance, which is new with every run.
    saved = digest(results.model_dump_json(exclude={"provenance"}, fallback=code_name).encode())
    question = digest(["report", harness_digest(), version("matplotlib"), saved])
    if store.recall(question) == contents():
        save_results(results, folder)
        return []
    kept = write_run(results, folder, drawn.result() if drawn and not drawn.exception() else None)
    store.remember(question, contents())
    return kept


def _say_kept(foreign: Sequence[Path], say: Callable[[str], None]) -> None:
    for path in foreign:
        say(f"{path}: is not the harness's, and is kept. Move it before the next run.")
