"""A trial's record: its figures epoch by epoch. Both engines keep it here."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
import numpy as np

from harness.data.dataset import Array
from harness.results.criteria import epochs_to_target, has_diverged, judge
from harness.results.records import Engine, Status, TrialResult, is_loss
from harness.suite.cells import Cell
from harness.training.models.blueprint import Blueprint
from harness.training.models.source import digest_of, values_of
from harness.training.models.structure import recurrent_states
from harness.training.plan import Draw
from harness.training.scoring import Learner, shortest

_MOST_NUMBERS_A_METRIC = 32


def looks_between_epochs(blueprint: Blueprint) -> bool:
    """Tells whether a record needs the model after each epoch, and not only its logs."""
    criterion = blueprint.plan.suite.criterion
    stops = criterion and criterion.stop
    return bool(stops or blueprint.judges_training_rows or blueprint.task.scores_whole_sets)


@contextmanager
def values_kept(variables: list[keras.Variable]) -> Iterator[None]:
    before = list(zip(variables, values_of(variables), strict=True))
    yield
    for variable, value in before:
        variable.assign(value)


def state_kept(model: keras.Model) -> AbstractContextManager[None]:
    """Undoes what inference does to a recurrent state or a seed, which training must not feel."""
    return values_kept([*model.non_trainable_variables, *recurrent_states(model)])


def single_numbers(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers the parts of a metric that gives several, as `f1_score_0`, unless they are many."""
    found = {}
    for name, value in logs.items():
        shape = np.shape(value)
        if shape == ():
            found[name] = value
        elif math.prod(shape) <= _MOST_NUMBERS_A_METRIC:
            found |= {f"{name}_{place}": each for place, each in enumerate(np.ravel(value))}
    return found


class Recording:
    def __init__(self, blueprint: Blueprint, cell: Cell, draw: Draw, learner: Learner) -> None:
        self._blueprint = blueprint
        self._scorer = blueprint.task.scorer(draw.split, learner)
        self._criterion = blueprint.plan.suite.criterion
        self._cell = cell
        self._draw = draw
        self._split = draw.split
        self._learner = learner
        self._history: dict[str, list[float]] = {}
        self._epochs = 0
        self._may_restore = bool(blueprint.plan.suite.callback or blueprint.source.spec.train)
        self._weights_seen: list[str] = []
        self.finished = False
        """Set once further epochs could change nothing."""

    def add_epoch(
        self, train: Mapping[str, Any], validation: Mapping[str, Any]
    ) -> dict[str, float]:
        """Records Keras's logs of an epoch, and returns all that was recorded."""
        criterion, split, blueprint = self._criterion, self._split, self._blueprint
        on_train = self._scorer.of_whole_set(split.train, blueprint.judges_training_rows)
        logs = self._figures("", train, {n: on_train[n] for n in blueprint.task.added_metrics})
        if len(split.validation):
            logs |= self._figures("val_", validation, self._scorer.of_whole_set(split.validation))
        if blueprint.judges_training_rows:
            # A figure that only the training step gives can be known only as its running mean.
            measured = self._learner.evaluate(split.train) if blueprint.can_score else {}
            logs |= self._figures("train_", {**train, **measured}, on_train)
        self._append(logs)
        if self._may_restore:
            self._weights_seen.append(self._weights())
        self.finished = has_diverged({name: [value] for name, value in logs.items()})
        if criterion and criterion.stop and self._draw.target is not None:
            values = self._history.get(criterion.judged_metric, [])
            self.finished |= epochs_to_target(criterion, self._draw.target, values) is not None
        return logs

    def _append(self, logs: Mapping[str, float]) -> None:
        """The phases of a `train` function may log different figures. One that is absent is NaN."""
        for name in self._history.keys() - logs.keys():
            if is_loss(name):
                # NaN would say that the trial had diverged.
                del self._history[name]
            else:
                self._history[name].append(math.nan)
        for name, value in logs.items():
            self._history.setdefault(name, [math.nan] * self._epochs).append(value)
        self._epochs += 1

    def score(self, prefix: str, rows: Array) -> dict[str, float]:
        return self._figures(prefix, self._learner.evaluate(rows), self._scorer.of_whole_set(rows))

    def result(self, engine: Engine, mode: str) -> TrialResult:
        status, epochs = judge(self._criterion, self._draw.target, self._history)
        split, usable = self._split, status is not Status.DIVERGED
        restored, restored_epoch = self._restored() if usable else (None, None)
        final = {name: values[-1] for name, values in self._history.items()} | (restored or {})
        scored = usable and "val_loss" in final
        return TrialResult(
            cell=self._cell.id,
            seed=split.seed,
            status=status,
            engine=engine,
            mode=mode,
            steps_per_epoch=self._draw.steps_per_epoch(self._cell.batch_size),
            target=self._draw.target,
            epochs_to_target=epochs,
            history=self._history,
            restored=restored,
            restored_epoch=restored_epoch,
            test=self.score("test_", split.test) if usable and split.test is not None else {},
            task_loss=self._scorer.task_loss(final["val_loss"]) if scored else None,
            predictions=self._scorer.predictions() if usable and split.seed == 0 else None,
        )

    def _weights(self) -> str:
        return digest_of(self._learner.model.trainable_weights)

    def _restored(self) -> tuple[dict[str, float] | None, int | None]:
        """Returns the figures of weights that are not the last epoch's, and any epoch of theirs."""
        optimizer, seen = self._learner.model.optimizer, self._weights_seen
        weights = self._weights() if seen else None
        averaged = getattr(optimizer, "inner_optimizer", optimizer).use_ema
        if weights == seen[-1] if seen else not averaged:
            return None, None
        scores: dict[str, float] = {}
        if len(self._split.validation):
            scores |= self.score("val_", self._split.validation)
        if self._blueprint.judges_training_rows and self._blueprint.can_score:
            scores |= self.score("train_", self._split.train)
        return scores, seen.index(weights) + 1 if weights in seen else None

    def _figures(
        self, prefix: str, logs: Mapping[str, Any], whole: Mapping[str, Any]
    ) -> dict[str, float]:
        logs = single_numbers(self._scorer.in_units(logs))
        # Engines give their logs in different orders.
        names = sorted(logs, key=lambda name: (name != "loss", name))
        figures = {name: logs[name] for name in names} | dict(whole)
        with np.errstate(over="ignore"):
            return {prefix + name: shortest(value) for name, value in figures.items()}
