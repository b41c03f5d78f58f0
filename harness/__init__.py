"""Benchmark and test Keras training. See `run`."""

from typing import TYPE_CHECKING, Any

from harness.errors import InputError

if TYPE_CHECKING:
    from harness.api import Result, load, predict, predict_arrays, run

__all__ = ["InputError", "Result", "load", "predict", "predict_arrays", "run"]


def __getattr__(name: str) -> Any:
    # Late, so that `harness --help` imports nothing heavy.
    if name in __all__:
        from harness import api

        return getattr(api, name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
