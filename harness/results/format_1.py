"""Turns results of format 1, which held a suite and no cells, into format 2.

It reads plain tables and repeats what the schema meant then, so do not update it with the schema.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from harness.results.outline import read_cell
from harness.suite.cells import Cell, select
from harness.suite.fields import Spec
from harness.suite.judging import keras_directions

Tables = dict[str, Any]

_MOST_CELLS = 1_000_000
_LOSSES = {
    "binary": "binary_crossentropy",
    "multiclass": "sparse_categorical_crossentropy",
    "regression": "mse",
}


def migrated(saved: Tables) -> Tables:
    suite = saved["suite"]
    task, matrix = suite["task"], suite["matrix"]
    outline = {
        **{key: suite[key] for key in suite.keys() & {"title", "notes", "recipe", "criterion"}},
        "rank": suite.get("rank"),
        "checks": suite["check"],
        "thresholds": suite.get("compare", {}),
        "loss": Spec.model_validate(task.get("loss", _LOSSES[saved["data"]["kind"]])).label,
        "directions": keras_directions([Spec(**each) for each in task.get("metrics", [])]),
        "seeds": matrix["seeds"],
        "epochs": matrix["epochs"],
        "has_callbacks": bool(suite["callback"]),
        "made_up_rows": "input_shape" in task,
    }
    return saved | {"format_version": 2, "outline": outline, "suite_cells": _cells(suite)}


def _cells(suite: Tables) -> list[Cell]:
    """Lists the grid less its exclusions, then the included blocks."""
    grid = list(itertools.islice(_block(suite, {}, included=False), _MOST_CELLS))
    excluded = {cell.id for where in suite["matrix"]["exclude"] for cell in select(grid, where)}
    cells = {cell.id: cell for cell in grid if cell.id not in excluded}
    blocks = (cell for axes in suite["matrix"]["include"] for cell in _block(suite, axes, True))
    for cell in itertools.islice(blocks, _MOST_CELLS):
        cells.setdefault(cell.id, cell)
    return list(cells.values())


def _block(suite: Tables, changes: Tables, included: bool) -> Iterator[Cell]:
    axes = {"model": list(suite["models"])} | suite["matrix"] | changes
    others = ("optimizer", "learning_rate", "batch_size")
    epochs = {"epochs": axes["epochs"], "own_epochs": axes["epochs"] != suite["matrix"]["epochs"]}
    for model in axes["model"]:
        arguments = suite["models"][model]["arguments"]
        for values in itertools.product(*arguments.values()):
            variant = {"model": model, "arguments": dict(zip(arguments, values, strict=True))}
            for point in itertools.product(*(axes[axis] for axis in others)):
                settings = dict(zip(others, point, strict=True))
                yield read_cell(variant | settings | epochs | {"included": included})
