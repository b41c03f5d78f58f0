"""What a worker process can be asked to do. The parent imports this too, so Keras comes late."""

import gc
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.data.dataset import Array
from harness.exporting.manifest import Manifest, Trained
from harness.plan import Draw, Inspection, Job, Stream
from harness.results import Conformance, TrialResult
from harness.running.handover import read_plan
from harness.suite.cells import Cell
from harness.suite.fields import Code

if TYPE_CHECKING:
    from harness.training.trainer import Trainer

# Keras imports these where it finds them, which takes over a third of its start. They serve
# utilities that only the user's own code could call.
_KERAS_EXTRAS = ("IPython", "matplotlib", "pandas", "pydot", "sklearn")
_UNUSED_BY = {"tensorflow": ("jax", "scipy"), "jax": ("tensorflow",)}


def start(parent: int) -> None:
    # Ctrl-C reaches the whole process group; the parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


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


def load_keras(repeatable: bool, user_code: bool) -> None:
    unused = () if user_code else (*_KERAS_EXTRAS, *_UNUSED_BY[os.environ["KERAS_BACKEND"]])
    # The import makes millions of objects and no garbage: collecting is a waste, then and later.
    gc.disable()
    with _stderr_held_back(), _hidden(unused):
        import keras

        from harness.training.backend import backend

        backend.configure(repeatable)
        # The first seeding looks for TensorFlow, under any backend, and remembers the answer.
        keras.utils.set_random_seed(0)
    gc.freeze()
    gc.enable()
    warnings.filterwarnings("ignore", category=DeprecationWarning)


@lru_cache(maxsize=1)
def _trainer(plan: Path) -> "Trainer":
    from harness.training.trainer import Trainer

    return Trainer(read_plan(plan))


def gpu_name() -> str | None:
    from harness.training.backend import backend

    return backend.gpu_name()


def measure_conformance() -> list[Conformance]:
    from harness.testing import conformance

    return conformance.measure()


def call_loader(loader: Code, folder: Path) -> tuple[dict[str, Any], Stream | None]:
    from harness.training import loaders

    return loaders.read_loader(loader, folder)


def check_optimizers_and_callbacks(plan: Path) -> None:
    from harness.training import preflight

    preflight.check_optimizers_and_callbacks(_trainer(plan).plan)


def inspect_model(plan: Path, cell: Cell, draw: Draw) -> Inspection:
    from harness.training import preflight

    return preflight.inspect_model(_trainer(plan).blueprint(cell.model, draw.split), cell, draw)


def why_not_compiled(plan: Path, cell: Cell, draw: Draw) -> str | None:
    from harness.training import preflight

    return preflight.why_not_compiled(_trainer(plan).blueprint(cell.model, draw.split), cell, draw)


def train(plan: Path, job: Job) -> list[TrialResult]:
    return _trainer(plan).train(job)


def export(plan: Path, job: Job, out: Path) -> Trained:
    from harness.training import export

    return export.train_and_save(_trainer(plan), job, out)


def predict(
    folder: Path, manifest: Manifest, inputs: tuple[Array, ...], custom_objects: Sequence[Any]
) -> Array:
    from harness.training import export

    return export.predict(folder, manifest, inputs, custom_objects)
