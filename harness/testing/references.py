"""Fitting a reference formula to the loss or optimizer that it is compared with."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from harness.errors import InputError


def with_settings(reference: Any, settings: Mapping[str, Any]) -> partial[Any]:
    """Give it each setting that it has a parameter for, unless `partial` has already."""
    if not callable(reference):
        raise InputError(
            f"reference: should be a function, such as one of `formulas`, not {reference!r}."
        )
    free = set(list(inspect.signature(reference).parameters)[2:])
    free -= set(getattr(reference, "keywords", ()))
    return partial(reference, **{name: settings[name] for name in free & set(settings)})
