"""Keras as an expert would run it.

A forked process a core, oneDNN, `steps_per_execution=64`, compiled models reused, weights made once
a seed, scoring in large batches, and the longest trials first.
"""

import importlib
import multiprocessing
import os
import random
import statistics
import time
from functools import cache, lru_cache

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import tensorflow as tf
import workload

task = importlib.import_module("project" if workload.IS_PROJECT else "common")
_shapes_traced = set()


def start(threads):
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)


@cache
def program(model, optimizer):
    made = task.compiled(workload.Trial(model, optimizer, 0.001, 0, 0), steps_per_execution=64)
    made.optimizer.build(made.trainable_variables)
    return made, [variable.numpy() for variable in made.optimizer.variables]


@cache
def weights(model, seed):
    # Keras's own seeding would also empty TensorFlow's cache of programs.
    random.seed(seed)
    return [variable.numpy() for variable in task.build(model).variables]


split = lru_cache(maxsize=1)(task.split)


def train(item):
    """The trial's place, its score, and its seconds unless it had to trace."""
    index, trial = item
    began = time.perf_counter()
    model, fresh_optimizer = program(trial.model, trial.optimizer)
    state = weights(trial.model, trial.seed) + fresh_optimizer
    for variable, value in zip(model.variables + model.optimizer.variables, state, strict=True):
        variable.assign(value)
    model.optimizer.learning_rate = trial.rate
    score = task.score(model, trial, split(trial.seed), 256)
    shape = trial.model, trial.optimizer, trial.batch_size
    seconds = time.perf_counter() - began if shape in _shapes_traced else None
    _shapes_traced.add(shape)
    return index, score, seconds


def main():
    def order(item):
        trial = item[1]
        light = "Conv" not in str(workload.SUITE["models"][trial.model])
        return light, trial.model, trial.optimizer, trial.seed, trial.batch_size

    trials = sorted(workload.trials().items(), key=order)
    # Loaded before the fork, the libraries and the data are shared.
    task.preload()
    cores = len(os.sched_getaffinity(0))
    processes = min(cores, len(trials))
    programs = len({trial[:2] for _, trial in trials})
    # Where programs go round evenly, each is traced in one process only.
    chunk = len(trials) // programs if programs % processes == 0 else 1
    with multiprocessing.get_context("fork").Pool(processes, start, [cores // processes]) as pool:
        done = list(pool.imap_unordered(train, trials, chunk))
    steady = [seconds for *_, seconds in done if seconds] or [0]
    scores = {index: score for index, score, _ in done}
    workload.report(scores, statistics.fmean(steady) / processes)


if __name__ == "__main__":
    main()
