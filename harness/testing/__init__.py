"""Tests for your own losses, optimizers and models. See docs/testing.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.testing.convergence import assert_converges
    from harness.testing.losses import check_loss
    from harness.testing.optimizers import check_optimizer
    from harness.testing.search import PropertyError

__all__ = [
    "PropertyError",
    "assert_converges",
    "check_loss",
    "check_optimizer",
    "formulas",
    "strategies",
]

_HOMES = {
    "PropertyError": "search",
    "assert_converges": "convergence",
    "check_loss": "losses",
    "check_optimizer": "optimizers",
}


def __getattr__(name: str) -> Any:
    # Late, so that only the checks that compute with Keras import it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module
