"""The traced steps that the trials of one model share, and how each trial finds its own."""

import random
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np

from harness.common.digests import digest
from harness.errors import cause
from harness.training.backends import backend
from harness.training.backends.adapter import SharedLoop, Sharing
from harness.training.engines.recording import state_kept, values_kept
from harness.training.models.blueprint import Blueprint
from harness.training.models.structure import configuration, overrides, state_of
from harness.training.traces import DRAWS, generators

_KEPT_LOOPS = 8


class CannotShare(Exception):
    """The message says why a step needs Keras's own function."""


@dataclass(frozen=True)
class Traced:
    loop: SharedLoop
    names: list[str]
    shapes: list[Any]
    """These are of the variables of a model that has made all of them."""

    def fits(self, model: keras.Model) -> bool:
        try:
            model.get_metrics_result()
        except ValueError:
            # Its metrics are not built, which no variable shows where it has none.
            return False
        return _shapes(model) == self.shapes


class Like(NamedTuple):
    """Says which trials trace alike."""

    program: Hashable
    """With a configuration that is all Keras's own, this settles it."""
    trial: Hashable
    """For other models, this must be the same too."""


class SharedSteps:
    """Keeps the loops that were traced for one model of the suite."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self._loops: OrderedDict[Hashable, Traced] = OrderedDict()
        self._fingerprints: dict[Hashable, Hashable] = {}

    def loop_for(
        self,
        model: keras.Model,
        step: str,
        signature: Any,
        first: Any,
        like: Like | None,
        hooks: bool,
    ) -> Traced:
        """Returns a loop that is lent to the model. Models that are `like` another trace alike.

        Without `like`, the user's code may have changed what no configuration shows.
        """
        if model.run_eagerly:
            raise CannotShare("it runs eagerly")
        use = step, repr(signature), hooks
        # The rate is a variable. A schedule's is one level further in, and so stays.
        plain = configuration(model, without={"learning_rate"}) if like else None
        known = like and (use, like.program, digest(plain) if plain else like.trial)
        found = self._loops.get(self._fingerprints.get(known))
        if (found or plain) and not (found and found.fits(model)):
            _make_variables(model, first)
        if found and found.fits(model):
            return found
        identity: Hashable
        if plain and model.built:
            # Its configuration says all that a fingerprint would.
            identity, names = known, list(model.get_metrics_result())
        else:
            identity, names = self._fingerprint(model, step, signature)
        key = use, identity, repr(_shapes(model))
        if key not in self._loops:
            # Where the names are its metrics', `fit` asks those and ignores the logs.
            logged = names if hooks or set(names) != set(model.get_metrics_result()) else []
            given = getattr(model, step), signature, state_of(model), self.blueprint.mode, logged
            try:
                loop = sharing_of_backend().trace(model, *given)
            except Exception as error:
                raise CannotShare(f"it cannot be traced ({cause(error)})") from error
            self._loops[key] = Traced(loop, names, _shapes(model))
        if known:
            self._fingerprints[known] = key
        self._loops.move_to_end(key)
        if len(self._loops) > _KEPT_LOOPS:
            self._loops.popitem(last=False)
        return self._loops[key]

    def _fingerprint(self, model: keras.Model, step: str, signature: Any) -> tuple[str, list[str]]:
        before, units = generators(), self.blueprint.task.unit_variables
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            trace, names = sharing_of_backend().fingerprint(
                getattr(model, step), signature, lambda: state_of(model) + units
            )
            obstacle = trace.obstacle or (DRAWS if generators() != before else None)
        except Exception as error:
            obstacle = f"it cannot be traced ({cause(error)})"
        if obstacle:
            # Keras's own trace must draw what it would have drawn.
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
            raise CannotShare(obstacle)
        return trace.fingerprint, names


def sharing_of_backend() -> Sharing:
    assert backend.sharing is not None
    return backend.sharing


def _shapes(model: keras.Model) -> list[Any]:
    return [(tuple(variable.shape), variable.dtype) for variable in state_of(model)]


def _make_variables(model: keras.Model, first: Callable[[], Any]) -> None:
    """Builds the loss, the metrics and the optimizer, in a tenth of the time that a trace takes."""
    if model.built and not overrides(model, ("train_step", "test_step")):
        # A short last batch may ask for its loop in the middle of an epoch.
        with state_kept(model), values_kept(model.metrics_variables):
            model.test_step(first())
            model.reset_metrics()
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
