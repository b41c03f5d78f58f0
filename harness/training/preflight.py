"""Building every model and optimizer before the first trial, so that bad input costs no time."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Split
from harness.errors import InputError, blamed_on, located, unknown
from harness.results.records import TASK_LOSS, ModelSummary
from harness.suite.cells import Cell
from harness.suite.fields import OWN
from harness.suite.judging import Way
from harness.training.backends import backend
from harness.training.custom_task import CustomTask
from harness.training.engines.fit import Rehearsal, first_optimizer
from harness.training.engines.lending import Lending
from harness.training.engines.recording import single_numbers
from harness.training.engines.shared_steps import SharedSteps
from harness.training.models.blueprint import Blueprint
from harness.training.models.optimizers import own_optimizers, type_and_rate
from harness.training.models.structure import fixed_batch_size
from harness.training.names import lacks_direction, make_callbacks, make_optimizer
from harness.training.plan import Draw, FurtherTrace, ModelFacts, Plan, Share, Trace, setting_of
from harness.training.traces import trace_setting, trace_trial, with_stand_in_optimizer

_SETS_RATE = keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler


def check_optimizers(plan: Plan, cells: Mapping[str, Cell]) -> None:
    """`cells` holds one for each optimizer, by the optimizer's place in the suite."""
    for place, cell in cells.items():
        with blamed_on(place):
            optimizer = make_optimizer(cell.optimizer, cell.learning_rate or 0.01, plan.folder)
            optimizer.build([keras.Variable(np.ones((2, 2), np.float32))])


def check_model(
    blueprint: Blueprint, cells: Sequence[Cell], split: Split, own_optimizer: str | None
) -> Iterator[ModelFacts | None]:
    """Yields None after each stage, since a time limit holds for each, and then the findings.

    The cells have one model. `own_optimizer` is the place of the user's, if they all have that.
    The findings lack what `further_traces` yields.
    """
    cell, label = cells[0], cells[0].model.label
    place, axes = blueprint.source.place, blueprint.source.axes
    notes, warnings = list(blueprint.task.notes), list(blueprint.task.warnings)
    if blueprint.shares_weights:
        warnings.append(
            f"{label} uses layers that are made outside its builder. They start from the same "
            "weights in every seed, so the spread between seeds is understated."
        )
    with blamed_on(place):
        model = blueprint.compiled_model(cell, split)
        notes += _notes_on_optimizers(blueprint, model, cells)
        _require_batch_sizes(blueprint, model, cells, split)
    seeds, stand_in = list[Trace](), with_stand_in_optimizer(cell)
    for _ in range(1 + blueprint.has_code):
        yield None
        with blamed_on(place):
            twice = blueprint.has_code and not seeds
            seeds.append(trace_trial(blueprint, stand_in, split, twice=twice))
    with blamed_on(place):
        logged = _Logged(blueprint, cells, split, model, seeds[0])
    _check_callbacks(blueprint, cells, logged.names)
    seeds[0] = dataclasses.replace(seeds[0], obstacle=logged.obstacle)
    first, again = seeds[0], seeds[-1]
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
    by_setting = _by_setting(blueprint, cells)
    settings: dict[str, Trace] = {}
    for key, each in by_setting.items():
        if _is_seen_with_seeds(each, cells):
            settings[key] = seeds[0]
        elif own_optimizer:
            yield None
            with blamed_on(own_optimizer):
                settings[key] = trace_setting(blueprint, each, split)
    if own_optimizer and repeatable and not cell.own:
        rates = {each.learning_rate: settings[key] for key, each in by_setting.items()}
        with located(own_optimizer):
            warnings += _require_rate_used(blueprint, cell, split, rates)
    with_own_rate = {each.optimizer.label: each for each in cells if "learning_rate" in each.own}
    own = {name: _own_optimizer(blueprint, each, split) for name, each in with_own_rate.items()}
    if OWN in own:
        notes.append(f"{label}'s own optimizer is {own[OWN][0]}, at a rate of {own[OWN][1]:g}.")
    sizes = {}
    if backend.TRACES_EACH_SIZE and blueprint.has_code:
        for size in {each.batch_size for each in cells}:
            yield None
            rows = min(size, len(blueprint.plan.dataset))
            sized = dataclasses.replace(stand_in, batch_size=size)
            sizes[size] = trace_trial(blueprint, sized, split, rows).fingerprint
    yield ModelFacts(
        summary=ModelSummary(
            parameters=blueprint.parameters,
            layers=blueprint.layers,
            outputs=blueprint.task.meaning,
            compiled_with=blueprint.compiled_with,
            loss=blueprint.task.loss_label,
            directions=logged.directions or None,
        ),
        metrics=logged.names,
        multiplications=blueprint.multiplications,
        lanes=blueprint.lanes,
        notes=notes,
        warnings=warnings,
        seeds=seeds[:1],
        is_all_keras=_is_all_keras(blueprint),
        repeatable=repeatable,
        shares_steps=backend.sharing is not None,
        weighs_by_traced_size=blueprint.weighs_by_traced_size,
        axes=axes,
        settings=settings,
        own_rates={name: rate for name, (_, rate) in own.items()},
        batch_sizes=sizes,
    )


