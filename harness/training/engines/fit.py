"""The reference engine: a new model for each trial, and `model.fit`."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import keras

from harness.data.dataset import Array, Split
from harness.results.records import TrialResult
from harness.suite.cells import Cell
from harness.training.backends.adapter import Batch
from harness.training.engines.recording import Recording
from harness.training.loaders import stream_batches
from harness.training.models.batches import epoch_order
from harness.training.models.blueprint import Blueprint
from harness.training.names import log_folders, make_callbacks
from harness.training.plan import Draw


class _Batches(keras.utils.PyDataset):
    """Prepares each batch when it is asked for, so that the data need not fit in memory."""

    def __init__(
        self, blueprint: Blueprint, split: Split, rows: Array, size: int, weighted: bool = False
    ) -> None:
        super().__init__()
        self.rows = rows
        self._size = size
        self._prepare = partial(blueprint.batches.of, split, weighted=weighted)

    def __len__(self) -> int:
        return -(-len(self.rows) // self._size)

    def __getitem__(self, index: int) -> Batch:
        return self._prepare(self.rows[index * self._size : (index + 1) * self._size])


class FitLearner:
    """Asks a compiled model through `evaluate` and `predict`."""

    def __init__(self, blueprint: Blueprint, cell: Cell, split: Split, model: keras.Model) -> None:
        self.model = model
        size = blueprint.batches.evaluation_size(cell)
        self.batches = partial(_Batches, blueprint, split, size=size)

    def evaluate(self, rows: Array, size: int | None = None) -> Mapping[str, Any]:
        batches = self.batches(rows, size=size) if size else self.batches(rows)
        return dict(self.model.evaluate(batches, verbose=0, return_dict=True))

    def predict(self, rows: Array) -> Any:
        return self.model.predict(self.batches(rows), verbose=0)


class FitTrial:
    """Trains a trial when it is made."""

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
            callbacks=[
                recorder,
                *make_callbacks(blueprint.plan, name, blueprint.task.directed),
            ],
            verbose=0,
        )

    def result(self) -> TrialResult:
        mode = {"lean": "graph", "vmap": "xla"}.get(self._blueprint.mode, self._blueprint.mode)
        return self.recording.result("fit", mode, self.model.optimizer)

    def _begin_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        self._train.rows = epoch_order(self._split.train, self._split.seed, epoch)

    def _end_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        train = {name: value for name, value in logs.items() if not name.startswith("val_")}
        validation = {name.removeprefix("val_"): logs[name] for name in logs.keys() - train.keys()}
        logs.update(self.recording.add_epoch(train, validation))
        self.model.stop_training |= self.recording.finished
