"""The reference engine: a new model for each trial, and `model.fit` or the user's `train`."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import keras

from harness.common.patching import around
from harness.data.dataset import Array
from harness.errors import InputError
from harness.results.records import TrialResult
from harness.suite.cells import Cell
from harness.training import names
from harness.training.backends import backend
from harness.training.backends.adapter import Rows
from harness.training.engines.feeds import Feed, Feeds, feeds_for
from harness.training.engines.lending import Lending
from harness.training.engines.recording import Recording, state_kept
from harness.training.models.blueprint import Blueprint
from harness.training.models.calling import named_parameters, taken
from harness.training.models.optimizers import apply_axes, settings_of, type_and_rate
from harness.training.models.source import after_each_compile
from harness.training.plan import Draw

_TRAIN_PARAMETERS = ("model", "data", "validation_data", "epochs", "callbacks")


class FitLearner:
    """Asks a compiled model through `evaluate` and `predict`."""

    def __init__(self, feed: Feed, model: keras.Model) -> None:
        self._feed = feed
        self.model = model

    def evaluate(self, rows: Array, size: int | None = None) -> Mapping[str, Any]:
        data, steps = self._feed.scoring(self.model, rows, size)
        with state_kept(self.model):
            return dict(self.model.evaluate(data, steps=steps, verbose=0, return_dict=True))

    def predict(self, rows: Array) -> Any:
        data = self._feed.scoring(self.model, rows)[0]
        data = backend.as_data(self.model, data) if isinstance(data, Rows) else data
        with state_kept(self.model):
            return self.model.predict(data, verbose=0)


class _Training(keras.callbacks.Callback):
    """Runs a trial's training, and follows it as a callback through all of its calls of `fit`."""

    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, feeds: Feeds) -> None:
        super().__init__()
        self._blueprint = blueprint
        self._cell = cell
        self._split = draw.split
        self._feed = feeds.training
        self.learner = FitLearner(feeds.scoring, blueprint.compiled_model(cell, draw.split))
        self._compiled = blueprint.source.compiled_with(self.learner.model)
        """Keras's `compile` got these arguments for the first `fit`."""
        self._epochs = 0

    def _run(self, callbacks: list[keras.callbacks.Callback]) -> None:
        model, feed, rows = self.learner.model, self._feed, self._split.validation
        data = feed.training(model)
        validation, steps = feed.scoring(model, rows) if len(rows) else (None, None)
        # First in the list, so that the user's callbacks can monitor all that is recorded.
        given = model, data, validation, self._cell.epochs, [self, *callbacks]
        if self._blueprint.source.spec.train is None:
            settings = dict(zip(_TRAIN_PARAMETERS[2:], given[2:], strict=True)) | feed.settings
            model.fit(data, **settings, validation_steps=steps, verbose=0)
        else:
            self._call_train(*given)
        if not self._epochs:
            raise InputError("train: no epoch was recorded. Pass its callbacks to each fit.")

    def _call_train(self, *given: Any) -> None:
        cell, folder = self._cell, self._blueprint.plan.folder
        train = names.resolve(self._blueprint.source.spec.train or "", folder)
        parameters, named = named_parameters(train), "optimizer" not in cell.own
        rate = None if "learning_rate" in cell.own else cell.learning_rate
        wanted = named and "optimizer" in parameters
        optimizer = names.make_optimizer(cell.optimizer, rate, folder) if wanted else None
        settings = taken(train, settings_of(cell, optimizer))

        def set_first_optimizer(fit: Any, model: keras.Model, *given: Any, **named: Any) -> Any:
            # Only now has a `compile` of the user's own put all of its optimizers in place.
            if not self._epochs and id(model) in compiled:
                self._compiled = compiled.pop(id(model))
                apply_axes(model, self._compiled, cell, settings, folder)
            return fit(model, *given, **named)

        compiled: dict[int, dict[str, Any]] = {}
        if parameters.keys() >= set(_TRAIN_PARAMETERS):
            settings |= zip(_TRAIN_PARAMETERS, given, strict=True)
            given = ()
        keras.config.disable_interactive_logging()
        try:
            with (
                after_each_compile(lambda model, given: compiled.update({id(model): given})),
                around(keras.Model, "fit", set_first_optimizer),
            ):
                train(*given, **settings)
        finally:
            keras.config.enable_interactive_logging()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._feed.begin_epoch(self._epochs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epochs += 1
        self.learner.model = self.model
        train = {name: value for name, value in logs.items() if not name.startswith("val_")}
        validation = {name.removeprefix("val_"): logs[name] for name in logs.keys() - train.keys()}
        if not validation and len(self._split.validation):
            validation = dict(self.learner.evaluate(self._split.validation))
        self._add_epoch(train, validation, logs)

    def _add_epoch(
        self, train: dict[str, Any], validation: dict[str, Any], logs: dict[str, Any]
    ) -> None:
        raise NotImplementedError


class FitTrial(_Training):
    """Builds a trial's model when it is made."""

    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, feeds: Feeds) -> None:
        super().__init__(blueprint, cell, draw, feeds)
        self.recording = Recording(blueprint, cell, draw, self.learner)

    def train(self) -> TrialResult:
        blueprint = self._blueprint
        name = re.sub(r"[^\w.=]+", "-", f"{self._cell.id}/seed={self._split.seed}")
        for folder in names.log_folders(blueprint.plan, name):
            folder.mkdir(parents=True, exist_ok=True)
        self._run(names.make_callbacks(blueprint.plan, name, blueprint.task.directed))
        mode = blueprint.mode if blueprint.mode in ("eager", "xla") else backend.FIT_MODE
        result = self.recording.result("fit", mode)
        return result.model_copy(update={"steps_per_epoch": self._steps})

    def on_train_begin(self, logs: Any = None) -> None:
        self._steps: int = self.params.get("steps") or self._feed.steps

    def _add_epoch(
        self, train: dict[str, Any], validation: dict[str, Any], logs: dict[str, Any]
    ) -> None:
        # A `train` function goes on to its next phase, whatever ended the last.
        if not self.recording.finished:
            logs.update(self.recording.add_epoch(train, validation))
        self.model.stop_training |= self.recording.finished


class Rehearsal(_Training):
    """Takes one step of each kind in each call of `fit`, to find faults and the logs' names."""

    def __init__(
        self, blueprint: Blueprint, cell: Cell, draw: Draw, lending: Lending | None = None
    ) -> None:
        super().__init__(blueprint, cell, draw, feeds_for(blueprint, cell, draw))
        self.training_logs: dict[str, Any] = {}
        self.validation_logs: dict[str, Any] = {}
        with lending.active() if lending else nullcontext():
            self._run([])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = True

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.stop_evaluating = True

    def _add_epoch(
        self, train: dict[str, Any], validation: dict[str, Any], logs: dict[str, Any]
    ) -> None:
        self.training_logs |= train
        self.validation_logs |= validation


class _Seen(BaseException):
    """Ends the user's `train` function, whatever errors it catches."""


class _FirstFit(_Training):
    def on_train_begin(self, logs: Any = None) -> None:
        raise _Seen(*type_and_rate(self.model, self._compiled))


def first_optimizer(blueprint: Blueprint, cell: Cell, draw: Draw) -> tuple[str, float]:
    """Returns the type and the rate of the optimizer with which a `train` function starts."""
    try:
        _FirstFit(blueprint, cell, draw, feeds_for(blueprint, cell, draw))._run([])
    except _Seen as seen:
        return seen.args[0], seen.args[1]
    raise AssertionError("a run that records no epoch raises")
