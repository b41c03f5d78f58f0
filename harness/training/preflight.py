"""Building every model and optimizer before the first trial, so that bad input costs no time."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np

from harness.data.dataset import Split
from harness.errors import InputError, blamed_on, located, unknown
from harness.results.records import TASK_LOSS, ModelSummary
from harness.suite.cells import Cell
from harness.training.backends import backend
from harness.training.models.blueprint import Blueprint
from harness.training.names import lacks_direction, make_callbacks, make_optimizer
from harness.training.plan import ModelFacts, Plan, Trace
from harness.training.traces import trace_optimizer, trace_trial, with_stand_in_optimizer

_SETS_RATE = keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler


def check_optimizers(plan: Plan, cells: Mapping[str, Cell]) -> None:
    """`cells` holds one for each optimizer, by the optimizer's place in the suite."""
    for place, cell in cells.items():
        with blamed_on(place):
            optimizer = make_optimizer(cell.optimizer, cell.learning_rate, plan.folder)
            optimizer.build([keras.Variable(np.ones((2, 2), np.float32))])


def check_model(
    blueprint: Blueprint, cells: Sequence[Cell], split: Split, own_optimizer: str | None
) -> Iterator[ModelFacts | None]:
    """Yields None after each stage, since a time limit holds for each, and then the findings.

    The cells have one model. `own_optimizer` is the place of the user's, if they all have that.
    """
    cell, label = cells[0], cells[0].model.label
    metrics = _metrics(blueprint, cell, split)
    _check_callbacks(blueprint, cells, metrics)
    notes, warnings = list(blueprint.task.notes), list(blueprint.task.warnings)
    if blueprint.compiled_with is not None:
        notes.append(
            f"{label} came compiled. Its jit_compile, steps_per_execution and run_eagerly are "
            "kept; its optimizer is the suite's."
        )
    seeds, stand_in = list[Trace](), with_stand_in_optimizer(cell)
    for seed in (0, 1, 0) if blueprint.has_code else (0, 1):
        yield None
        with blamed_on(blueprint.source.place):
            its_split = dataclasses.replace(split, seed=seed)
            twice = blueprint.has_code and not seeds
            seeds.append(trace_trial(blueprint, stand_in, its_split, twice=twice))
    first, again = seeds[0], seeds[2 if blueprint.has_code else 0]
    same_program = first.runs_python or first.fingerprint == again.fingerprint
    if not (repeatable := same_program and first.start == again.start):
        what = "weights" if same_program else "models"
        warnings.append(
            f"{label} built different {what} twice for one seed, so its trials cannot be repeated "
            "and are not paired with other cells'. Inside the builder, draw random numbers from "
            "keras.random or np.random's own functions, which each trial seeds."
        )
    if not same_program:
        seeds[0] = dataclasses.replace(first, obstacle="one seed builds different models")
    rates: dict[float, Trace] = {}
    for each in {each.learning_rate: each for each in cells if own_optimizer}.values():
        yield None
        with blamed_on(str(own_optimizer)):
            rates[each.learning_rate] = trace_optimizer(blueprint, each, split)
    if own_optimizer and repeatable:
        with located(own_optimizer):
            warnings += _require_rate_used(blueprint, cell, split, rates)
    sizes = {}
    if backend.TRACES_EACH_SIZE and blueprint.has_code:
        for size in {each.batch_size for each in cells}:
            yield None
            rows = min(size, len(blueprint.plan.dataset))
            sizes[size] = trace_trial(blueprint, stand_in, split, rows).fingerprint
    yield ModelFacts(
        summary=ModelSummary(
            parameters=blueprint.parameters,
            layers=blueprint.layers,
            outputs=blueprint.task.meaning,
            compiled_with=blueprint.compiled_with,
            loss=blueprint.task.loss_label,
        ),
        metrics=metrics,
        multiplications=blueprint.multiplications,
        lanes=blueprint.lanes,
        notes=notes,
        warnings=warnings,
        seeds=seeds[:2],
        plain=blueprint.configuration is not None
        and not blueprint.plan.suite.task.has_custom_scoring
        and seeds[0].fingerprint == seeds[1].fingerprint,
        repeatable=repeatable,
        rates=rates,
        batch_sizes=sizes,
    )


def _metrics(blueprint: Blueprint, cell: Cell, split: Split) -> list[str]:
    """Takes a step of each kind, and returns the names that a trial will report."""
    model = blueprint.compiled_model(cell, split)
    with blamed_on(blueprint.source.place):
        backend.step_once(model, blueprint.batches.example(weighted=True), training=True)
        logs = backend.step_once(model, blueprint.batches.example(weighted=False), training=False)
        if "loss" not in logs:
            raise InputError('its test_step reports no "loss". Return one.')
    for name, value in logs.items():
        if f"val_{name}" == TASK_LOSS:
            raise InputError(f"task.metrics: the harness reports {TASK_LOSS} itself. Rename yours.")
        if getattr(value, "shape", ()) != ():
            raise InputError(
                f"task.metrics: {name} gives several numbers. "
                'Ask for one, as in { type = "F1Score", average = "macro" }.'
            )
    return [*map(blueprint.task.name_of, logs), *blueprint.task.added_metrics]


def _check_callbacks(blueprint: Blueprint, cells: Sequence[Cell], metrics: list[str]) -> None:
    known = [prefix + name for prefix in ("val_", "") for name in metrics]
    directed = blueprint.task.directed
    for callback in make_callbacks(blueprint.plan, "preflight", directed):
        kind, monitor = type(callback), getattr(callback, "monitor", "loss")
        if isinstance(callback, _SETS_RATE) and any(cell.is_scheduled for cell in cells):
            raise InputError(
                f"callback: {kind.__name__} and a schedule both set the rate. Keep one."
            )
        if kind.__module__.startswith("keras.") and monitor not in known:
            raise InputError(f"callback: monitor: {unknown('metric', monitor, known)}")
        if lacks_direction(callback, directed):
            raise InputError(
                f"callback: {kind.__name__} cannot tell whether a higher {monitor} is better. "
                'Give it mode = "max" or mode = "min".'
            )


def _require_rate_used(
    blueprint: Blueprint, cell: Cell, split: Split, rates: Mapping[float, Trace]
) -> list[str]:
    """Returns a warning where there is one rate, which is then only a wrong label."""
    traces = set(rates.values())
    if len(traces) > 1 or any(trace.runs_python for trace in traces):
        return []
    problem = f"{cell.optimizer.label} ignores the learning_rate that it is given"
    if len(rates) > 1:
        raise InputError(f"{problem}, so every rate would train alike. Pass the rate on.")
    halved = dataclasses.replace(cell, learning_rate=cell.learning_rate / 2)
    try:
        same = trace_optimizer(blueprint, halved, split) in traces
    except Exception:
        return []
    return [f"{problem}, so its cells do not train at lr={cell.learning_rate}."] if same else []