def further_traces(
    blueprint: Blueprint, cells: Sequence[Cell], split: Split, share: Share
) -> Iterator[FurtherTrace]:
    """Yields one worker's share of the traces that `check_model` does not need."""
    wanted: list[tuple[str | None, Cell]] = [
        (key, cell)
        for key, cell in _by_setting(blueprint, cells).items()
        if not (_is_seen_with_seeds(cell, cells) or cell.optimizer.is_custom)
    ]
    wanted.append((None, with_stand_in_optimizer(cells[0])))
    # The first worker has had `check_model` to do, which costs about so many traces.
    done = 3 if blueprint.has_code and not _is_all_keras(blueprint) else 1
    start, end = (
        max(0, (done + len(wanted)) * edge // share.workers - done)
        for edge in (share.number, share.number + 1)
    )
    for key, cell in wanted[start:end]:
        with blamed_on(blueprint.source.place):
            if key is None:
                trace = trace_trial(blueprint, cell, dataclasses.replace(split, seed=1))
            else:
                trace = trace_setting(blueprint, cell, split)
        yield FurtherTrace(key, trace)


def _is_all_keras(blueprint: Blueprint) -> bool:
    return blueprint.configuration is not None and not blueprint.plan.suite.task.has_custom_scoring


def _by_setting(blueprint: Blueprint, cells: Sequence[Cell]) -> dict[str, Cell]:
    axes = blueprint.source.axes
    return {key: each for each in reversed(cells) if (key := setting_of(each, axes))}


def _is_seen_with_seeds(cell: Cell, cells: Sequence[Cell]) -> bool:
    """The seeds' traces show the first cell, if it keeps its own optimizer."""
    return cell == cells[0] and with_stand_in_optimizer(cell) is cell


class _Logged:
    """Takes a step of each kind, to learn the names under which a trial will report."""

    def __init__(
        self,
        blueprint: Blueprint,
        cells: Sequence[Cell],
        split: Split,
        model: keras.Model,
        trace: Trace,
    ) -> None:
        task, is_custom = blueprint.task, isinstance(blueprint.task, CustomTask)
        self.obstacle = trace.obstacle
        """What keeps it from the compiled engine."""
        if blueprint.reason_for_fit or (is_custom and trace.obstacle):
            # No trace has shown that `fit` can run it, or that its data takes each size.
            sizes = {each.batch_size: each for each in cells}
            for cell in sizes.values():
                sized = f"with batch_size = {cell.batch_size}"
                with blamed_on(sized) if len(sizes) > 1 else nullcontext():
                    rehearsal = self._rehearse(blueprint, cell, Draw(split, None))
            model = rehearsal.learner.model
            trained, scored = rehearsal.training_logs, rehearsal.validation_logs
        else:
            examples = blueprint.batches.examples(cells[0])
            trained, scored = backend.step_once(model, examples.training, training=True), {}
            if len(split.validation):
                scored = backend.step_once(model, examples.scoring, training=False)
        if not is_custom:
            _require_usual_logs(scored)
        if not trained:
            raise InputError("its train_step reports nothing. Return its losses by name.")
        if TASK_LOSS.removeprefix("val_") in scored:
            raise InputError(f"the harness reports {TASK_LOSS} itself. Rename your task_loss.")
        self.names = [
            prefix + name
            for prefix, logs in (("val_", scored), ("", trained))
            for name in (*map(task.name_of, _names_in(logs)), *task.added_metrics)
            if logs
        ]
        has_own = is_custom or blueprint.compiled_with is not None
        found = _directions(model, trained | scored) if has_own else {}
        self.directions = {task.name_of(name): way for name, way in found.items()}

    def _rehearse(self, blueprint: Blueprint, cell: Cell, draw: Draw) -> Rehearsal:
        if backend.sharing and not self.obstacle:
            lending = Lending(SharedSteps(blueprint), None)
            rehearsal = Rehearsal(blueprint, cell, draw, lending)
            self.obstacle = lending.obstacle
            return rehearsal
        return Rehearsal(blueprint, cell, draw)


def _names_in(logs: Mapping[str, Any]) -> list[str]:
    # JAX gives only the shapes.
    return list(single_numbers({n: np.zeros(getattr(v, "shape", ())) for n, v in logs.items()}))


def _require_usual_logs(logs: Mapping[str, Any]) -> None:
    if "loss" not in logs:
        raise InputError('its test_step reports no "loss". Return one, or set kind = "custom".')
    for name, value in logs.items():
        if getattr(value, "shape", ()) != ():
            raise InputError(
                f"the metric {name} gives several numbers. "
                'Ask for one, as in { type = "F1Score", average = "macro" }.'
            )


def _directions(model: keras.Model, logs: Mapping[str, Any]) -> dict[str, Way]:
    """Returns the way in which each figure is better, where its metric tells Keras's callbacks."""
    metrics = [inner for each in model.metrics for inner in getattr(each, "metrics", [each])]
    ways: dict[str, Way] = {"up": "higher", "down": "lower"}
    told = {each.name: ways.get(getattr(each, "_direction", "")) for each in metrics}
    # With several outputs, Keras may put an output's name before the metric's.
    return {
        name: way
        for logged in logs
        for own, way in sorted(told.items(), key=lambda pair: len(pair[0]))
        if way and (logged == own or logged.endswith(f"_{own}"))
        for name in _names_in({logged: logs[logged]})
    }


def _notes_on_optimizers(
    blueprint: Blueprint, model: keras.Model, cells: Sequence[Cell]
) -> Iterator[str]:
    label, left = cells[0].model.label, {"optimizer", "learning_rate"} - {*blueprint.source.axes}
    if not any(left - set(cell.own) for cell in cells) or "optimizer" in blueprint.source.axes:
        return
    if len(held := own_optimizers(model, blueprint.source.compiled_with(model))) > 1:
        yield f"{label} has the optimizers {' and '.join(held)}. A cell's settings apply to each."
    drops = "learning_rate" in left and any(not left & set(cell.own) for cell in cells)
    if drops and blueprint.has_schedule:
        yield f"{label} has a schedule, which cells that name an optimizer and a rate drop."
    if blueprint.source.spec.train:
        yield (
            f"{label} gets a cell's optimizer and rate for its first fit. What its train function "
            "compiles after that is kept as written."
        )


def _require_batch_sizes(
    blueprint: Blueprint, model: keras.Model, cells: Sequence[Cell], split: Split
) -> None:
    fixed, sizes = fixed_batch_size(model), {cell.batch_size for cell in cells}
    if fixed is None or not isinstance(blueprint.task, CustomTask):
        return
    if sizes != {fixed} and "batch_size" not in blueprint.source.axes:
        raise InputError(
            f"takes batches of {fixed} rows only. Leave matrix.batch_size out, or give the "
            "builder a batch_size parameter."
        )
    for part, rows in () if blueprint.reason_for_fit else split.parts.items():
        if size := next((size for size in sizes if len(rows) % size), None):
            raise InputError(
                f"has a fixed batch size, and the {len(rows):,} {part} rows do not divide into "
                f"batches of {size}. Cut them to a multiple, or choose another size."
            )


def _own_optimizer(blueprint: Blueprint, cell: Cell, split: Split) -> tuple[str, float]:
    """Returns the type and the first rate of the optimizer with which the cell starts."""
    if blueprint.source.spec.train:
        return first_optimizer(blueprint, cell, Draw(split, None))
    model = blueprint.compiled_model(cell, split)
    return type_and_rate(model, blueprint.source.compiled_with(model))


def _check_callbacks(blueprint: Blueprint, cells: Sequence[Cell], known: list[str]) -> None:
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
        same = trace_setting(blueprint, halved, split) in traces
    except Exception:
        return []
    return [f"{problem}, so its cells do not train at lr={cell.learning_rate}."] if same else []
