"""Redirecting a standard stream, for C code and for new processes too."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

STDOUT, STDERR = 1, 2


@contextmanager
def redirected(stream: int, target: int) -> Iterator[None]:
    """Sends what is written to one file descriptor to another."""
    sys.stdout.flush()
    with ExitStack() as stack:
        stack.callback(os.close, before := os.dup(stream))
        os.dup2(target, stream)
        stack.callback(os.dup2, before, stream)
        stack.callback(sys.stdout.flush)
        yield
