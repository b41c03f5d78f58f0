"""Build, compile and fit each trial, as a first script would."""

import time

import common
import keras  # noqa: F401 (before the clock starts)

common.split(0)
accuracies, start = {}, time.perf_counter()
for index, trial in common.trials().items():
    history = common.fit(common.compiled(trial), trial, common.split(trial.seed))
    accuracies[index] = history.history["val_accuracy"][-1]
common.report(accuracies, (time.perf_counter() - start) / len(accuracies))
