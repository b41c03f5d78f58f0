"""Everything between a valid suite and its first trial: data, splits and the preflight."""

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
from harness.errors import InputError, located, unknown
from harness.options import EngineChoice, Options
from harness.plan import Draw, Inspection, Plan, Stream
from harness.results import DataSummary, Engine, Finding
from harness.running import worker
from harness.running.handover import write_plan
from harness.running.pool import Crash, Pool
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

    def engine_of(self, cell: Cell) -> Engine:
        return self.engines[cell.program[:2]]


def prepare(loaded: LoadedSuite, pool: Pool, options: Options) -> Prepared:
    suite = loaded.suite
    with located(loaded.place):
        source = make_plan(suite, loaded.folder, pool, options.offline)
        dataset = source.dataset
        _require_unseen_validation(suite, dataset)
        draws = make_draws(suite, dataset, range(suite.matrix.seeds), source.stream)
        data = summarise(suite, dataset, [draw.split for draw in draws.values()])
        if unused := pool.runtime.unused_gpu:
            findings = [Finding(text=unused, serious=True), *data.findings]
            data = data.model_copy(update={"findings": findings})
        plan = write_plan(source, pool.scratch)
        try:
            inspections = _inspect(loaded, pool, plan, draws[0])
            reasons = _reasons_for_fit(
                loaded, pool, plan, draws[0], inspections, options.engine, source.stream
            )
        except Crash:
            raise InputError(
                "a worker died while building the models. One may be too large for memory."
            ) from None
    engines: dict[tuple[str, str], Engine] = {
        cell.program[:2]: "fit"
        if options.engine == "fit" or cell.program[:2] in reasons
        else "compiled"
        for cell in loaded.cells
    }
    notes = [note for inspection in inspections.values() for note in inspection.notes]
    notes += _explain(reasons)
    return Prepared(loaded, dataset, source.stream, plan, draws, data, inspections, engines, notes)


def make_plan(suite: Suite, folder: Path, pool: Pool, offline: bool) -> Plan:
    task = suite.task
    if not task.is_loader:
        return Plan(suite, folder, load_dataset(task, folder, offline))
    with located("task.data"):
        if task.validation_data is not None or task.test_data is not None:
            raise InputError("a loader returns its own validation and test data. Remove theirs.")
        given, stream = pool.ask(partial(worker.call_loader, task.data, folder))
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


def _inspect(loaded: LoadedSuite, pool: Pool, plan: Path, draw: Draw) -> dict[str, Inspection]:
    pool.run_all([partial(worker.check_optimizers_and_callbacks, plan)])
    examples = {cell.model.label: cell for cell in loaded.cells}
    calls = [partial(worker.inspect_model, plan, cell, draw) for cell in examples.values()]
    inspections = dict(zip(examples, pool.run_all(calls), strict=True))
    suite = loaded.suite
    for inspection in inspections.values():
        known = [prefix + name for prefix in ("val_", "") for name in inspection.metrics]
        if suite.criterion:
            _require_metric("criterion.metric", suite.criterion.metric, known)
        if draw.split.test is not None:
            known += [f"test_{name}" for name in inspection.metrics]
        for place, metric in suite.metrics_read():
            _require_metric(place, metric, known)
    return inspections


def _require_metric(place: str, metric: str, known: list[str]) -> None:
    if metric not in known:
        raise InputError(f"{place}: {unknown('metric', metric, known)} Or add it to task.metrics.")


def _reasons_for_fit(
    loaded: LoadedSuite,
    pool: Pool,
    plan: Path,
    draw: Draw,
    inspections: dict[str, Inspection],
    choice: EngineChoice,
    stream: Stream | None,
) -> dict[tuple[str, str], str]:
    """For each model and optimizer that the compiled engine would get wrong, why."""
    if choice == "fit":
        return {}
    suite = loaded.suite
    custom_task = suite.task.has_custom_scoring
    reasons, doubtful = {}, {}
    for cell in loaded.cells:
        pair = cell.program[:2]
        if stream:
            reasons[pair] = (
                f"its {stream.rows:,} training rows are streamed, since they {stream.reason}; "
                f"scaling and findings rest on a sample of {len(stream.sample_labels):,}"
            )
        elif suite.callback:
            reasons[pair] = "the suite has callbacks"
        elif inspections[cell.model.label].eager:
            reasons[pair] = "it runs eagerly, or cannot be traced"
        elif custom_task or suite.models[cell.model.name].is_custom or cell.optimizer.is_custom:
            doubtful[pair] = cell
    calls = [partial(worker.why_not_compiled, plan, cell, draw) for cell in doubtful.values()]
    verdicts = zip(doubtful, pool.run_all(calls), strict=True)
    reasons |= {pair: reason for pair, reason in verdicts if reason}
    if reasons and choice == "compiled":
        (model, _), reason = next(iter(reasons.items()))
        raise InputError(f"{model} cannot take the compiled engine: {reason}. Use --engine auto.")
    return reasons


def _explain(reasons: dict[tuple[str, str], str]) -> list[str]:
    optimizers: dict[tuple[str, str], list[str]] = {}
    for (model, optimizer), reason in reasons.items():
        optimizers.setdefault((model, reason), []).append(optimizer)
    return [
        f"{model} with {', '.join(names)} trains through model.fit: {reason}."
        for (model, reason), names in optimizers.items()
    ]
