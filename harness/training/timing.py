"""The time of a step of plain `model.fit`."""

import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Split
from harness.results import Timing
from harness.suite.cells import Cell
from harness.training.blueprint import Blueprint

_WARMUP_SECONDS = 0.1
_WARMUP_CALLS = 5
_MEASURED_SECONDS = 0.4
_SAMPLES = 10
_MOST_VALUES = 1 << 24
_MOST_STEPS = 2000


class StepClock(keras.callbacks.Callback):
    """Notes the time between the starts of steps, and ends the fit when it has enough."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        super().__init__()
        self.warmup: list[float] = []
        self.measured: list[float] = []
        self._clock = clock
        self._warm_seconds = self._measured_seconds = 0.0
        self._last: float | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # The pause between epochs is no step.
        self._last = None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        now = self._clock()
        last, self._last = self._last, now
        if last is None:
            return
        if len(self.warmup) < _WARMUP_CALLS or self._warm_seconds < _WARMUP_SECONDS:
            # The first step traces, which says nothing of how warm the caches are.
            self._warm_seconds += now - last if self.warmup else 0
            self.warmup.append(now - last)
            return
        self.measured.append(now - last)
        self._measured_seconds += now - last
        if len(self.measured) >= _SAMPLES and self._measured_seconds >= _MEASURED_SECONDS:
            self.model.stop_training = True

    def timing(self, step_id: str, steps_per_call: int) -> Timing:
        runs = np.array_split(np.array(self.measured) * 1000 / steps_per_call, _SAMPLES)
        return Timing(
            step_id=step_id,
            first_step_ms=round(self.warmup[0] * 1000, 1),
            warmup_steps=len(self.warmup) * steps_per_call,
            samples_ms=[float(f"{run.mean():.4g}") for run in runs],
        )


def time_step(blueprint: Blueprint, cell: Cell, split: Split) -> Timing:
    model = blueprint.compiled_model(cell, split)
    per_call = model.steps_per_execution
    batch_size = min(cell.batch_size, len(split.train))
    steps = min(_MOST_STEPS, _MOST_VALUES // (blueprint.row_values * batch_size))
    # Real rows, repeated into a long epoch of whole batches.
    rows = np.resize(split.train, batch_size * per_call * max(4, steps // per_call))
    inputs, labels, *weights = blueprint.batch(split, rows, weighted=True)
    clock = StepClock()
    model.fit(
        inputs,
        labels,
        sample_weight=weights[0] if weights else None,
        batch_size=batch_size,
        epochs=1_000_000,
        callbacks=[clock],
        verbose=0,
    )
    return clock.timing(cell.step_id, per_call)
