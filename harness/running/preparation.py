"""Everything between a valid suite and its first trial: data, splits and the preflight."""

import math
import sys
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from harness.data.arrays import dataset_from_arrays, parts_of
from harness.data.dataset import Dataset
from harness.data.loading import load_dataset
from harness.data.splitting import is_drawn
from harness.data.summary import summarise
from harness.errors import InputError, located
from harness.options import Options
from harness.plan import Inspection, Plan, Stream
from harness.results import DataSummary, Finding
from harness.running import worker
from harness.running.definitions import Definitions
from harness.running.dependencies import Dependencies
from harness.running.draws import Draws
from harness.running.handover import Luggage, with_own_code, write_caller, write_plan, write_sources
from harness.running.identities import Identities
from harness.running.inspection import Preflight
from harness.running.process import Crash
from harness.running.store import Store
from harness.running.workers import Workers
from harness.suite.cells import Cell
from harness.suite.code import all_code
from harness.suite.fields import code_name
from harness.suite.loading import LoadedSuite
from harness.suite.schema import Suite
from harness.usercode.caller import Caller, this_caller

_SEEDS_SUMMARISED = 100


@dataclass(frozen=True)
class Prepared:
    """A suite that is known to be trainable."""

    loaded: LoadedSuite
    dataset: Dataset
    stream: Stream | None
    plan: Path
    draws: Draws
    data: DataSummary
    inspections: dict[str, Inspection]
    """By model's label."""
    notes: list[str]
    identities: Identities
    dependencies: Dependencies
    luggage: Luggage

    def trial_bytes(self, cell: Cell) -> int:
        """A guess: ten float32 copies of the weights, and four of a batch's activations."""
        model = self.inspections[cell.model.label].summary
        values = sum(layer.values for layer in model.layers)
        return 40 * model.parameters + 16 * values * min(cell.batch_size, len(self.dataset))


def prepare(loaded: LoadedSuite, pool: Workers, options: Options, store: Store) -> Prepared:
    suite, dependencies = loaded.suite, Dependencies()
    with located(loaded.place):
        source = make_plan(suite, loaded.folder, pool, options, dependencies)
        dataset = source.dataset
        _require_unseen_validation(suite, dataset)
        draws = Draws(suite, dataset, range(suite.matrix.seeds), source.stream)
        first = [draws[seed].split for seed in islice(draws, _SEEDS_SUMMARISED)]
        data = summarise(suite, dataset, first)
        definitions = Definitions(source)
        plan = write_plan(source, pool.scratch)
        write_sources(plan, dependencies.sources)
        preflight = Preflight(loaded, plan, first[0], options, dependencies)
        with_code = [group for group in preflight.groups if group.scope is not None]
        if with_code and pool.nearby() is not pool:
            # Only a worker that sees the files can tell which of them the others need.
            preflight.inspect(pool.nearby(), with_code)
            write_sources(plan, dependencies.sources)
        searched = tuple(Path(entry).absolute() for entry in sys.path)
        luggage = Luggage(dict(dependencies.sources), definitions.named, searched)
        pool.share(plan, luggage)
        found = preflight.findings(pool, definitions, store)
        write_sources(plan, dependencies.sources)
        identities = Identities(preflight, found, definitions, source.stream, store)
    warnings = [
        pool.runtime.unused_gpu,
        *(text for each in found.values() for text in each.warnings),
    ]
    serious = [Finding(text=text, serious=True) for text in dict.fromkeys(warnings) if text]
    data = data.model_copy(update={"findings": [*serious, *data.findings]})
    notes = dict.fromkeys(note for each in found.values() for note in each.notes)
    return Prepared(
        loaded,
        dataset,
        source.stream,
        plan,
        draws,
        data,
        {group.model: inspection for group, inspection in found.items()},
        [*notes, *identities.notes()],
        identities,
        dependencies,
        luggage,
    )


def make_plan(
    suite: Suite,
    folder: Path,
    pool: Workers,
    options: Options,
    dependencies: Dependencies | None = None,
) -> Plan:
    task = suite.task
    caller = this_caller(all_code(suite), folder) if options.from_python else Caller()
    if not task.is_loader:
        return Plan(suite, folder, load_dataset(task, folder, options.offline), caller=caller)
    with located("task.data"):
        handed = write_caller(caller, pool.nearby().scratch)
        call = with_own_code(handed, partial(worker.call_loader, handed, task.data, folder))
        try:
            [loaded] = pool.nearby().run_all([call], options.time_limit or math.inf, handed)
        except Crash as crash:
            raise InputError(f"{code_name(task.data)}: the loader's process {crash}.") from None
        given, stream, sets_state, reads = loaded
        if dependencies:
            dependencies.add(None, reads)
        parts = given if "train" in given else parts_of(given)
        return Plan(suite, folder, dataset_from_arrays(task, parts), stream, sets_state, caller)


def _require_unseen_validation(suite: Suite, dataset: Dataset) -> None:
    for name, model in suite.models.items():
        if not model.keep_weights:
            continue
        with located(f"models.{name}.keep_weights"):
            # Trained weights may have seen the latest rows too, so only the user may choose those.
            if is_drawn(suite.task, dataset) or dataset.split_keys:
                raise InputError(
                    "a random split would validate on rows that the weights were trained on. "
                    "Give validation data of its own."
                )
            if suite.task.scale is None and dataset.form != "arrays":
                raise InputError("the weights expect the scaling they had. Set scale in [task].")
