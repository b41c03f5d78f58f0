"""Everything between a valid suite and its first trial: data, splits and the preflight."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from harness.data.custom import CustomData
from harness.data.dataset import Dataset
from harness.data.findings.custom import summarise_custom
from harness.data.findings.least_squares import least_squares_error
from harness.data.findings.summary import summarise
from harness.data.splitting import is_drawn, make_split
from harness.errors import InputError, located
from harness.options import Options
from harness.results.folders import provenance_of
from harness.results.records import DataSummary, Finding, Provenance
from harness.running.definitions import Definitions
from harness.running.dependencies import Dependencies
from harness.running.identities import Identities
from harness.running.preflight import Preflight
from harness.running.reading import make_plan, with_own_batch_size
from harness.running.store import Store
from harness.suite.cells import Cell
from harness.suite.judging import refuse_wrong_directions
from harness.suite.loading import LoadedSuite
from harness.suite.schema import Suite
from harness.timing.step_timer import TimedSuite
from harness.training.plan import Draw, ModelFacts, Stream
from harness.training.plan_files import (
    UserFiles,
    pack,
    write_plan,
    write_sources,
)
from harness.workers.dispatch import Workers

_KEPT_BYTES = 1 << 27
_LEAST_BYTES_A_DRAW = 4096


class Draws(Mapping[int, Draw]):
    """All seeds' splits of a large table would not fit in memory."""

    def __init__(
        self, suite: Suite, dataset: Dataset, seeds: Iterable[int], stream: Stream | None = None
    ) -> None:
        self._suite = suite
        self._dataset = dataset
        self._seeds = dict.fromkeys(seeds)
        self._rows = stream.rows if stream else None
        size = _LEAST_BYTES_A_DRAW + 4 * len(dataset) + 24 * dataset.row_shapes[0][-1]
        self._kept = lru_cache(max(2, _KEPT_BYTES // size))(self._draw)
        self._targets: dict[int, float | None] = {}

    def __iter__(self) -> Iterator[int]:
        return iter(self._seeds)

    def __len__(self) -> int:
        return len(self._seeds)

    def __contains__(self, seed: object) -> bool:
        return seed in self._seeds

    def __getitem__(self, seed: int) -> Draw:
        return self._kept(seed)

    def target(self, seed: int) -> float | None:
        """Returns the criterion's bound, and draws the split only if the bound depends on it."""
        criterion = self._suite.criterion
        if criterion and criterion.relative_to:
            return self._targets[seed] if seed in self._targets else self[seed].target
        return criterion.bound if criterion else None

    def _draw(self, seed: int) -> Draw:
        task, criterion = self._suite.task, self._suite.criterion
        split = make_split(task, self._dataset, seed)
        if criterion and criterion.relative_to and seed not in self._targets:
            optimum = least_squares_error(task, self._dataset, split, criterion.metric)
            self._targets[seed] = float(f"{criterion.bound * optimum:.7g}")
        return Draw(split, self.target(seed), self._rows)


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
    model_facts: dict[str, ModelFacts]
    """By model's label."""
    notes: list[str]
    identities: Identities
    dependencies: Dependencies
    user_files: UserFiles
    provenance: Provenance | None

    @property
    def timed(self) -> TimedSuite:
        return TimedSuite(self.loaded, self.plan, self.draws[0])

    def trial_bytes(self, cell: Cell) -> int:
        """Guesses at ten float32 copies of the weights, and four of a batch's activations."""
        model = self.model_facts[cell.model.label].summary
        values = sum(layer.values for layer in model.layers)
        return 40 * model.parameters + 16 * values * min(cell.batch_size, len(self.dataset))


def prepare(loaded: LoadedSuite, pool: Workers, options: Options, store: Store) -> Prepared:
    dependencies = Dependencies()
    provenance = None if loaded.built_in else provenance_of(loaded.folder, options.out)
    with located(loaded.place):
        source = make_plan(loaded.suite, loaded.folder, pool, options, dependencies)
        suite, dataset = source.suite, source.dataset
        cells = [with_own_batch_size(cell, source) for cell in loaded.cells]
        loaded = replace(loaded, suite=suite, cells=cells)
        _require_unseen_validation(suite, dataset)
        refuse_wrong_directions(suite, dataset.targets)
        draws = Draws(suite, dataset, range(suite.matrix.seeds), source.stream)
        first = [draws[seed].split for seed in islice(draws, _SEEDS_SUMMARISED)]
        if isinstance(dataset, CustomData):
            data = summarise_custom(suite, dataset, first[0])
        else:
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
        user_files = UserFiles(dict(dependencies.sources), definitions.named, searched)
        pool.share(partial(pack, plan, user_files))
        found = preflight.findings(pool, definitions, store)
        write_sources(plan, dependencies.sources)
        cores = 1 if pool.runtime.gpus else pool.cores()
        identities = Identities(preflight, found, definitions, source, store, cores)
    warnings = [
        pool.runtime.unused_gpu,
        *(text for each in found.values() for text in each.warnings),
    ]
    serious = [Finding(text=text, serious=True) for text in dict.fromkeys(warnings) if text]
    mark = definitions.of_data[:12] if suite.task.is_in_memory else None
    data = data.model_copy(update={"findings": [*serious, *data.findings], "digest": mark})
    notes = dict.fromkeys(note for each in found.values() for note in each.notes)
    return Prepared(
        replace(loaded, cells=list(map(identities.with_own_rate, loaded.cells))),
        dataset,
        source.stream,
        plan,
        draws,
        data,
        {group.model: facts for group, facts in found.items()},
        [*notes, *identities.notes()],
        identities,
        dependencies,
        user_files,
        provenance,
    )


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
