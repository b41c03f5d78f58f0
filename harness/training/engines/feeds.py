"""One trial's data in the forms that `fit` and `evaluate` take."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np

from harness.data.custom import CustomData
from harness.data.dataset import Array
from harness.data.nested import row_count, take_rows
from harness.data.readers.custom import as_batches, class_weights, custom_data
from harness.data.splitting import make_split
from harness.data.targets import Classes
from harness.errors import blamed_on
from harness.suite.cells import Cell
from harness.suite.fields import code_name
from harness.training.backends import backend
from harness.training.backends.adapter import Batch, Rows
from harness.training.known_task import KnownTask
from harness.training.loaders import batches_of, call_loader, label_keys
from harness.training.models.blueprint import Blueprint
from harness.training.models.structure import fixed_batch_size
from harness.training.pipelines import is_pipeline, with_batch_size
from harness.training.plan import Draw
from harness.training.survey import steps_of


class Feed:
    """Gives the plan's rows, each batch prepared late, so that they need not fit in memory."""

    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw) -> None:
        self._blueprint = blueprint
        self._cell = cell
        self._split = draw.split
        self.steps = draw.steps_per_epoch(cell.batch_size)
        """An epoch has this many steps, unless `fit` counts otherwise."""
        self.settings: dict[str, Any] = {"shuffle": False}
        """These are arguments for `fit`."""
        self.gives_rows = False
        """Whether arrays go out as `Rows`, which only shared steps can take."""
        self._training: Rows | None = None

    def _as_data(self, model: keras.Model, rows: Rows) -> Any:
        return rows if self.gives_rows else backend.as_data(model, rows)

    def _rows(self, rows: Array, size: int, weighted: bool) -> Rows:
        batches = self._blueprint.batches
        prepare = partial(batches.of, self._split, weighted=weighted)
        return Rows(rows, size, batches.row_values, prepare)

    def training(self, model: keras.Model) -> Any:
        self._training = self._rows(self._split.train, self._cell.batch_size, weighted=True)
        self._first_order = self._training.rows
        return self._as_data(model, self._training)

    def begin_epoch(self, epoch: int) -> None:
        if self._training:
            self._training.rows = self._blueprint.order(self._first_order, self._split.seed, epoch)

    def scoring(
        self, model: keras.Model, rows: Array, size: int | None = None
    ) -> tuple[Any, int | None]:
        """Returns the data of one of the split's parts, and how many steps to take of it."""
        size = size or self._blueprint.batches.evaluation_size(self._cell)
        return self._as_data(model, self._rows(rows, size, weighted=False)), None


class _StreamFeed(Feed):
    """Gives a known task's training rows from a pipeline that the loader makes anew."""

    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw) -> None:
        super().__init__(blueprint, cell, draw)
        plan = blueprint.plan
        seed = draw.split.seed if plan.stream and plan.stream.follows_seed else None
        self._pipeline = call_loader(plan.suite, plan.folder, seed)["train"]

    def training(self, model: keras.Model) -> Iterator[Batch]:
        # More would draw the next epoch's batches from the one generator. It changes no number.
        model.steps_per_execution = 1
        self.settings["steps_per_epoch"] = self.steps
        return self._batches(self._pipeline)

    def _batches(self, data: Any) -> Iterator[Batch]:
        plan, task, cell = self._blueprint.plan, self._blueprint.task, self._cell
        assert plan.stream is not None and isinstance(task, KnownTask)
        dataset = plan.dataset

        def by_target(labels: Any) -> dict[str, Array]:
            if isinstance(labels, Mapping):
                return dict(labels)
            return dict(zip(dataset.targets, keras.tree.flatten(labels), strict=True))

        samples = {
            name: np.unique(label_keys(labels), return_index=True)
            for name, labels in by_target(plan.stream.sample_labels).items()
            if isinstance(dataset.targets[name], Classes)
        }
        for _, (given, labels) in batches_of(data, cell.batch_size, cell.epochs):
            arrays = [given[n] for n in dataset.input_names or ()] or keras.tree.flatten(given)
            inputs = [
                scaling.apply(values.reshape(-1, *like.shape[1:]))
                for scaling, values, like in zip(
                    task.inputs.scalings(self._split), arrays, dataset.inputs, strict=True
                )
            ]
            true = by_target(labels)
            for name, (known, first) in samples.items():
                rows = first[np.searchsorted(known, label_keys(true[name]))]
                true[name] = dataset.targets[name].values[rows]
            yield dataset.arrange(inputs), *task.batches.labels(true, self._split, weighted=True)


