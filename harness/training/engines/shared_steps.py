"""The compiled engine for trials that need `model.fit`: for callbacks, pipelines and phases.

Each trial has a new model and Keras's own `fit`, so its callbacks and its data behave as they
always do. Only the functions that take the steps are replaced, by loops that earlier trials traced.
"""

import inspect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras

from harness.common.digests import digest
from harness.common.patching import around
from harness.errors import cause
from harness.training.backends import backend
from harness.training.backends.adapter import Batches, Logs, SharedLoop, Sharing
from harness.training.engines.recording import state_kept
from harness.training.engines.tape import Tape
from harness.training.models.blueprint import Blueprint
from harness.training.models.structure import configuration, overrides, state_of
from harness.training.traces import DRAWS, generators

_ALL = 1 << 30
"""So many steps an execution make one call of a whole epoch."""
_KEPT_LOOPS = 8
_HOOKS = [f"on_{kind}batch_{end}" for kind in ("", "train_", "test_") for end in ("begin", "end")]


class CannotShare(Exception):
    """The message says why a trial needs Keras's own functions."""


def has_batch_hooks(callback: keras.callbacks.Callback) -> bool:
    if type(callback).__module__.startswith("keras."):
        # These have hooks, which do nothing that the end of the epoch would not.
        often = getattr(callback, "save_freq", getattr(callback, "update_freq", None))
        if often == "epoch" or isinstance(callback, keras.callbacks.TerminateOnNaN):
            return False
    kind, base = type(callback), keras.callbacks.Callback
    return any(
        name in vars(callback) or getattr(kind, name) is not getattr(base, name) for name in _HOOKS
    )


@dataclass(frozen=True)
class _Traced:
    loop: SharedLoop
    names: list[str]
    shapes: list[Any]
    """These are of the variables of a model that has made all of them."""


class SharedSteps:
    """Keeps the loops that were traced for one model of the suite."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self._loops: OrderedDict[Hashable, _Traced] = OrderedDict()
        self._fingerprints: dict[Hashable, Hashable] = {}

    def loop_for(
        self, model: keras.Model, step: str, signature: Any, first: Any, like: Hashable, hooks: bool
    ) -> _Traced:
        """Returns a loop that is lent to the model. Models that are `like` another trace alike."""
        sharing, units = _sharing(), self.blueprint.task.unit_variables
        use = step, repr(signature), hooks
        # The rate is a variable. A schedule's is one level further in, and so stays.
        plain = configuration(model, without={"learning_rate"})
        known = (use, digest(plain) if plain else like) if plain or like else None
        found = self._loops.get(self._fingerprints.get(known))
        if found and _shapes(model) != found.shapes:
            _make_variables(model, first)
        if not found or _shapes(model) != found.shapes:
            before = generators()
            trace, names = sharing.fingerprint(
                getattr(model, step), signature, lambda: state_of(model) + units
            )
            if obstacle := trace.obstacle or (generators() != before and DRAWS):
                raise CannotShare(obstacle)
            key = use, trace.fingerprint, repr(_shapes(model))
            if key not in self._loops:
                # Where the names are its metrics', `fit` asks those and ignores the logs.
                logged = names if hooks or set(names) != set(model.get_metrics_result()) else []
                loop = sharing.trace(
                    model,
                    getattr(model, step),
                    signature,
                    state_of(model),
                    self.blueprint.mode,
                    logged,
                )
                self._loops[key] = _Traced(loop, names, _shapes(model))
            found = self._loops[key]
            if known:
                self._fingerprints[known] = key
            while len(self._loops) > _KEPT_LOOPS:
                self._loops.popitem(last=False)
        return found


def _sharing() -> Sharing:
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


@dataclass
class _Call:
    """Holds what one call of `fit` or `evaluate` asks of each call of its function."""

    steps: int
    hooks: bool
    validation_steps: int = _ALL


@dataclass
class Lending:
    """Makes `fit` and `evaluate` use shared loops, for the models of one trial."""

    steps: SharedSteps
    like: Hashable
    """Trials with the same value trace alike. It is None where the user's code may change that."""
    tape: Tape | None = None
    mode: str | None = None
    _calls: dict[tuple[int, str], _Call] = field(default_factory=dict)
    _own_steps: dict[int, int] = field(default_factory=dict)

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            for kind, method in (("train", "fit"), ("test", "evaluate")):
                stack.enter_context(around(keras.Model, method, partial(self._run, kind)))
                making = partial(self._make_function, kind)
                stack.enter_context(around(keras.Model, f"make_{kind}_function", making))
            yield

    def _run(self, kind: str, original: Any, model: keras.Model, *given: Any, **named: Any) -> Any:
        bound = inspect.signature(original).bind(model, *given, **named)
        asked = bound.arguments
        listed = asked.get("callbacks") or []
        callbacks = keras.tree.flatten(getattr(listed, "callbacks", listed))
        own = [each for each in callbacks if not isinstance(each, keras.callbacks.ProgbarLogger)]
        if overrides(model, ("make_train_function", "make_test_function")):
            raise CannotShare("it has its own make_train_function")
        self._restore(model)
        hooks = any(map(has_batch_hooks, own))
        if kind == "train" and isinstance(listed, keras.callbacks.CallbackList):
            hooks = True
        steps = asked.get("steps_per_epoch") or asked.get("steps") or _ALL
        call = _Call(
            model.steps_per_execution if hooks else steps,
            hooks,
            asked.get("validation_steps") or _ALL,
        )
        self._calls[id(model), kind] = call
        if not hooks:
            self._widen(model, call.steps)
            if kind == "train":
                first = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: self._restore(model))
                asked["callbacks"] = [first, *callbacks]
        try:
            return original(*bound.args, **bound.kwargs)
        finally:
            self._restore(model)

    def _widen(self, model: keras.Model, steps: int) -> None:
        """Keras reads the number when it makes an iterator. `predict` must find the model's own."""
        self._own_steps.setdefault(id(model), model.steps_per_execution)
        model.steps_per_execution = steps

    def _restore(self, model: keras.Model) -> None:
        model.steps_per_execution = self._own_steps.pop(id(model), model.steps_per_execution)

    def _make_function(self, kind: str, _: Any, model: keras.Model, force: bool = False) -> None:
        self._restore(model)
        if force or getattr(model, f"{kind}_function") is None:
            setattr(model, f"{kind}_function", _Function(self, model, kind).__call__)

    def call_of(self, model: keras.Model, kind: str) -> _Call:
        # `train_on_batch` comes with no call of `fit`.
        return self._calls.get((id(model), kind)) or _Call(1, hooks=True)

    def trained(self, model: keras.Model, call: _Call) -> None:
        if not call.hooks:
            # `fit` makes its iterator of the validation data next.
            self._widen(model, call.validation_steps)


