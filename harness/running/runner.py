"""A run from end to end: prepare every suite, train each, time each, and write the reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.analysis.intervals import MIN_SEEDS
from harness.analysis.ranking import best_cell, cells_to_time
from harness.data.summary import thumbnails
from harness.errors import DataUnavailableError, InputError
from harness.options import Options
from harness.reporting.writing import (
    post_summary,
    require_writable,
    save_results,
    write_report,
    write_summary,
)
from harness.results import Results, TrialResult
from harness.running import worker
from harness.running.devices import Runtime
from harness.running.environment import describe_environment
from harness.running.execution import cost_of, train
from harness.running.fresh import FreshProcesses
from harness.running.pool import Pool
from harness.running.preparation import Prepared, make_draws, prepare
from harness.running.progress import progress_bar
from harness.running.step_timer import with_timings
from harness.suite.cells import Cell
from harness.suite.loading import LoadedSuite

# Confirmation is cheap if its estimated cost is under either limit.
_CHEAP_SECONDS = 10
_CHEAP_SHARE_OF_MATRIX = 0.1


@dataclass(frozen=True)
class Run:
    results: list[Results]
    not_run: dict[str, str]
    """For each default suite whose data is missing, how to get it."""


def run_suites(
    suites: Sequence[LoadedSuite],
    pool: Pool,
    options: Options,
    say: Callable[[str], None],
    skip_missing_data: bool = False,
) -> Run:
    for loaded in suites:
        require_data(loaded)
    out = options.out
    if out is not None:
        require_writable(out, [loaded.name for loaded in suites])
    ready, not_run = [], {}
    for loaded in suites:
        try:
            ready.append(prepare(loaded, pool, options))
        except DataUnavailableError as error:
            if not skip_missing_data:
                raise
            not_run[loaded.name] = str(error).removeprefix(f"{loaded.place}: task.data: ")
    finished = []
    for prepared in ready:
        cells, name = prepared.loaded.cells, prepared.loaded.name
        say(f"{name}: training {len(cells) * len(prepared.draws):,} trials")
        for note in prepared.notes:
            say(f"{name}: {note}")
        finished.append(_train(prepared, pool, options))
        if out is not None:
            save_results(finished[-1], out / name)
    if options.conformance:
        say("checking Keras against the formulas")
        conformance = pool.ask(worker.measure_conformance)
        finished = [results.replace(conformance=conformance) for results in finished]
    if options.timing:
        say("timing steps")
        # The training workers are idle now.
        with FreshProcesses(pool.runtime, pool.user_code) as fresh:
            finished = [
                with_timings(
                    results, prepared, cells_to_time(results, options.timed_cells), fresh, options
                )
                for prepared, results in zip(ready, finished, strict=True)
            ]
    # Only now is the winner known: it may depend on step times.
    finished = [_conclude(*pair, pool, options) for pair in zip(ready, finished, strict=True)]
    if out is not None:
        for results in finished:
            save_results(results, out / results.name)
        for results in finished:
            write_report(results, out / results.name)
        write_summary(out, finished, not_run)
        post_summary(finished, not_run)
    return Run(finished, not_run)


def require_data(loaded: LoadedSuite) -> None:
    if loaded.suite.task.is_made_up:
        raise InputError(
            f"{loaded.place}: task.input_shape: gives nothing to train on. "
            "Give data, or use `harness time`."
        )


def _train(prepared: Prepared, pool: Pool, options: Options) -> Results:
    loaded = prepared.loaded
    with progress_bar(loaded.name, "trials", options.quiet) as bar:
        trials = train(prepared, loaded.cells, prepared.draws, pool, bar)
    return results_of(prepared, trials, pool.runtime, options)


def results_of(
    prepared: Prepared, trials: list[TrialResult], runtime: Runtime, options: Options
) -> Results:
    loaded = prepared.loaded
    return Results(
        name=loaded.name,
        label=options.label,
        source=loaded.source_from(options.out / loaded.name) if options.out else None,
        suite=loaded.suite,
        environment=describe_environment(runtime),
        data=prepared.data,
        models={label: found.summary for label, found in prepared.inspections.items()},
        notes=prepared.notes,
        trials=trials,
    )


def _conclude(prepared: Prepared, results: Results, pool: Pool, options: Options) -> Results:
    """Confirm the best cell, and keep only its predictions: no others are shown."""
    best = best_cell(results)
    if best is None:
        return results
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
        confirmation=_confirm(prepared, best, pool, options),
    )


def _confirm(prepared: Prepared, best: Cell, pool: Pool, options: Options) -> list[TrialResult]:
    """Train the best cell on as many seeds again, if it was chosen from several and is cheap."""
    cells, seeds = prepared.loaded.cells, len(prepared.draws)
    matrix = seeds * sum(cost_of(prepared, cell) for cell in cells)
    cheap = seeds * cost_of(prepared, best) <= max(_CHEAP_SECONDS, _CHEAP_SHARE_OF_MATRIX * matrix)
    if len(cells) == 1 or seeds < MIN_SEEDS or not cheap:
        return []
    draws = make_draws(
        prepared.loaded.suite, prepared.dataset, range(seeds, 2 * seeds), prepared.stream
    )
    with progress_bar(prepared.loaded.name, "fresh seeds", options.quiet) as bar:
        return train(prepared, [best], draws, pool, bar)
