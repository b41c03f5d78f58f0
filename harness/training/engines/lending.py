"""The compiled engine for trials that need `model.fit`: for callbacks, pipelines and phases.

Each trial has a new model and Keras's own `fit`, so its callbacks and its data behave as they
always do. Only the functions that take the steps are replaced, by loops that earlier trials traced.
"""

import inspect
import itertools
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from harness.common.patching import around
from harness.data.nested import row_count
from harness.training.backends import backend
from harness.training.backends.adapter import Batches, Logs, Rows
from harness.training.engines.shared_steps import (
    CannotShare,
    Like,
    SharedSteps,
    Traced,
    sharing_of_backend,
)
from harness.training.engines.tape import Tape
from harness.training.models.structure import overrides, state_of

_ALL = 1 << 30
"""So many steps an execution make one call of a whole epoch."""
_HOOKS = [f"on_{kind}batch_{end}" for kind in ("", "train_", "test_") for end in ("begin", "end")]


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


@dataclass
class _Call:
    """Holds what one call of `fit` or `evaluate` asks of each call of its function."""

    steps: int
    hooks: bool
    validation_steps: int = _ALL
    rows: Rows | None = None
    """These give the batches in place of the iterator, where they are the harness's own."""


@dataclass
class Lending:
    """Makes `fit` and `evaluate` use shared loops, for the models of one trial."""

    steps: SharedSteps
    like: Like | None
    """It is None where the user's code may change a model once it is built."""
    tape: Tape | None = None
    mode: str | None = None
    """The first loop that was lent has this mode."""
    obstacle: str | None = None
    """This says why a step first had to take Keras's own function."""
    _makers: dict[str, Any] = field(default_factory=dict)
    _calls: dict[tuple[int, str], _Call] = field(default_factory=dict)
    _models: list[keras.Model] = field(default_factory=list)
    _own_steps: dict[int, int] = field(default_factory=dict)

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            for kind, method in (("train", "fit"), ("test", "evaluate")):
                stack.enter_context(around(keras.Model, method, partial(self._run, kind)))
                stack.enter_context(
                    around(keras.Model, f"{kind}_on_batch", partial(self._on_batch, kind))
                )
                self._makers[kind] = getattr(keras.Model, f"make_{kind}_function")
                making = partial(self._make_function, kind)
                stack.enter_context(around(keras.Model, f"make_{kind}_function", making))
            try:
                yield
            finally:
                for model in self._models:
                    model.train_function = model.test_function = None

    def _run(self, kind: str, original: Any, model: keras.Model, *given: Any, **named: Any) -> Any:
        bound = inspect.signature(original).bind(model, *given, **named)
        asked = bound.arguments
        listed = asked.get("callbacks") or []
        callbacks = keras.tree.flatten(getattr(listed, "callbacks", listed))
        # A bar would be drawn as long as the steps that are asked for at once.
        callbacks = [c for c in callbacks if not isinstance(c, keras.callbacks.ProgbarLogger)]
        asked["verbose"] = 0
        if overrides(model, ("make_train_function", "make_test_function")):
            self.obstacle = self.obstacle or "it has its own make_train_function"
            return original(model, *given, **named)
        self._restore(model)
        hooks = any(map(has_batch_hooks, callbacks))
        if kind == "train" and isinstance(listed, keras.callbacks.CallbackList):
            hooks = True
        steps = asked.get("steps_per_epoch") or asked.get("steps") or _ALL
        call = _Call(
            model.steps_per_execution if hooks else steps,
            hooks,
            asked.get("validation_steps") or _ALL,
        )
        self._calls[id(model), kind] = call
        is_whole = not (hooks or asked.get("class_weight"))
        call.rows = _serve(model, asked, "x", is_whole and steps == _ALL)
        _serve(model, asked, "validation_data", is_whole and call.validation_steps == _ALL)
        if not hooks:
            self._widen(model, call.steps)
            if kind == "train":
                first = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: self._restore(model))
                asked["callbacks"] = [first, *callbacks]
            elif not isinstance(listed, keras.callbacks.CallbackList):
                asked["callbacks"] = callbacks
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
            self._models.append(model)
            self._makers[kind](model, force=True)
            own = getattr(model, f"{kind}_function")
            setattr(model, f"{kind}_function", _Function(self, model, kind, own))

    def _on_batch(
        self, kind: str, original: Any, model: keras.Model, *given: Any, **named: Any
    ) -> Any:
        """Gives a call of `train_on_batch` or `test_on_batch` Keras's own function."""
        getattr(model, f"make_{kind}_function")()
        lent = getattr(model, name := f"{kind}_function")
        setattr(model, name, getattr(lent, "own", lent))
        try:
            return original(model, *given, **named)
        finally:
            setattr(model, name, lent)

    def call_of(self, model: keras.Model, kind: str) -> _Call:
        return self._calls[id(model), kind]

    def trained(self, model: keras.Model, call: _Call) -> None:
        if not call.hooks:
            # `fit` makes its iterator of the validation data next.
            self._widen(model, call.validation_steps)


