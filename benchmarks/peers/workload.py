"""A workload's suite and trials, for peers that share no code with the harness.

Each peer is run as `python PEER.py SUITE [EVERY]`, and trains every EVERYth trial.
"""

import itertools
import json
import runpy
import sys
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

FILE = Path(sys.argv[1])
EVERY = int(sys.argv[2]) if sys.argv[2:] else 1
SUITE = tomllib.loads(FILE.read_text())
TASK, MATRIX = SUITE["task"], SUITE["matrix"]
IS_PROJECT = ":" in TASK["data"]


class Trial(NamedTuple):
    model: str
    optimizer: str
    rate: float
    batch_size: int
    seed: int


def _matrix():
    axes = (MATRIX[axis] for axis in ("optimizer", "learning_rate", "batch_size"))
    return list(itertools.product(SUITE["models"], *axes, range(MATRIX["seeds"])))


def trials():
    """By their places in the matrix."""
    return {index: Trial(*each) for index, each in enumerate(_matrix()) if index % EVERY == 0}


@cache
def function(name):
    """Returns what `file.py:function` names. The file may import its neighbours."""
    file, name = name.split(":")
    sys.path.append(str((FILE.parent / file).parent))
    return runpy.run_path(FILE.parent / file)[name]


def optimizer(trial):
    import keras

    config = {"learning_rate": trial.rate}
    return keras.optimizers.get({"class_name": trial.optimizer, "config": config})


def report(scores, seconds_a_trial=0):
    """The second is what each trial that was left out would have added."""
    said = {"scores": scores, "trials": len(_matrix()), "seconds_a_trial": seconds_a_trial}
    print(json.dumps(said))
