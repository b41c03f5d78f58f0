"""What a worker process can be asked to do. The parent imports this too, so Keras comes late."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.data.dataset import Array
from harness.exporting.manifest import Manifest, Trained
from harness.plan import Draw, Inspection, Job, Probe, Stream
from harness.results import Conformance, Engine, TrialResult
from harness.running.handover import read_plan
from harness.suite.cells import Cell
from harness.suite.fields import Code

if TYPE_CHECKING:
    from harness.training.trainer import Trainer


@lru_cache(maxsize=1)
def _trainer(plan: Path) -> "Trainer":
    from harness.training.trainer import Trainer

    return Trainer(read_plan(plan))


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


def probe(plan: Path, engine: Engine, cell: Cell, draw: Draw) -> Probe:
    from harness.training import preflight

    run = preflight.probe_fit if engine == "fit" else preflight.probe_compiled
    return run(_trainer(plan), cell, draw)


def train(plan: Path, job: Job) -> Iterator[TrialResult]:
    yield from _trainer(plan).train(job)


def export(plan: Path, job: Job, out: Path) -> Trained:
    from harness.training import export

    return export.train_and_save(_trainer(plan), job, out)


def predict(
    folder: Path, manifest: Manifest, inputs: tuple[Array, ...], custom_objects: Sequence[Any]
) -> Array:
    from harness.training import export

    return export.predict(folder, manifest, inputs, custom_objects)
