"""Keeping what the user's code prints off standard output."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def printing_to(file: str | None) -> Iterator[None]:
    """Sends standard output to a file, or with None to standard error.

    It moves the descriptor, so that it also holds for C code and for processes started inside.
    """
    sys.stdout.flush()
    with ExitStack() as stack:
        stack.callback(os.close, before := os.dup(1))
        target = 2
        if file is not None:
            stack.callback(os.close, target := os.open(file, os.O_WRONLY))
        os.dup2(target, 1)
        stack.callback(os.dup2, before, 1)
        stack.callback(sys.stdout.flush)
        yield
