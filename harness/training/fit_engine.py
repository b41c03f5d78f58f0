"""The reference engine: a new model for each trial, and `model.fit`."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array, Split
from harness.errors import InputError, blamed_on
from harness.plan import Draw, Plan
from harness.results import TrialResult
from harness.suite.cells import Cell
from harness.suite.fields import PATH_ARGUMENTS, Spec
from harness.training import names
from harness.training.adapter import Batch
from harness.training.blueprint import Blueprint, epoch_order
from harness.training.loaders import stream_batches
from harness.training.objective import EXACT_METRICS
from harness.training.recording import Recording


class _Batches(keras.utils.PyDataset):
    """Prepares each batch when it is asked for, so that the data need not fit in memory."""

    def __init__(
        self, blueprint: Blueprint, split: Split, rows: Array, size: int, weighted: bool = False
    ) -> None:
        super().__init__()
        self.rows = rows
        self._size = size
        self._prepare = partial(blueprint.batch, split, weighted=weighted)

    def __len__(self) -> int:
        return -(-len(self.rows) // self._size)

    def __getitem__(self, index: int) -> Batch:
        return self._prepare(self.rows[index * self._size : (index + 1) * self._size])


def make_callbacks(plan: Plan, trial_name: str) -> list[keras.callbacks.Callback]:
    callbacks = []
    for index, spec in enumerate(plan.suite.callback):
        with blamed_on(f"callback[{index}]"):
            made = names.create("callback", with_own_paths(spec, trial_name), plan.folder)
            for callback in keras.tree.flatten(made):
                if not isinstance(callback, keras.callbacks.Callback):
                    raise InputError(f"gave {type(callback).__name__}, not a Keras callback.")
                monitor = str(getattr(callback, "monitor", "")).removeprefix("val_")
                if monitor in EXACT_METRICS and getattr(callback, "mode", None) == "auto":
                    callback.mode = "max"
                callbacks.append(callback)
    return callbacks


def with_own_paths(spec: Spec, trial_name: str) -> Spec:
    """Trials run at once, so those that shared a file would overwrite, or restore, each other's."""
    paths = {key: str(value) for key, value in spec.arguments.items() if key in PATH_ARGUMENTS}
    for key, path in paths.items():
        if "{trial}" not in path:
            raise InputError(f'{key}: all trials would write there. Put "{{trial}}" in the path.')
    own = {key: path.replace("{trial}", trial_name) for key, path in paths.items()}
    return Spec(**dict(spec) | own)


def log_folders(plan: Plan, trial_name: str) -> list[Path]:
    """CSVLogger, unlike Keras's other callbacks, does not make its folder."""
    specs = (with_own_paths(spec, trial_name) for spec in plan.suite.callback)
    files = (spec.arguments["filename"] for spec in specs if "filename" in spec.arguments)
    return [Path(file).parent for file in files if "://" not in file]


class FitLearner:
    """Asks a compiled model through `evaluate` and `predict`."""

    def __init__(self, blueprint: Blueprint, cell: Cell, split: Split, model: keras.Model) -> None:
        self._model = model
        size = blueprint.evaluation_batch_size(cell)
        self.batches = partial(_Batches, blueprint, split, size=size)

    def evaluate(self, rows: Array) -> Mapping[str, Any]:
        return dict(self._model.evaluate(self.batches(rows), verbose=0, return_dict=True))

    def predict(self, rows: Array) -> Array:
        return np.asarray(self._model.predict(self.batches(rows), verbose=0))


class FitTrial:
    """Trains on construction."""

    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw) -> None:
        self._blueprint = blueprint
        self._split = split = draw.split
        self.model = blueprint.compiled_model(cell, split)
        learner = FitLearner(blueprint, cell, split, self.model)
        self.recording = Recording(blueprint, cell, draw, learner)
        self._train = _Batches(blueprint, split, split.train, cell.batch_size, weighted=True)
        # First in the list, so that the user's callbacks can monitor all that is recorded.
        recorder = keras.callbacks.LambdaCallback(
            on_epoch_begin=self._begin_epoch, on_epoch_end=self._end_epoch
        )
        name = re.sub(r"[^\w.=]+", "-", f"{cell.id}/seed={split.seed}")
        for folder in log_folders(blueprint.plan, name):
            folder.mkdir(parents=True, exist_ok=True)
        streamed = blueprint.plan.stream is not None
        if streamed:
            # More would draw the next epoch's batches from the one generator. It changes no number.
            self.model.steps_per_execution = 1
        self.model.fit(
            stream_batches(blueprint, split, cell) if streamed else self._train,
            steps_per_epoch=draw.steps_per_epoch(cell.batch_size) if streamed else None,
            validation_data=learner.batches(split.validation),
            epochs=cell.epochs,
            shuffle=False,
            callbacks=[recorder, *make_callbacks(blueprint.plan, name)],
            verbose=0,
        )

    def result(self) -> TrialResult:
        mode = {"lean": "graph", "vmap": "xla"}.get(self._blueprint.mode, self._blueprint.mode)
        return self.recording.result("fit", mode, self.model.optimizer)

    def _begin_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        self._train.rows = epoch_order(self._split, epoch)

    def _end_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        train = {name: value for name, value in logs.items() if not name.startswith("val_")}
        validation = {name.removeprefix("val_"): logs[name] for name in logs.keys() - train.keys()}
        logs.update(self.recording.add_epoch(train, validation))
        self.model.stop_training |= self.recording.finished
