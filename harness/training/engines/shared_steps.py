"""The traced steps that the trials of one model share, and how each trial finds its own."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import keras

from harness.common.digests import digest
from harness.training.backends import backend
from harness.training.backends.adapter import SharedLoop, Sharing
from harness.training.engines.recording import state_kept
from harness.training.models.blueprint import Blueprint
from harness.training.models.structure import configuration, overrides, state_of
from harness.training.traces import DRAWS, generators

_KEPT_LOOPS = 8


class CannotShare(Exception):
    """The message says why a trial needs Keras's own functions."""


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


class SharedSteps:
    """Keeps the loops that were traced for one model of the suite."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self._loops: OrderedDict[Hashable, Traced] = OrderedDict()
        self._fingerprints: dict[Hashable, Hashable] = {}

    def loop_for(
        self, model: keras.Model, step: str, signature: Any, first: Any, like: Hashable, hooks: bool
    ) -> Traced:
        """Returns a loop that is lent to the model. Models that are `like` another trace alike."""
        use = step, repr(signature), hooks
        # The rate is a variable. A schedule's is one level further in, and so stays.
        plain = configuration(model, without={"learning_rate"})
        known = (use, digest(plain) if plain else like) if plain or like else None
        found = self._loops.get(self._fingerprints.get(known))
        if (found or plain) and not (found and found.fits(model)):
            _make_variables(model, first)
        if found and found.fits(model):
            return found
        if plain and model.built:
            # Its configuration says all that a fingerprint would.
            identity, names = digest(plain), list(model.get_metrics_result())
        else:
            identity, names = self._fingerprint(model, step, signature)
        key = use, identity, repr(_shapes(model))
        if key not in self._loops:
            # Where the names are its metrics', `fit` asks those and ignores the logs.
            logged = names if hooks or set(names) != set(model.get_metrics_result()) else []
            given = getattr(model, step), signature, state_of(model), self.blueprint.mode, logged
            loop = sharing_of_backend().trace(model, *given)
            self._loops[key] = Traced(loop, names, _shapes(model))
        if known:
            self._fingerprints[known] = key
        self._loops.move_to_end(key)
        if len(self._loops) > _KEPT_LOOPS:
            self._loops.popitem(last=False)
        return self._loops[key]

    def _fingerprint(self, model: keras.Model, step: str, signature: Any) -> tuple[str, list[str]]:
        before, units = generators(), self.blueprint.task.unit_variables
        trace, names = sharing_of_backend().fingerprint(
            getattr(model, step), signature, lambda: state_of(model) + units
        )
        if obstacle := trace.obstacle or (generators() != before and DRAWS):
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
        with state_kept(model):
            model.test_step(first())
        model.reset_metrics()
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
