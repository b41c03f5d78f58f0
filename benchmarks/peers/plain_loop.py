"""Build, compile and fit each trial, as a first script would.

A project's loop has one piece of tuning: `steps_per_execution=32`.
"""

import importlib
import time

import keras  # noqa: F401 (before the clock starts)
import workload

task = importlib.import_module("project" if workload.IS_PROJECT else "common")
task.split(0)
scores, start = {}, time.perf_counter()
for index, trial in workload.trials().items():
    model = task.compiled(trial, **task.PLAIN_SETTINGS)
    scores[index] = task.score(model, trial, task.split(trial.seed))
workload.report(scores, (time.perf_counter() - start) / len(scores))
