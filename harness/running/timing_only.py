"""`harness time`: step timing with no training."""

import dataclasses
from pathlib import Path
from typing import cast

from harness.errors import InputError
from harness.options import Options
from harness.reporting.plain import counted
from harness.reporting.writing import require_no_trials, require_writable
from harness.results.records import Results
from harness.running.launch import open_run
from harness.running.publishing import publish, results_of
from harness.suite.loading import LoadedSuite
from harness.timing.tuning import tune
from harness.workers.local import Pool, TimingProcesses

_LEAST_PROCESSES_TO_TUNE = 3


def time_suite(loaded: LoadedSuite, options: Options, tuned: bool) -> tuple[Results, Path | None]:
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
    with (
        open_run([loaded], dataclasses.replace(options, jobs=1, engine="fit")) as runner,
        TimingProcesses(runner.pool.runtime, runner.pool.library) as spawner,
    ):
        pool, say = cast(Pool, runner.pool), runner.say

        def save(results: Results) -> Path | None:
            return options.out and publish(loaded, results, options.out, runner.store, None, say)[0]

        prepared = runner.prepare(loaded)
        pool.rest()
        results = results_of(prepared, [], pool, options)
        # What was found in the data bears on scores, and there are none.
        findings = [each for each in results.data.findings if each.text == pool.runtime.unused_gpu]
        data = results.data.model_copy(update={"findings": findings, "sample": None, "pairs": None})
        environment = {key: value for key, value in results.environment.items() if key != "trials"}
        results = results.replace(data=data, environment=environment)
        steps = len({cell.step_id for cell in loaded.cells})
        say(f"{loaded.name}: timing {counted(steps, 'step')}")
        results = runner.time(prepared, results, loaded.cells, spawner)
        folder = save(results)
        if tuned:
            say(f"{loaded.name}: trying other settings")
            tunings = tune(prepared.timed, results.timings, spawner, options.processes)
            results = results.replace(tunings=tunings)
            folder = save(results)
    return results, folder
