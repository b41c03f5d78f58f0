"""Calling the user's builders, loaders and `train` functions with what their parameters ask for."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import keras

from harness.errors import InputError, cause, unknown

AXES = ("optimizer", "learning_rate", "batch_size")
_DOCUMENTED = ("input_shape", "outputs")


def named_parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    if not callable(function):
        raise InputError(f"is {type(function).__name__}, not a function. Name a function.")
    found = inspect.signature(function).parameters.values()
    return {p.name: p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def required_parameters(function: Callable[..., Any]) -> list[str]:
    return [name for name, each in named_parameters(function).items() if each.default is each.empty]


def taken(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of the offered values for which the function has a parameter."""
    parameters = named_parameters(function)
    return {name: value for name, value in offered.items() if name in parameters}


class Builder:
    """Holds a builder with its arguments, and knows which of its parameters gets what."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        if isinstance(function, keras.Model):
            raise InputError("is a model. Give a function that builds one, for each seed.")
        self._function = function
        self._parameters = parameters = named_parameters(function)
        kinds = {each.kind for each in inspect.signature(function).parameters.values()}
        self._tuned = "hp" in parameters and "hp" not in arguments
        others = {name: value for name, value in arguments.items() if name not in parameters}
        if others and not (self._tuned or Parameter.VAR_KEYWORD in kinds):
            raise InputError(unknown("argument", next(iter(others)), parameters))
        self._fixed = others if self._tuned else {}
        self._arguments = {k: v for k, v in arguments.items() if k not in self._fixed}
        self.axes = [axis for axis in AXES if axis in parameters]
        """The axes of the matrix that the builder applies itself."""
        self.required = required_parameters(function)
        free = [name for name in parameters if name not in (*AXES, "hp", *arguments)]
        needed = [name for name in free if name in self.required]
        if len(needed) > len(_DOCUMENTED):
            raise InputError(
                f"has no value for {', '.join(needed)}, and only two parameters get the input's "
                f"shape and the number of outputs. Give the others in arguments, as in "
                f"arguments = {{ {needed[-1]} = 8 }}."
            )
        # A documented name gets its own value, wherever it stands and even if it has a default.
        self._sized = {name: name for name in _DOCUMENTED if name in free}
        left = (meaning for meaning in _DOCUMENTED if meaning not in free)
        self._sized |= zip((name for name in needed if name not in _DOCUMENTED), left, strict=False)
        self._takes_any = Parameter.VAR_POSITIONAL in kinds and not parameters
        self.returns_several = False
        """It is set by a call that gave the compiled model among others."""
        size = parameters["batch_size"].default if "batch_size" in parameters else None
        self.default_batch_size = size if isinstance(size, int) else None

    def arguments(
        self, shape: Any, outputs: Any, axes: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Returns what the function is called with, by position and by name."""
        sizes = dict(zip(_DOCUMENTED, (shape, outputs), strict=True))
        given = {name: sizes[meaning] for name, meaning in self._sized.items()}
        given |= self._arguments | {axis: axes[axis] for axis in self.axes if axis in axes}
        if self._tuned:
            given["hp"] = self._hyperparameters()
        by_position = [n for n, p in self._parameters.items() if p.kind is p.POSITIONAL_ONLY]
        first = (
            list(sizes.values())
            if self._takes_any
            else [given.pop(n, self._parameters[n].default) for n in by_position]
        )
        return first, given

    def __call__(self, shape: Any, outputs: Any, axes: Mapping[str, Any]) -> keras.Model:
        """Builds a model. `axes` may hold an optimizer, a learning rate and a batch size."""
        sizes = dict(zip(_DOCUMENTED, (shape, outputs), strict=True))
        first, given = self.arguments(shape, outputs, axes)
        try:
            built = self._function(*first, **given)
        except (TypeError, ValueError) as error:
            if not (guessed := [name for name in self._sized if name not in _DOCUMENTED]):
                raise
            values = " and ".join(f"{name} = {sizes[self._sized[name]]}" for name in guessed)
            raise InputError(
                f"{cause(error)}. It was called with {values}, from the data. Any other value "
                "goes in the model's arguments."
            ) from error
        self.returns_several = not isinstance(built, keras.Model)
        return _the_model(built)

    def _hyperparameters(self) -> Any:
        """Returns KerasTuner's defaults, but for the values that the suite gives."""
        try:
            hp = importlib.import_module("keras_tuner").HyperParameters()
        except ImportError:
            raise InputError("takes hp, and KerasTuner is not installed. Install it.") from None
        for name, value in self._fixed.items():
            hp.Fixed(name, value)
        return hp


def _the_model(built: object) -> keras.Model:
    """Takes the compiled one from among several, such as an autoencoder beside its halves."""
    if isinstance(built, keras.Model):
        return built
    several = keras.tree.flatten(built)
    compiled = [each for each in several if isinstance(each, keras.Model) and each.compiled]
    if len(compiled) != 1:
        raise InputError(f"returned {type(built).__name__}. Return a keras.Model.")
    return compiled[0]
