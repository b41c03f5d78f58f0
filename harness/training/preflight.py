"""Building every model and optimizer before the first trial, so that bad input costs no time."""

import dataclasses
import hashlib
from typing import Any

import keras
import numpy as np

from harness.errors import InputError, blamed_on, unknown
from harness.plan import Draw, Inspection, Job, Plan, Probe
from harness.results import ModelSummary
from harness.suite.cells import Cell, Trial
from harness.training.backend import backend
from harness.training.blueprint import Blueprint
from harness.training.fit_engine import FitTrial, make_callbacks
from harness.training.models import all_layers
from harness.training.optimizers import make_optimizer
from harness.training.trainer import Trainer


def check_optimizers_and_callbacks(plan: Plan) -> None:
    matrix = plan.suite.matrix
    blocks = {"matrix": matrix.optimizer} | {
        f"matrix.include[{index}]": axes.optimizer or []
        for index, axes in enumerate(matrix.include)
    }
    for place, specs in blocks.items():
        for index, spec in enumerate(specs):
            with blamed_on(f"{place}.optimizer[{index}]"):
                optimizer = make_optimizer(spec, matrix.learning_rate[0], plan.folder)
                optimizer.build([keras.Variable(np.ones((2, 2), np.float32))])
    for callback in make_callbacks(plan, "preflight"):
        sets_rate = keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler
        scheduled = any("schedule" in spec.arguments for specs in blocks.values() for spec in specs)
        if scheduled and isinstance(callback, sets_rate):
            raise InputError(
                f"callback: {type(callback).__name__} and a schedule both set the rate. Keep one."
            )


def inspect_model(blueprint: Blueprint, cell: Cell, draw: Draw) -> Inspection:
    model = blueprint.compiled_model(cell, draw.split)
    built = [np.asarray(v).tobytes() for v in model.variables] if blueprint.is_custom else []
    with blamed_on(blueprint.source.place):
        backend.step_once(model, blueprint.example(weighted=True), training=True)
        logs = backend.step_once(model, blueprint.example(weighted=False), training=False)
        if "loss" not in logs:
            raise InputError('its test_step reports no "loss". Return one.')
    for name, value in logs.items():
        if getattr(value, "shape", ()) != ():
            raise InputError(
                f"task.metrics: {name} gives several numbers. "
                'Ask for one, as in { type = "F1Score", average = "macro" }.'
            )
    summary = ModelSummary(
        parameters=blueprint.parameters,
        layers=blueprint.layers,
        outputs=blueprint.objective.output.meaning,
    )
    notes = []
    if blueprint.came_compiled:
        notes.append(
            f"{cell.model.label} came compiled. Its jit_compile, steps_per_execution and "
            "run_eagerly are kept; its optimizer, loss and metrics are the suite's."
        )
    metrics = [*logs, *blueprint.objective.exact]
    known = [prefix + name for prefix in ("val_", "") for name in metrics]
    for callback in make_callbacks(blueprint.plan, "preflight"):
        monitor = getattr(callback, "monitor", "loss")
        if type(callback).__module__.startswith("keras.") and monitor not in known:
            raise InputError(f"callback: monitor: {unknown('metric', monitor, known)}")
    return Inspection(
        summary,
        metrics,
        blueprint.multiplications,
        blueprint.mode == "eager",
        blueprint.is_plain,
        blueprint.lanes,
        notes,
        hashlib.sha256(b"".join(built)).hexdigest(),
    )


def _probe_trials(cell: Cell, draw: Draw) -> list[tuple[Cell, Draw]]:
    """The second has another seed and rate than the first, with which a program is traced."""
    split = draw.split
    short = dataclasses.replace(
        split, train=_spread(split.train), validation=_spread(split.validation), test=None
    )
    return [
        (
            dataclasses.replace(cell, learning_rate=rate, batch_size=4, epochs=2),
            Draw(dataclasses.replace(short, seed=seed), draw.target),
        )
        for seed, rate in [(1, 1e-3), (2, 1e-3 if cell.is_scheduled else 3e-3)]
    ]


def _spread(rows: Any) -> Any:
    return rows[:: -(-len(rows) // 11)]


def probe_fit(trainer: Trainer, cell: Cell, draw: Draw) -> Probe:
    blueprint = trainer.blueprint(cell.model, draw.split)
    with blamed_on(f"{blueprint.source.place} with {cell.optimizer.label}"):
        trial = FitTrial(blueprint, *_probe_trials(cell, draw)[1])
        half_precision = any("16" in layer.compute_dtype for layer in all_layers(trial.model))
        return Probe(trial.result().history, 2e-2 if half_precision else 1e-4)


def probe_compiled(trainer: Trainer, cell: Cell, draw: Draw) -> Probe:
    """The trainer keeps the program, for the trials to come."""
    for each, its_draw in _probe_trials(cell, draw):
        seed = its_draw.split.seed
        [result] = trainer.train(Job([Trial(each, seed)], {seed: its_draw}, "compiled", cost=0))
        if result.error:
            break
    return Probe(result.history, error=result.error)
