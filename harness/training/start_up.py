"""A worker's import of Keras. It runs no operation, so that the process can then be forked."""

import gc
import importlib
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

from harness.common.streams import STDERR, redirected
from harness.options import Backend
from harness.usercode.libraries import Mentions
from harness.workers.devices import BACKENDS

# Keras imports these where it finds them, which takes over a third of its start. They serve
# utilities that only the user's code could call, by one of the names beside each.
_EXTRAS = {
    "IPython": {"KerasFileEditor"},
    "jax": {"JaxLayer", "FlaxLayer", "OrbaxCheckpoint", "lite"},
    "matplotlib": {"visualization"},
    "pandas": {"sklearn", "wrappers"},
    "pydot": {"plot_model", "model_to_dot"},
    "scipy": {"sklearn", "wrappers", "jax", "audio_dataset_from_directory"},
    "sklearn": {"wrappers"},
}
_CALL_NO_EXTRAS = {
    *("h5py", "harness", "keras", "numpy", "PIL", "pytest", "tensorflow", "tqdm", "yaml"),
    *_EXTRAS,
}


def unused_extras(mentions: Mentions | None) -> frozenset[str]:
    """Returns those that this code cannot need. Any other library that it imports might."""
    if mentions is None or not mentions.libraries <= _CALL_NO_EXTRAS:
        return frozenset()
    return frozenset(
        extra for extra, names in _EXTRAS.items() if mentions.names.isdisjoint({extra, *names})
    )


@contextmanager
def _stderr_held_back() -> Iterator[None]:
    """TensorFlow's C++ code logs while it starts, whatever level is set. Show that on failure."""
    with tempfile.TemporaryFile() as held:
        try:
            with redirected(STDERR, held.fileno()):
                yield
        except BaseException:
            held.seek(0)
            os.write(STDERR, held.read())
            raise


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
    """Pauses the collector for large imports, which make many objects and no garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@dataclass(frozen=True)
class KerasLibrary:
    """Keras as the `Library` of a run's workers."""

    own_code: bool = True
    """Whether they may have to run the user's code."""
    unused: frozenset[str] = field(default=frozenset(), compare=False)
    """The optional libraries of Keras that this code is known to do without."""

    def load(self, training: bool) -> None:
        facts = BACKENDS[cast(Backend, os.environ["KERAS_BACKEND"])]
        unused = self.unused if self.own_code else {*_EXTRAS, *facts.unused}
        with no_collections(), _stderr_held_back(), _hidden(unused.difference(facts.needed)):
            import keras

            from harness.training.backends import backend

            backend.configure(training, self.own_code)
            # The first seeding looks for TensorFlow, under any backend, and remembers the answer.
            keras.utils.set_random_seed(0)
            for module in ("preflight", "engines.trainer", "calls"):
                importlib.import_module(f"harness.training.{module}")
            if "pandas" not in unused:
                # Or each forked worker would import it.
                importlib.import_module("pandas")
            # Later collections would copy every page that a forked worker shares.
            gc.freeze()
        # Tracing too makes many objects and little garbage. A timed step keeps Python's setting.
        if training:
            gc.set_threshold(50_000)
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        # A `train` function that was written for arrays gets them as a `tf.data` set.
        warnings.filterwarnings("ignore", "`shuffle=True` was passed")

    def gpu_name(self) -> str | None:
        from harness.training.backends import backend

        return backend.gpu_name()
