"""Results made by hand, so that analysis and reports are tested without training."""

import math

from support import tables

from harness.results.criteria import judge
from harness.results.records import (
    DataSummary,
    ModelSummary,
    ProcessTiming,
    Results,
    Status,
    Timing,
    TrialResult,
    suite_fields,
)
from harness.suite.loading import suite_from_tables

TARGET = {"metric": "val_accuracy", "at_least": 0.9}
TRAINING_ROWS = 160
DIVERGES = {"val_accuracy": [0.95, 0.3], "val_loss": [0.01, math.nan]}
FAILS = None


def reaches(epoch, epochs=10):
    """An accuracy curve that is on target from that epoch on; never, for None."""
    return [0.95 if epoch and now >= epoch else 0.5 for now in range(1, epochs + 1)]


def made(curves, matrix=None, step_ms=None, extra=None, **rest):
    """`curves(cell, seed)` gives a trial's accuracies, or its history, or FAILS.

    `step_ms(cell)` gives step times, and `extra` further fields of the results, or their suite.
    """
    matrix = {"seeds": 5, "epochs": 10} | (matrix or {})
    loaded = suite_from_tables("made", tables(matrix=matrix, **{"criterion": TARGET} | rest), None)
    extra = dict(extra or {})
    steps = {cell.step_id: cell for cell in loaded.cells} if step_ms else {}
    fields = {
        "name": "made",
        **suite_fields(extra.pop("suite", loaded.suite), "multiclass"),
        "environment": {"python": "3"},
        "data": DataSummary(
            kind="multiclass",
            form="table",
            input_shapes=[[13]],
            rows={"train": TRAINING_ROWS, "validation": 40},
            classes=["a", "b"],
            class_counts={},
            fixed_validation=False,
            scale="standard",
            target_scaled=False,
            credit="",
            findings=[],
        ),
        "models": {
            cell.model.label: ModelSummary(parameters=88, layers=[], outputs="probabilities")
            for cell in loaded.cells
        },
        "timings": [timing(step, step_ms(cell)) for step, cell in steps.items()],
        "trials": [
            _trial(loaded.suite.criterion, cell, seed, curves(cell, seed))
            for cell in loaded.cells
            for seed in range(matrix["seeds"])
        ],
    }
    return Results(**fields | extra)


def timing(step_id, *medians_ms, **fields):
    """One process for each of the medians."""
    processes = [ProcessTiming(samples_ms=[ms], first_step_ms=1) for ms in medians_ms]
    return Timing(step_id=step_id, processes=processes, **fields)


def by_rate(curves, matrix=None, **rest):
    """One cell for each learning rate in `curves`, which lists each seed's curve."""
    seeds = len(next(iter(curves.values())))
    axes = {"learning_rate": list(curves), "seeds": seeds} | (matrix or {})
    return made(lambda cell, seed: curves[cell.learning_rate][seed], axes, **rest)


def losses(*values):
    """For each seed, a trial of one epoch with that validation loss."""
    return [{"val_accuracy": [0.5], "val_loss": [value]} for value in values]


def _trial(criterion, cell, seed, curve):
    steps = math.ceil(TRAINING_ROWS / cell.batch_size)
    known = {"cell": cell.id, "seed": seed, "engine": "compiled", "steps_per_epoch": steps}
    if curve is FAILS:
        return TrialResult(**known, status=Status.ERROR, error="out of memory")
    given = dict(curve) if isinstance(curve, dict) else {"val_accuracy": curve}
    test = {name: given.pop(name) for name in list(given) if name.startswith("test_")}
    fields = {name: given.pop(name, None) for name in ("task_loss", "restored", "restored_epoch")}
    wrong = [1 - value for value in given["val_accuracy"]]
    history = {"loss": wrong, "val_loss": wrong} | given
    target = criterion and criterion.bound
    status, epochs = judge(criterion, target, history)
    return TrialResult(
        **known,
        **fields,
        status=status,
        target=target,
        epochs_to_target=epochs,
        history=history,
        test=test,
    )
