"""`check_optimizer`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np

from harness.errors import InputError, blamed_on
from harness.testing import formulas, strategies
from harness.testing.computing import path_error, path_of, with_settings
from harness.testing.examples import Descent, show
from harness.testing.formulas import Floats
from harness.testing.search import Property, Search, require_positive, skipped

PROPERTIES = ("finite", "reference", "downhill", "order of variables", "config")

_RULES: dict[type, Callable[..., Floats]] = {
    keras.optimizers.SGD: formulas.sgd,
    keras.optimizers.RMSprop: formulas.rmsprop,
    keras.optimizers.Adam: formulas.adam,
    keras.optimizers.Adagrad: formulas.adagrad,
}
_BEYOND_THE_RULES = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "ema_overwrite_frequency",
    "loss_scale_factor",
    "gradient_accumulation_steps",
)
_STEPS_DOWNHILL = 8
_WEIGHTS = 4
"""Two are in each variable, so that a rule which mixes a tensor's elements shows."""


def check_optimizer(
    optimizer: Any,
    *,
    reference: Callable[..., Any] | None = None,
    skip: str | Iterable[str] = (),
    tolerance: float = 1e-3,
    max_examples: int = 50,
    seed: int | None = 0,
) -> list[str]:
    """Raises `PropertyError`, with a small example, if the optimizer breaks a property.

    `optimizer` is a name, a class, a function that makes one, or an instance, which is copied.
    `reference(weights, gradients)` gives the weights after each step. A subclass of SGD, RMSprop,
    Adam or Adagrad is by default held to that rule. Returns the names of the properties checked.
    """
    __tracebackhide__ = True
    require_positive(tolerance=tolerance, max_examples=max_examples)
    search = Search(skipped(skip, PROPERTIES), max_examples, seed)
    with blamed_on("optimizer"):
        make = _maker(optimizer)
        first = make()
        if not isinstance(first, keras.optimizers.Optimizer) or first is make():
            raise InputError(f"should make a new Keras optimizer at each call, not {first!r}.")
        settings = vars(first) | first.get_config()
        if isinstance(optimizer, keras.optimizers.Optimizer):
            _require_faithful_copy(optimizer, first)
    inherited = ""
    if reference is None and (parent := _parent_with_a_rule(first, settings)):
        reference = _RULES[parent]
        inherited = f" That is {parent.__name__}'s rule: for another, pass reference=."
    of = _Properties(make, tolerance)
    formula: dict[str, Property] = {}
    if reference is not None:
        rule = with_settings(reference, settings)
        if isinstance(rule.keywords.get("learning_rate"), dict):
            raise InputError(
                "reference: takes one learning_rate, and the optimizer has a schedule. "
                "Give a reference that works the rate out itself, or the optimizer a fixed rate."
            )
        formula["reference"] = partial(of.matches_reference, rule, inherited)
    checked = search.hold(strategies.descents(size=_WEIGHTS), {"finite": of.finite, **formula})
    # These take several runs an example, and hardly depend on its numbers.
    return checked + replace(search, max_examples=max(3, max_examples // 10)).hold(
        strategies.descents(size=_WEIGHTS),
        {"downhill": of.downhill, "order of variables": of.order, "config": of.config},
    )


def _copy(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    return type(optimizer).from_config(optimizer.get_config())


def _require_faithful_copy(given: Any, copy: Any) -> None:
    """Only copies of an instance are run, so they must be the same optimizer."""
    for name, value in vars(given).items():
        setting = isinstance(value, int | float | str) and name[0] != "_" and name != "built"
        if setting and vars(copy).get(name, value) != value:
            raise InputError(f"get_config() loses {name} = {value!r}. Add it there.")


def _maker(given: Any) -> Callable[[], Any]:
    if isinstance(given, str | dict):
        given = keras.optimizers.get(given)
    return partial(_copy, given) if isinstance(given, keras.optimizers.Optimizer) else given


def _parent_with_a_rule(optimizer: Any, settings: dict[str, Any]) -> type | None:
    scheduled = not isinstance(settings.get("learning_rate"), float)
    if scheduled or any(settings.get(name) for name in _BEYOND_THE_RULES):
        return None
    return next((parent for parent in _RULES if isinstance(optimizer, parent)), None)


@dataclass
class _Properties:
    """Each method says what is wrong on a descent, or None."""

    make: Callable[[], Any]
    tolerance: float
    _last: tuple[Descent, Floats] | None = None

    def _path(self, descent: Descent) -> Floats:
        if self._last is None or self._last[0] is not descent:
            self._last = descent, path_of(self.make(), descent)
        return self._last[1]

    def _differs(self, descent: Descent, other: Floats, how: str) -> str | None:
        path = self._path(descent)
        if path.shape == other.shape and path_error(path, other, descent) <= self.tolerance:
            return None
        return f"after each step the weights are {show(path)}, but {show(other)} {how}."

    def finite(self, descent: Descent) -> str | None:
        path = self._path(descent)
        return None if np.isfinite(path).all() else f"the weights become {show(path)}."

    def matches_reference(
        self, rule: Callable[..., Any], hint: str, descent: Descent
    ) -> str | None:
        expected = np.asarray(rule(descent.weights.copy(), descent.gradients.copy()), np.float64)
        complaint = self._differs(descent, expected, "by the reference")
        return complaint and complaint + hint

    def downhill(self, descent: Descent) -> str | None:
        """Takes a step from zero, where weight decay pulls no way."""
        gradient = descent.gradients[0]
        optimizer = self.make()
        steps = _STEPS_DOWNHILL * (optimizer.gradient_accumulation_steps or 1)
        straight = Descent(np.zeros_like(gradient), np.tile(gradient, (steps, 1)))
        end = path_of(optimizer, straight)[-1]
        if not gradient.any() or end @ gradient < 0:
            return None
        return f"{steps} steps on the first gradient take weights of 0 to {show(end)}."

    def order(self, descent: Descent) -> str | None:
        other = path_of(self.make(), descent, order=(1, 0))
        return self._differs(descent, other, "with the two variables in the other order")

    def config(self, descent: Descent) -> str | None:
        other = path_of(_copy(self.make()), descent)
        return self._differs(descent, other, "for a copy made from get_config()")
