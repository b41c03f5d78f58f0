"""Giving a built model its cell's optimizer and rate, and keeping what the cell leaves open."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import keras
from keras.optimizers import LossScaleOptimizer
from keras.optimizers.schedules import LearningRateSchedule

from harness.errors import InputError
from harness.suite.cells import Cell
from harness.training.models.structure import held_optimizers
from harness.training.names import make_optimizer


def own_optimizers(model: keras.Model, compiled: Mapping[str, Any]) -> dict[str, keras.Optimizer]:
    """Leaves out the default that Keras's `compile` made for a model that brings its own."""
    held = held_optimizers(model)
    if "optimizer" not in compiled and len(held) > 1:
        del held["optimizer"]
    return held


def rate_of(optimizer: keras.Optimizer) -> float | LearningRateSchedule:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    schedules = (each for each in vars(inner).values() if isinstance(each, LearningRateSchedule))
    return next(schedules, None) or first_rate(optimizer)


def first_rate(optimizer: keras.Optimizer) -> float:
    """Returns a new optimizer's rate as its user wrote it, and not as a float32 rounds it."""
    return float(f"{float(optimizer.learning_rate):.7g}")


def type_and_rate(model: keras.Model, compiled: Mapping[str, Any]) -> tuple[str, float]:
    """Describes the first of a model's own optimizers."""
    optimizer = next(iter(own_optimizers(model, compiled).values()))
    return type(getattr(optimizer, "inner_optimizer", optimizer)).__name__, first_rate(optimizer)


def settings_of(cell: Cell, optimizer: keras.Optimizer | None) -> dict[str, Any]:
    """Returns what the user's functions may ask for by name, of all that the cell settles."""
    rate = None if "learning_rate" in cell.own else cell.learning_rate
    settings = {"optimizer": optimizer, "learning_rate": rate, "batch_size": cell.batch_size}
    return {name: value for name, value in settings.items() if value is not None}


def apply_axes(
    model: keras.Model,
    compiled: Mapping[str, Any],
    cell: Cell,
    applied: Collection[str],
    folder: Path,
) -> None:
    """Sets each of a compiled model's optimizers. Its builder has seen to the `applied` axes."""
    left = {"optimizer", "learning_rate"} - {*cell.own, *applied}
    if not left or "optimizer" in applied:
        return
    for name, old in own_optimizers(model, compiled).items():
        rate = cell.learning_rate if "learning_rate" in left else rate_of(old)
        if "optimizer" in left:
            new = make_optimizer(cell.optimizer, rate, folder)
            scales_loss = isinstance(old, LossScaleOptimizer)
            setattr(model, name, LossScaleOptimizer(new) if scales_loss else new)
        elif isinstance(rate_of(old), LearningRateSchedule):
            raise InputError(
                "its optimizer follows a schedule, which matrix.learning_rate cannot set. Give the "
                "builder a learning_rate parameter, or leave that axis out."
            )
        else:
            old.learning_rate = rate
