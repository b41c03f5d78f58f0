"""A worker's import of Keras. It runs no operation, so that the process can then be forked."""

import gc
import importlib
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

# Keras imports these where it finds them, which takes over a third of its start. They serve
# utilities that only the user's code could call.
_KERAS_EXTRAS = ("IPython", "matplotlib", "pandas", "pydot", "sklearn")
_UNUSED_BY = {"tensorflow": ("jax", "scipy"), "jax": ("tensorflow",)}


class OwnCode(IntEnum):
    """Whether a process may have to run the user's code."""

    NONE = 0
    ANY = 1


@contextmanager
def _stderr_held_back() -> Iterator[None]:
    """TensorFlow's C++ code logs while it starts, whatever level is set. Show that on failure."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(stderr, held.read())
            raise
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


@contextmanager
def _hidden(packages: Iterable[str]) -> Iterator[None]:
    """Make the import of these packages fail, which is how Keras learns that they are absent."""
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def no_collections() -> Iterator[None]:
    """For large imports, which make millions of objects and no garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def load_keras(training: bool, code: OwnCode) -> None:
    backend_name = os.environ["KERAS_BACKEND"]
    unused = () if code is OwnCode.ANY else (*_KERAS_EXTRAS, *_UNUSED_BY[backend_name])
    with no_collections(), _stderr_held_back(), _hidden(unused):
        import keras

        from harness.training.backend import backend

        backend.configure(training, own_code=code is not OwnCode.NONE)
        # The first seeding looks for TensorFlow, under any backend, and remembers the answer.
        keras.utils.set_random_seed(0)
        for module in ("preflight", "trainer") if training else ("timing",):
            importlib.import_module(f"harness.training.{module}")
        importlib.import_module("harness.running.worker")
        # Later collections would copy every page that a forked worker shares.
        gc.freeze()
    # Tracing too makes many objects and little garbage. A timed step keeps Python's own setting.
    if training:
        gc.set_threshold(50_000)
    warnings.filterwarnings("ignore", category=DeprecationWarning)


def gpu_name() -> str | None:
    from harness.training.backend import backend

    return backend.gpu_name()
