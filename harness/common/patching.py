"""Replacing a method of a library's class for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any


@contextmanager
def around(owner: type, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Sends each call of the method to `wrapper`, with the original as its first argument."""
    original = getattr(owner, name)

    @wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, original)
