"""KerasTuner's GridSearch, with the trial's place in the matrix as its one hyperparameter."""

import tempfile
import time

import common
import keras_tuner
import workload

TRIALS = workload.trials()
accuracies = {}


class Sweep(keras_tuner.HyperModel):
    def build(self, hp):
        return common.compiled(TRIALS[hp.Choice("trial", list(TRIALS))])

    def fit(self, hp, model, callbacks, **_):
        trial = TRIALS[hp.get("trial")]
        history = common.fit(model, trial, common.split(trial.seed), callbacks=callbacks)
        accuracies[hp.get("trial")] = history.history["val_accuracy"][-1]
        return history


with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.GridSearch(Sweep(), "val_accuracy", directory=folder)
    start = time.perf_counter()
    tuner.search(verbose=0)
    workload.report(accuracies, (time.perf_counter() - start) / len(accuracies))