class _Function:
    """Stands for a model's `train_function` or `test_function`."""

    def __init__(self, lending: Lending, model: keras.Model, kind: str) -> None:
        self._lending = lending
        self._model = model
        self._kind = kind
        self._loops: dict[Hashable, tuple[_Traced, list[keras.Variable]]] = {}
        self._first_size: int | None = None

    def __call__(self, iterator: Any) -> Logs:
        lending, logs = self._lending, None
        call = lending.call_of(self._model, self._kind)
        try:
            _sharing().signature(iterator, None)
        except (TypeError, AttributeError) as error:
            raise CannotShare("its batches are not plain tensors from fit") from error
        slabs = _slabs(iterator, call.steps)
        for slab in lending.tape.through(slabs) if lending.tape else slabs:
            first = 0
            for size, run in itertools.groupby(self._traced_sizes(slab)):
                traced, state = self._loop(iterator, slab, size, call.hooks)
                end = first + len(list(run))
                traced.loop.lend_to(state)
                logs = dict.fromkeys(traced.names, 0.0) | traced.loop(slab, first, end)
                first = end
        if self._kind == "train":
            lending.trained(self._model, call)
        if logs is None:
            raise StopIteration
        return logs

    def _traced_sizes(self, slab: Batches) -> list[int | None]:
        """Keras traces for the first batch's size, and once for all others."""
        if not self._lending.steps.blueprint.weighs_by_traced_size:
            return [None] * len(slab.shapes)
        sizes = slab.shapes[:, 0].tolist()
        self._first_size = self._first_size or sizes[0]
        return [size if size == self._first_size else None for size in sizes]

    def _loop(
        self, iterator: Any, slab: Batches, size: int | None, hooks: bool
    ) -> tuple[_Traced, list[keras.Variable]]:
        lending, model, sharing = self._lending, self._model, _sharing()
        signature = sharing.signature(iterator, size)
        if (key := (repr(signature), hooks)) not in self._loops:
            first = partial(sharing.first, slab, signature)
            try:
                traced = lending.steps.loop_for(
                    model, f"{self._kind}_step", signature, first, lending.like, hooks
                )
            except CannotShare:
                raise
            except Exception as error:
                raise CannotShare(f"it cannot be traced ({cause(error)})") from error
            self._loops[key] = traced, state_of(model)
            lending.mode = lending.mode or traced.loop.mode
        return self._loops[key]


def _slabs(iterator: Any, steps: int) -> Iterator[Batches]:
    ended = False
    while steps and not ended:
        slab, ended = _sharing().pull(iterator, steps)
        steps -= len(slab.shapes)
        if len(slab.shapes):
            yield slab
