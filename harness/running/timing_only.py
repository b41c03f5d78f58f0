"""`harness time`: step timing with no training."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from harness.errors import InputError
from harness.options import Options
from harness.reporting.plain import counted
from harness.reporting.writing import (
    require_no_trials,
    require_writable,
)
from harness.results.records import Results
from harness.running.launch import library_for
from harness.running.preparation import prepare
from harness.running.publishing import publish, results_of
from harness.running.runner import with_timings
from harness.running.store import open_store
from harness.suite.loading import LoadedSuite
from harness.timing.tuning import tune
from harness.workers.local import TimingProcesses, start_pool

_LEAST_PROCESSES_TO_TUNE = 3


def time_suite(
    loaded: LoadedSuite, options: Options, tuned: bool, say: Callable[[str], None]
) -> tuple[Results, Path | None]:
    """Time each distinct step of the suite's cells, and save results that hold no trials.

    Returns them, and the folder that they were saved in.
    """
    if tuned and options.processes < _LEAST_PROCESSES_TO_TUNE:
        raise InputError(
            f"--processes: --tune needs at least {_LEAST_PROCESSES_TO_TUNE} to tell a gain from "
            f"noise, not {options.processes}."
        )
    if options.out is not None:
        require_writable(options.out, [loaded.name])
        require_no_trials(options.out / loaded.name)
    library = library_for(loaded)
    with (
        start_pool(options.backend, options.device, 1, 1, library) as pool,
        TimingProcesses(pool.runtime, library) as spawner,
        open_store(None) as store,
    ):

        def save(results: Results) -> Path | None:
            return options.out and publish(loaded, results, options.out, store, None, say)[0]

        prepared = prepare(loaded, pool, dataclasses.replace(options, engine="fit"), store)
        pool.rest()
        results = results_of(prepared, [], pool, options)
        # What was found in the data bears on scores, and there are none.
        findings = [each for each in results.data.findings if each.text == pool.runtime.unused_gpu]
        data = results.data.model_copy(update={"findings": findings, "sample": None, "pairs": None})
        environment = {key: value for key, value in results.environment.items() if key != "trials"}
        results = results.replace(data=data, environment=environment)
        steps = len({cell.step_id for cell in loaded.cells})
        say(f"{loaded.name}: timing {counted(steps, 'step')}")
        results = with_timings(results, prepared, loaded.cells, spawner, options)
        folder = save(results)
        if tuned:
            say(f"{loaded.name}: trying other settings")
            tunings = tune(prepared.timed, results.timings, spawner, options.processes)
            results = results.replace(tunings=tunings)
            folder = save(results)
    return results, folder
