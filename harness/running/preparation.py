"""Everything between a valid suite and its first trial: data, splits and the preflight."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.data.arrays import dataset_from_arrays, parts_of
from harness.data.dataset import Dataset
from harness.data.least_squares import least_squares_error
from harness.data.loading import load_dataset
from harness.data.splitting import make_split
from harness.data.summary import summarise
from harness.errors import InputError, located
from harness.options import Options
from harness.plan import Draw, Inspection, Plan, Stream
from harness.results import DataSummary, Engine, Finding
from harness.running import worker
from harness.running.definitions import Definition, Definitions
from harness.running.handover import Luggage, write_plan
from harness.running.inspection import Preflight
from harness.running.store import Store
from harness.running.workers import Workers
from harness.suite.cells import Cell
from harness.suite.loading import LoadedSuite
from harness.suite.schema import Suite


@dataclass(frozen=True)
class Prepared:
    """A suite that is known to be trainable."""

    loaded: LoadedSuite
    dataset: Dataset
    stream: Stream | None
    plan: Path
    draws: dict[int, Draw]
    data: DataSummary
    inspections: dict[str, Inspection]
    engines: dict[tuple[str, str], Engine]
    """By model and optimizer label."""
    notes: list[str]
    definitions: dict[str, Definition]
    """By cell's id."""
    luggage: Luggage

    def engine_of(self, cell: Cell) -> Engine:
        return self.engines[cell.program[:2]]

    def trial_bytes(self, cell: Cell) -> int:
        """A guess: ten float32 copies of the weights, and four of a batch's activations."""
        model = self.inspections[cell.model.label].summary
        values = sum(layer.values for layer in model.layers)
        return 40 * model.parameters + 16 * values * min(cell.batch_size, len(self.dataset))


def prepare(loaded: LoadedSuite, pool: Workers, options: Options, store: Store) -> Prepared:
    suite, cells = loaded.suite, loaded.cells
    with located(loaded.place):
        source = make_plan(suite, loaded.folder, pool, options.offline)
        dataset = source.dataset
        _require_unseen_validation(suite, dataset)
        draws = make_draws(suite, dataset, range(suite.matrix.seeds), source.stream)
        data = summarise(suite, dataset, [draw.split for draw in draws.values()])
        if unused := pool.runtime.unused_gpu:
            findings = [Finding(text=unused, serious=True), *data.findings]
            data = data.model_copy(update={"findings": findings})
        definitions = Definitions(source)
        source = dataclasses.replace(source, imported_first=tuple(definitions.with_effects))
        luggage = definitions.luggage()
        plan = write_plan(source, pool.scratch, luggage)
        pool.share(plan, luggage)
        preflight = Preflight(loaded, plan, source.stream, draws[0], pool, options)
        found = preflight.findings(definitions, store)
    inspections = found.inspections
    reasons = {(model, optimizer): why for model, optimizer, why in found.reasons_for_fit}
    engines: dict[tuple[str, str], Engine] = {
        cell.program[:2]: "fit"
        if options.engine == "fit" or cell.program[:2] in reasons
        else "compiled"
        for cell in cells
    }
    notes = [note for inspection in inspections.values() for note in inspection.notes]
    notes += _explain(reasons)
    defined = {
        cell.id: definitions.of(
            cell,
            engines[cell.program[:2]],
            [inspections[cell.model.label].weights, *found.files_read],
        )
        for cell in cells
    }
    return Prepared(
        loaded,
        dataset,
        source.stream,
        plan,
        draws,
        data,
        inspections,
        engines,
        notes,
        defined,
        luggage,
    )


def make_plan(suite: Suite, folder: Path, pool: Workers, offline: bool) -> Plan:
    task = suite.task
    if not task.is_loader:
        return Plan(suite, folder, load_dataset(task, folder, offline))
    with located("task.data"):
        if task.validation_data is not None or task.test_data is not None:
            raise InputError("a loader returns its own validation and test data. Remove theirs.")
        given, stream = pool.nearby().ask(partial(worker.call_loader, task.data, folder))
        parts = given if "train" in given else parts_of(given)
        return Plan(suite, folder, dataset_from_arrays(task, parts), stream)


def make_draws(
    suite: Suite, dataset: Dataset, seeds: Iterable[int], stream: Stream | None = None
) -> dict[int, Draw]:
    draws = {}
    criterion = suite.criterion
    for seed in seeds:
        split = make_split(suite.task, dataset, seed)
        target = None if criterion is None else criterion.bound
        if criterion and criterion.relative_to:
            optimum = least_squares_error(suite.task, dataset, split, criterion.metric)
            target = float(f"{criterion.bound * optimum:.7g}")
        draws[seed] = Draw(split, target, stream.rows if stream else None)
    return draws


def _require_unseen_validation(suite: Suite, dataset: Dataset) -> None:
    for name, model in suite.models.items():
        if not model.keep_weights:
            continue
        with located(f"models.{name}.keep_weights"):
            if dataset.validation_rows is None and suite.task.split == "random":
                raise InputError(
                    "a random split would validate on rows that the weights were trained on. "
                    "Give validation data of its own."
                )
            if suite.task.scale is None and dataset.form != "arrays":
                raise InputError("the weights expect the scaling they had. Set scale in [task].")


def _explain(reasons: dict[tuple[str, str], str]) -> list[str]:
    optimizers: dict[tuple[str, str], list[str]] = {}
    for (model, optimizer), reason in reasons.items():
        optimizers.setdefault((model, reason), []).append(optimizer)
    return [
        f"{model} with {', '.join(names)} trains through model.fit: {reason}."
        for (model, reason), names in optimizers.items()
    ]