def _serve(model: keras.Model, asked: dict[str, Any], name: str, directly: bool) -> Rows | None:
    """Puts data for Keras in the place of the harness's own rows. Returns those that bypass it."""
    given = asked.get(name)
    rows = given if isinstance(given, Rows) else getattr(given, "rows", None)
    if not isinstance(rows, Rows):
        return None
    if directly:
        asked[name] = sharing_of_backend().stand_in(rows)
    elif isinstance(given, Rows):
        asked[name] = backend.as_data(model, given)
    return rows if directly else None


class _Function:
    """Stands for a model's `train_function` or `test_function`. `own` is Keras's."""

    def __init__(self, lending: Lending, model: keras.Model, kind: str, own: Any) -> None:
        self._lending = lending
        self._model = model
        self._kind = kind
        self.own = own
        self._loops: dict[Hashable, tuple[Traced, list[keras.Variable]] | None] = {}
        self._first_size: int | None = None

    def __call__(self, iterator: Any) -> Logs:
        call = self._lending.call_of(self._model, self._kind)
        last = deque(self._take_steps(iterator, call), maxlen=1)
        if self._kind == "train":
            self._lending.trained(self._model, call)
        if not last:
            raise StopIteration
        return last[0]

    def _take_steps(self, iterator: Any, call: _Call) -> Iterator[Logs]:
        lending, sharing = self._lending, sharing_of_backend()
        signature = cache(partial(sharing.signature, call.rows or iterator))
        try:
            signature(None)
        except TypeError as error:
            lending.obstacle = lending.obstacle or str(error)
            yield from (self.own(iter([each])) for each in itertools.islice(iterator, call.steps))
            return
        slabs = _slabs_of_rows(call.rows) if call.rows else _slabs(iterator, call.steps)
        for slab in lending.tape.through(slabs) if lending.tape and not call.rows else slabs:
            end = 0
            for size, run in itertools.groupby(self._traced_sizes(slab)):
                first, end = end, end + len(list(run))
                if lent := self._loop(signature(size), slab, call.hooks):
                    traced, state = lent
                    traced.loop.lend_to(state)
                    yield dict.fromkeys(traced.names, 0.0) | traced.loop(slab, first, end)
                else:
                    batches = (sharing.batch(slab, n, signature(size)) for n in range(first, end))
                    yield from (self.own(iter([batch])) for batch in batches)

    def _traced_sizes(self, slab: Batches) -> list[int | None]:
        """Keras traces for the first batch's size, and once for all others."""
        if not self._lending.steps.blueprint.weighs_by_traced_size:
            return [None] * len(slab.shapes)
        sizes = slab.shapes[:, 0].tolist()
        self._first_size = self._first_size or sizes[0]
        return [size if size == self._first_size else None for size in sizes]

    def _loop(
        self, signature: Any, slab: Batches, hooks: bool
    ) -> tuple[Traced, list[keras.Variable]] | None:
        """Returns the loop with the variables to lend it to, or None if no loop may be shared."""
        lending, model, step = self._lending, self._model, f"{self._kind}_step"
        if (key := (repr(signature), hooks)) not in self._loops:
            self._loops[key] = None
            first = partial(sharing_of_backend().batch, slab, 0, signature)
            try:
                traced = lending.steps.loop_for(model, step, signature, first, lending.like, hooks)
            except CannotShare as reason:
                lending.obstacle = lending.obstacle or str(reason)
                return None
            self._loops[key] = traced, state_of(model)
            lending.mode = lending.mode or traced.loop.mode
        return self._loops[key]


def _slabs_of_rows(rows: Rows) -> Iterator[Batches]:
    for slab in rows.slabs():
        arrays, count = keras.tree.flatten(slab), row_count(slab)
        shapes = np.tile(
            [size for a in arrays for size in (0, *a.shape[1:])], (-(-count // rows.size), 1)
        )
        firsts = np.cumsum([0, *(array.ndim for array in arrays[:-1])])
        shapes[:, firsts] = np.minimum(rows.size, count - np.arange(0, count, rows.size))[:, None]
        yield Batches([array.reshape(-1) for array in arrays], shapes)


def _slabs(iterator: Any, steps: int) -> Iterator[Batches]:
    ended = False
    while steps and not ended:
        slab, ended = sharing_of_backend().pull(iterator, steps)
        steps -= len(slab.shapes)
        if len(slab.shapes):
            yield slab