class _LoaderFeed(Feed):
    """Gives what the loader returns for this trial. Its pipelines reach Keras as they are."""

    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, data: CustomData) -> None:
        super().__init__(blueprint, cell, draw)
        plan, seed = blueprint.plan, draw.split.seed
        self._task = task = plan.suite.task
        self._own_sizes = {part: row_count(batch) for part, batch in data.parts.items()}
        size = None if "batch_size" in cell.own else cell.batch_size
        with blamed_on(f"task.data: {code_name(task.data)}"):
            parts = call_loader(plan.suite, plan.folder, seed, size)
            self._pipelines = {part: each for part, each in parts.items() if is_pipeline(each)}
            arrays = as_batches(task, {p: parts[p] for p in parts if p not in self._pipelines})
            self._arrays = {part: (np.arange(row_count(b)), b) for part, b in arrays.items()}
            if "validation" not in parts and len(draw.split.validation):
                whole = custom_data(task, {"train": arrays["train"]}, None, data.whole_batches)
                drawn = make_split(task, whole, seed).parts
                self._arrays |= {part: (rows, arrays["train"]) for part, rows in drawn.items()}
        assert data.reloaded is not None
        if size and data.reloaded.takes_batch_size:
            self._own_sizes = dict.fromkeys(parts, cell.batch_size)
        elif data.reloaded.steps and cell.batch_size == self._own_sizes["train"]:
            self.steps = data.reloaded.steps

    def _part(self, rows: Array) -> str:
        return next(
            part for part, its in self._split.parts.items() if len(its) and its[0] == rows[0]
        )

    def _rows(self, rows: Array, size: int, weighted: bool) -> Rows:
        own_rows, batch = self._arrays[self._part(rows)]
        prepare = partial(take_rows, batch, floatx=keras.config.floatx())
        return replace(super()._rows(own_rows, size, weighted), prepare=prepare)

    def training(self, model: keras.Model) -> Any:
        if (pipeline := self._pipelines.get("train")) is None:
            return super().training(model)
        self.settings |= {
            # As in `fit`, a PyDataset gives its batches in another order in each epoch.
            "shuffle": isinstance(pipeline, keras.utils.PyDataset) and self._blueprint.shuffles,
            "steps_per_epoch": self._task.steps_per_epoch,
            "class_weight": class_weights(self._task) or None,
        }
        return with_batch_size(pipeline, self._cell.batch_size, self._own_sizes["train"])

    def scoring(
        self, model: keras.Model, rows: Array, size: int | None = None
    ) -> tuple[Any, int | None]:
        if (part := self._part(rows)) not in self._pipelines:
            return super().scoring(model, rows, size)
        own_size = self._own_sizes[part]
        # Batches that are the same in every cell give scores that can be compared.
        size = size or fixed_batch_size(model) or own_size
        return with_batch_size(self._pipelines[part], size, own_size), steps_of(self._task, part)


class Feeds(NamedTuple):
    training: Feed
    scoring: Feed
    """A pass over a training pipeline would move its shuffling on, so scores may get their own."""


def feeds_for(blueprint: Blueprint, cell: Cell, draw: Draw) -> Feeds:
    scoring = feed_for(blueprint, cell, draw) if blueprint.judges_training_rows else None
    training = feed_for(blueprint, cell, draw)
    return Feeds(training, scoring or training)


def feed_for(blueprint: Blueprint, cell: Cell, draw: Draw) -> Feed:
    """Must come before the trial's model is built, since a loader may seed and set globals."""
    data = blueprint.plan.dataset
    if isinstance(data, CustomData) and data.reloaded:
        return _LoaderFeed(blueprint, cell, draw, data)
    return (_StreamFeed if blueprint.plan.stream else Feed)(blueprint, cell, draw)
