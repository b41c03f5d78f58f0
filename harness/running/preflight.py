"""The parent's side of the preflight, in which workers build and trace every model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from harness.common.digests import digest
from harness.data.dataset import Split
from harness.errors import InputError, unknown
from harness.options import Options
from harness.reporting.report import prepare_to_draw
from harness.running.definitions import Definitions
from harness.running.dependencies import Dependencies
from harness.running.store import Store
from harness.suite.cells import Cell
from harness.suite.code import Scope, scope_of
from harness.suite.loading import LoadedSuite
from harness.suite.schema import Suite
from harness.training import calls
from harness.training.plan import FurtherTrace, ModelFacts, Share, Trace
from harness.training.plan_files import with_own_code
from harness.usercode.reads import Reads
from harness.workers.dispatch import LEAST_TIME_LIMIT, Task, Workers
from harness.workers.process import Crash

_SAVED = TypeAdapter(ModelFacts)
_SEEDS_A_CALL = 50
_MOST_WORKERS_A_MODEL = 4


class Group(NamedTuple):
    """The cells of one model that may share a process, and so are inspected together."""

    model: str
    scope: Scope | None


def task_for(
    item: Any,
    call: Callable[[], Any],
    plan: Path,
    scope: Scope | None,
    limit: float,
    threads: int = 1,
) -> Task[Any]:
    """Returns a task that only a process of this scope and with so many threads will take."""
    call = call if scope is None else with_own_code(plan, call)
    needs = None if scope is None else (plan, scope)
    if threads == 1:
        return Task(item, call, limit, needs)
    return Task(item, partial(calls.in_threads, threads, call), limit, (needs, threads))


@dataclass
class Preflight:
    loaded: LoadedSuite
    plan: Path
    split: Split
    options: Options
    dependencies: Dependencies

    def __post_init__(self) -> None:
        self.groups: dict[Group, list[Cell]] = {}
        for cell in self.loaded.cells:
            self.groups.setdefault(
                Group(cell.model.label, scope_of(self.loaded.suite, cell)), []
            ).append(cell)

    def findings(
        self, workers: Workers, definitions: Definitions, store: Store
    ) -> dict[Group, ModelFacts]:
        """Recalls those of Keras's own models, so that their reruns need not start Keras."""
        found, questions = {}, {}
        for group, cells in self.groups.items():
            if group.scope is None:
                optimizers = sorted({cell.optimizer.label for cell in cells})
                asked = [workers.machine().fingerprint, definitions.of_model(cells[0]), optimizers]
                questions[group] = digest(["preflight", group.model, asked])
                if answer := store.recall(questions[group]):
                    found[group] = _SAVED.validate_json(answer)
        if unknown_groups := [group for group in self.groups if group not in found]:
            if self.options.out:
                # While the workers still import Keras.
                prepare_to_draw()
            for group, facts in self.inspect(workers, unknown_groups).items():
                found[group] = facts
                if group in questions:
                    store.remember(questions[group], _SAVED.dump_json(facts))
        for facts in found.values():
            self._require_metrics(facts)
        return {group: found[group] for group in self.groups}

    def inspect(self, workers: Workers, groups: Sequence[Group]) -> dict[Group, ModelFacts]:
        places = _places_of_optimizers(self.loaded.suite)
        work: list[tuple[Group, Callable[[], Any]]] = []
        # Workers that would wait take some of a model's traces, and so are ready to train it.
        count = min(_MOST_WORKERS_A_MODEL, max(1, len(workers.slots()) // len(groups)))
        for group in groups:
            cells = self.groups[group]
            named = (cell for cell in reversed(cells) if "optimizer" not in cell.own)
            optimizers = {places[cell.optimizer.label]: cell for cell in named}
            optimizers = dict(sorted(optimizers.items()))
            call = partial(calls.check_model, self.plan, cells, optimizers, self.split)
            work += ((group, partial(call, Share(number, count))) for number in range(count))
        replies = list(self._replies(workers, work))
        found = {group: each for group, each in replies if isinstance(each, ModelFacts)}
        for group, each in replies:
            if isinstance(each, FurtherTrace):
                found[group] = found[group].with_trace(each)
        return found

    def trace_seeds(
        self, workers: Workers, wanted: dict[Group, tuple[list[int], Trace | None]]
    ) -> Iterator[tuple[Group, tuple[int, Trace]]]:
        """`wanted` holds each group's seeds, and the trace of its model if that is plain."""
        work: list[tuple[Group, Callable[[], Any]]] = []
        share = -(-len(workers.slots()) // max(1, len(wanted)))
        for group, (seeds, plain) in wanted.items():
            parts = min(len(seeds), max(share, len(seeds) // _SEEDS_A_CALL))
            trace = partial(calls.trace_seeds, self.plan, self.groups[group][0], self.split)
            work += ((group, partial(trace, seeds[part::parts], plain)) for part in range(parts))
        return self._replies(workers, work)

    def _replies(
        self, workers: Workers, work: Sequence[tuple[Group, Callable[[], Any]]]
    ) -> Iterator[tuple[Group, Any]]:
        """Yields what the calls yield. Where several fail, the first one's error is raised."""
        limit = self.options.time_limit or LEAST_TIME_LIMIT
        tasks = (
            task_for(index, call, self.plan, group.scope, limit)
            for index, (group, call) in enumerate(work)
        )
        for reply in workers.until_failure(tasks):
            model, scope = group = work[reply.item][0]
            if isinstance(reply.error, Crash):
                optimizer = f" with {scope.optimizer}" if scope and scope.optimizer else ""
                raise InputError(
                    f"models.{model}{optimizer}: while it was built, its process {reply.error}."
                )
            if reply.error:
                raise reply.error
            if isinstance(reply.value, Reads):
                self.dependencies.add(scope, reply.value)
            elif reply.value is not None:
                yield group, reply.value

    def _require_metrics(self, facts: ModelFacts) -> None:
        suite = self.loaded.suite
        known = facts.metrics
        if suite.criterion:
            _require_metric("criterion.metric", suite.criterion.metric, known)
        if self.split.test is not None:
            scored = [name for name in known if name.startswith("val_")] or known
            known = [*known, *(f"test_{name.removeprefix('val_')}" for name in scored)]
        for place, metric in suite.metrics_read():
            _require_metric(place, metric, known)


def _places_of_optimizers(suite: Suite) -> dict[str, str]:
    """Returns where each optimizer is first named, by its label."""
    blocks = {"matrix": suite.matrix.optimizer} | {
        f"matrix.include[{index}]": axes.optimizer or []
        for index, axes in enumerate(suite.matrix.include)
    }
    places: dict[str, str] = {}
    for block, specs in blocks.items():
        for index, spec in enumerate(specs):
            places.setdefault(spec.label, f"{block}.optimizer[{index}]")
    return places


def _require_metric(place: str, metric: str, known: list[str]) -> None:
    if metric not in known:
        raise InputError(f"{place}: {unknown('metric', metric, known)} Or add it to task.metrics.")
