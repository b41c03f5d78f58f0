"""A cell's optimizer, with its rate or its schedule."""

from pathlib import Path
from typing import Any

import keras

from harness.errors import InputError
from harness.suite.fields import Spec
from harness.training import names


def make_optimizer(spec: Spec, rate: float, folder: Path) -> keras.Optimizer:
    optimizer = names.create("optimizer", with_rate(spec, rate), folder)
    if not isinstance(optimizer, keras.Optimizer):
        raise InputError(f"gave {type(optimizer).__name__}, not a keras.Optimizer.")
    return optimizer


def with_rate(spec: Spec, rate: float) -> Spec:
    """The optimizer with all the arguments that Keras gets."""
    arguments = spec.arguments
    if "learning_rate" in arguments:
        raise InputError("the rate is an axis of its own. Move it to matrix.learning_rate.")
    schedule = arguments.pop("schedule", None)
    scheduled = rate if schedule is None else _schedule(Spec.model_validate(schedule), rate)
    return Spec(type=spec.type, learning_rate=scheduled, **arguments)


def _schedule(spec: Spec, rate: float) -> dict[str, Any]:
    """The matrix's rate is where a schedule starts or, after a warm-up, where it peaks."""
    arguments = spec.arguments
    for key in ("initial_learning_rate", "warmup_target"):
        if key in arguments:
            raise InputError(f"schedule: matrix.learning_rate sets {key}. Remove it here.")
    settings: dict[str, Any] = {"initial_learning_rate": rate}
    if not spec.is_custom and "values" in arguments:
        settings = {"values": [rate * factor for factor in arguments["values"]]}
    elif not spec.is_custom and arguments.get("warmup_steps"):
        settings = {"initial_learning_rate": 0.0, "warmup_target": rate}
    return {"type": spec.type, **arguments, **settings}
