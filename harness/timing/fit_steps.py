"""The time of steps of plain `model.fit`, as one process measures it."""

import dataclasses
import gc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Split
from harness.data.nested import unpacked
from harness.errors import cause
from harness.results.records import Timing
from harness.timing.interleaving import Interleaving, joined
from harness.timing.stopwatch import Stopwatch
from harness.training.backends import backend
from harness.training.backends.adapter import switch
from harness.training.engines.fit import Rehearsal
from harness.training.models.blueprint import Blueprint
from harness.training.models.structure import all_layers
from harness.training.plan import Draw, Plan, Step

_TURNS = 2
_MODELS_AT_ONCE = 12
_EPOCH_VALUES = 1 << 22
_MOST_STEPS = 2000
_LEAST_CALLS = 6
_MIB = 1 << 20


class _Ticks(keras.callbacks.Callback):
    """Acts before steps only: with a hook after them, Keras would wait for every step's logs."""

    def __init__(self, steps_per_call: int, steps_per_epoch: int) -> None:
        super().__init__()
        self.stopwatch = Stopwatch(lambda: backend.wait(self.model), steps_per_call)
        self._last = steps_per_epoch - steps_per_call

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.stopwatch.before_call(batch == 0, batch == self._last)
        if self.stopwatch.turn_is_over:
            self.model.stop_training = True


class _TimedFit:
    """A new model, and real rows repeated into a long epoch of whole batches."""

    def __init__(self, blueprint: Blueprint, step: Step, split: Split) -> None:
        self._step = step
        self._model = blueprint.compiled_model(step.cell, split)
        if not self._model.compiled:
            # Only its `train` function compiles it.
            self._model = Rehearsal(blueprint, step.cell, Draw(split, None)).learner.model
        self._batch_rows = step.cell.batch_size
        if not blueprint.plan.suite.task.is_made_up:
            self._batch_rows = min(self._batch_rows, len(split.train))
        per_call = self._model.steps_per_execution
        steps = min(_MOST_STEPS, _EPOCH_VALUES // (blueprint.batches.row_values * self._batch_rows))
        steps = per_call * max(_LEAST_CALLS, steps // per_call)
        rows = np.resize(split.train, self._batch_rows * steps)
        self._data = blueprint.batches.of(split, rows, weighted=True)
        self._ticks = _Ticks(per_call, steps)
        self._peaks: dict[str, float | None] = {}

    def take_turn(self, pause: Callable[[int], None] | None) -> None:
        _take_peaks()
        inputs, labels, weights = unpacked(self._data)
        self._ticks.stopwatch.begin_turn(pause)
        self._model.fit(
            inputs,
            labels,
            sample_weight=weights,
            batch_size=self._batch_rows,
            epochs=1_000_000,
            callbacks=[self._ticks],
            verbose=0,
        )
        self._peaks = self._peaks or _take_peaks()

    def timing(self, in_force: dict[str, str]) -> Timing:
        model = self._model
        computing = (layer for layer in all_layers(model) if layer.weights)
        settings = in_force | {
            "XLA": switch(model.jit_compile),
            "XLA_FLAGS": os.getenv("XLA_FLAGS", ""),
            "run_eagerly": "on" if model.run_eagerly else "",
            "steps_per_execution": str(model.steps_per_execution),
            "dtype policy": ", ".join(sorted({layer.dtype_policy.name for layer in computing})),
        }
        return Timing(
            step_id=self._step.cell.step_id,
            batch_rows=self._batch_rows,
            settings={key: value for key, value in settings.items() if value},
            processes=[self._ticks.stopwatch.reading().model_copy(update=self._peaks)],
        )


def _take_peaks() -> dict[str, float | None]:
    """Returns the most memory used since the last call. For the host, only Linux tells."""
    host, device = None, backend.take_peak_memory()
    with suppress(OSError):
        found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        host = round(int(found[1]) / 1024) if found else None
        Path("/proc/self/clear_refs").write_text("5")
    return {"peak_host_mib": host, "peak_device_mib": device and round(device / _MIB, 1)}


Pause = Callable[[int, str, int], None]
"""Takes the turn, the step's id, and the samples taken in that turn."""


def time_steps(
    plan: Plan, steps: Sequence[Step], split: Split, interleaving: Interleaving | None
) -> dict[str, Timing | str]:
    """Returns each step's timing, or why it has none, by the step's id."""
    order = interleaving.order if interleaving else [step.id for step in steps]
    outcomes: dict[str, Timing | str] = {}
    with joined(interleaving) as reach:

        def pause(turn: int, name: str, samples: int) -> None:
            group, place = divmod(order.index(name), _MODELS_AT_ONCE)
            reach([group, turn, place, samples])

        # On a GPU two processes' models might not fit at once, so each runs through.
        alternates = interleaving is not None and not backend.gpu_name()
        for start in range(0, len(order), _MODELS_AT_ONCE):
            if start:
                gc.collect()
            group = [step for step in steps if step.id in order[start : start + _MODELS_AT_ONCE]]
            outcomes |= _take_turns(plan, group, split, pause if alternates else None)
    return outcomes


def _take_turns(
    plan: Plan, steps: Sequence[Step], split: Split, pause: Pause | None
) -> dict[str, Timing | str]:
    outcomes: dict[str, Timing | str] = {}
    fits: dict[str, _TimedFit] = {}
    blueprints: dict[str, Blueprint] = {}

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            outcomes[name] = cause(error)
            fits.pop(name, None)

    # All are built first, since building seeds Keras, which empties TensorFlow's cache of programs.
    for step in steps:
        with attempt(step.id):
            key = f"{step.cell.model.label} {step.changes}"
            if key not in blueprints:
                blueprints[key] = Blueprint(_changed(plan, step), step.cell.model, split)
            fits[step.id] = _TimedFit(blueprints[key], step, split)
    for turn in range(_TURNS):
        for name in list(fits):
            with attempt(name):
                fits[name].take_turn(pause and partial(pause, turn, name))
    in_force = backend.settings_in_force()
    for name in list(fits):
        with attempt(name):
            outcomes[name] = fits[name].timing(in_force)
    return outcomes


def _changed(plan: Plan, step: Step) -> Plan:
    name = step.cell.model.name
    models = {name: plan.suite.models[name].model_copy(update=dict(step.changes))}
    return dataclasses.replace(plan, suite=plan.suite.model_copy(update={"models": models}))
