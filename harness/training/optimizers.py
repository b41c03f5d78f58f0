"""A cell's optimizer, with its rate or its schedule."""

from pathlib import Path
from typing import Any

import keras

from harness.errors import InputError, located
from harness.suite.fields import Spec
from harness.training import names


def make_optimizer(spec: Spec, rate: float, folder: Path) -> keras.Optimizer:
    arguments = spec.arguments
    if "learning_rate" in arguments:
        raise InputError("the rate is an axis of its own. Move it to matrix.learning_rate.")
    schedule = arguments.pop("schedule", None)
    with located("schedule"):
        scheduled = (
            rate if schedule is None else _schedule(Spec.model_validate(schedule), rate, folder)
        )
    bare = Spec(type=spec.type, **arguments)
    optimizer = names.create("optimizer", bare, folder, learning_rate=scheduled)
    if not isinstance(optimizer, keras.Optimizer):
        raise InputError(f"gave {type(optimizer).__name__}, not a keras.Optimizer.")
    return optimizer


def _schedule(spec: Spec, rate: float, folder: Path) -> Any:
    """The matrix's rate is where a schedule starts or, after a warm-up, where it peaks."""
    arguments = spec.arguments
    for key in ("initial_learning_rate", "warmup_target"):
        if key in arguments:
            raise InputError(f"matrix.learning_rate sets {key}. Remove it here.")
    settings: dict[str, Any] = {"initial_learning_rate": rate}
    if not spec.is_custom and "values" in arguments:
        settings = {"values": [rate * factor for factor in arguments["values"]]}
    elif not spec.is_custom and arguments.get("warmup_steps"):
        settings = {"initial_learning_rate": 0.0, "warmup_target": rate}
    return names.create("schedule", spec, folder, **settings)
