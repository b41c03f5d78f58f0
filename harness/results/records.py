"""What a run found, as it is saved in results.json."""

import json
import math
import statistics
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, InstanceOf, PositiveFloat

from harness.errors import InputError, located
from harness.results import format_1
from harness.results.outline import Outline, SavedCell, tables_of
from harness.results.outline import Record as Record
from harness.suite.cells import Cell, cells_of, select
from harness.suite.fields import code_name
from harness.suite.judging import Way
from harness.suite.schema import Suite
from harness.suite.task import Kind

FORMAT_VERSION = 2
RESULTS_FILE = "results.json"
TASK_LOSS = "val_task_loss"

Engine = Literal["compiled", "fit"]
Meaning = Literal["probabilities", "logits", "scores", "values"]
"""`scores` are classes' outputs under the user's own loss, which are read as they are."""

T = TypeVar("T", bound=Record)


def is_loss(name: str) -> bool:
    return name == "loss" or name.endswith("_loss")


class Status(StrEnum):
    CONVERGED = "converged"
    MISSED = "missed"
    DIVERGED = "diverged"
    ERROR = "error"
    FINISHED = "finished"


class Bins(Record):
    """Counts the rows in each bin of a grid. The outer bins take in all that lies beyond them."""

    x_edges: list[float]
    y_edges: list[float]
    counts: list[list[int]]
    """Each entry is a bin's place across, its place up, a class's position or 0, and the count."""
    rows: int
    """This counts all rows, with those of the bins that held too few to be listed."""


class Predictions(Record):
    """Holds a trained model's answers on the test rows, or else on the validation rows."""

    part: Literal["validation", "test"]
    rows: list[int] = Field(default_factory=list)
    """These are a sample of the data set's rows, and none unless the suite keeps samples."""
    true: list[float] = Field(default_factory=list)
    predicted: list[float] = Field(default_factory=list)
    """These are class positions for those rows, or numbers in the units of the first output."""
    confusion: list[list[int]] | None = None
    """This counts all rows by true class, then predicted class. It is None above 50 classes."""
    bins: Bins | None = None
    """In a regression without samples, these count true values across and predicted ones up."""
    labels: list[list[int]] | None = None
    """For each label of a multi-label target, this counts hits, false alarms and misses."""
    targets: "dict[str, Predictions] | None" = None
    """Where there are several targets, this holds each one's answers, and the rest is empty."""

    def without_samples(self) -> "Predictions":
        targets = self.targets and {n: each.without_samples() for n, each in self.targets.items()}
        return self.model_copy(update={"rows": [], "true": [], "predicted": [], "targets": targets})


class TrialResult(Record):
    cell: str
    seed: int
    status: Status
    engine: Engine
    mode: str | None = None
    """The steps were executed in this mode: lean, graph, xla or eager. It changes rounding."""
    threads: int | None = None
    """It computed with this many, where that is more than one. It changes rounding."""
    through_fit: bool | None = None
    """It is true where the compiled engine had `model.fit` run the epochs."""
    steps_per_epoch: int
    target: float | None = None
    """This is the criterion's bound for this seed."""
    epochs_to_target: int | None = None
    history: dict[str, list[float]] = Field(default_factory=dict)
    """This holds each metric's value after each epoch."""
    restored: dict[str, float] | None = None
    """Where a callback or `use_ema` set the weights, their figures replace the last epoch's."""
    restored_epoch: int | None = None
    """The restored weights are from this epoch, counted from 1. Averaged weights have none."""
    task_loss: float | None = None
    """This is the suite's loss on the validation rows, without penalties, at any batch size.

    Either every trial of a run that trained to the end has it, or `val_loss` is that already.
    """
    test: dict[str, float] = Field(default_factory=dict)
    """These are the trained model's metrics on the test rows, as `test_loss` and so on."""
    error: str | None = None
    predictions: Predictions | None = None
    ran_on: str | None = None
    """This is `local` or a Dask worker's name, with its processor or GPU."""

    @property
    def steps_to_target(self) -> int | None:
        return self.epochs_to_target and self.epochs_to_target * self.steps_per_epoch

    @property
    def final(self) -> dict[str, float]:
        """Returns the last epoch's metrics, and the test metrics."""
        last = {name: values[-1] for name, values in self.history.items()}
        comparable = {} if self.task_loss is None else {TASK_LOSS: self.task_loss}
        return last | (self.restored or {}) | comparable | self.test

    def final_value(self, metric: str) -> float:
        """Returns NaN where the trial has no such figure."""
        if metric == TASK_LOSS and self.task_loss is not None:
            return self.task_loss
        if self.restored and metric in self.restored:
            return self.restored[metric]
        values = self.history.get(metric)
        return values[-1] if values else self.test.get(metric, math.nan)

    @property
    def is_broken(self) -> bool:
        return self.status in (Status.DIVERGED, Status.ERROR)


class Finding(Record):
    text: str
    """It is plain text, never Markdown."""
    serious: bool = False
    """A serious finding casts doubt on the scores."""


class TableSample(Record):
    """Holds the pair plot's training rows, in the columns that say most about the target."""

    columns: dict[str, list[float]]
    target: list[float]


class PairCounts(Record):
    """Stands for a `TableSample` where the rows are not to be shown."""

    columns: list[str]
    bins: list[Bins]
    """There is one for each pair of the columns, in the order of `itertools.combinations`."""
    by_class: bool


class TargetSummary(Record):
    kind: Kind
    classes: list[str]
    class_counts: dict[str, list[int]]
    target_scaled: bool
    sample: TableSample | None = None
    pairs: PairCounts | None = None


class DataSummary(TargetSummary):
    """Describes the data. What it has of a `TargetSummary` is about the first target."""

    form: str
    input_shapes: list[list[int]]
    rows: dict[str, int]
    """This counts the first seed's rows in `train`, `validation` and `test`."""
    fixed_validation: bool
    from_loader: bool | None = None
    """It is true where each trial's own call of the loader gave its validation rows."""
    scale: str
    credit: str
    findings: list[Finding]
    digest: str | None = None
    """This tells apart data that was given in Python, and so has no name."""
    targets: dict[str, TargetSummary] | None = None
    """This describes each target, where there are several."""
    repeating: list[dict[str, float]] | None = None
    """In a forecast, this holds for each target the scores of repeating its last value."""

    @property
    def kinds(self) -> dict[str, Kind] | Kind:
        return (
            {name: each.kind for name, each in self.targets.items()} if self.targets else self.kind
        )


class LayerSummary(Record):
    type: str
    output_shape: list[int | None] | None
    parameters: int

    @property
    def values(self) -> int:
        """Counts the values that it gives for one row, as far as its shape is known."""
        return math.prod(size or 1 for size in self.output_shape or [])


class ModelSummary(Record):
    parameters: int
    layers: list[LayerSummary]
    outputs: Meaning
    compiled_with: dict[str, str] | None = None
    """The builder compiled with this optimizer, loss and metrics. The suite may replace them."""
    loss: str | None = None
    """This describes the loss that the model trained with. Only equal losses can be compared."""
    directions: dict[str, Way] | None = None
    """This says which way is better for each figure whose metric told Keras so."""


class ProcessTiming(Record):
    """Holds one step's times as one new process measured them."""

    samples_ms: list[PositiveFloat] = Field(min_length=1)
    """Each is the mean of `steps_per_sample` consecutive steps."""
    steps_per_sample: int = 1
    warmup_ms: list[float] = Field(default_factory=list)
    """These samples were taken while steps still got quicker. They count in no figure."""
    warmed_up: bool = True
    """It is false if steps were still getting quicker when the warm-up's time ran out."""
    first_step_ms: float
    """It includes tracing and compiling."""
    peak_host_mib: float | None = None
    peak_device_mib: float | None = None


class Timing(Record):
    """Holds the step times of plain `model.fit`, for the cells with this `step_id`."""

    step_id: str
    batch_rows: int | None = None
    """This is the batch size, or all the training rows where those are fewer."""
    settings: dict[str, str] = Field(default_factory=dict)
    """These settings were in force: threads, XLA, oneDNN and so on."""
    processes: list[ProcessTiming] = Field(min_length=1)
    interleaving: str | None = None
    """Timings with the same value took turns, process by process."""

    @property
    def process_medians_ms(self) -> list[float]:
        """Returns the independent measurements: one process's samples share its luck."""
        return [statistics.median(process.samples_ms) for process in self.processes]

    @property
    def median_ms(self) -> float:
        return statistics.median(self.process_medians_ms)

    def scaled(self, factor: float) -> "Timing":
        processes = [
            each.model_copy(update={"samples_ms": [ms * factor for ms in each.samples_ms]})
            for each in self.processes
        ]
        return self.model_copy(update={"processes": processes})


class Tuning(Record):
    """Holds what `--tune` found for a step. Without a gain it has no lines and no timings."""

    step_id: str
    tried: int
    """This counts the combinations of settings, beside those in force."""
    lines: list[str] = Field(default_factory=list)
    """These are lines of Python to paste."""
    before: Timing | None = None
    after: Timing | None = None


class Conformance(Record):
    """Says how far the run's Keras is from a reference formula."""

    formula: str
    error: float
    """This is the largest error, as a share of the reference's value."""
    tolerance: float

    @property
    def conforms(self) -> bool:
        return self.error <= self.tolerance


class Provenance(Record):
    """Says which version of the suite's project was run. It names no person, path or remote."""

    commit: str
    commit_date: datetime
    changed: bool
    """It is true if a file that git tracks differed from the commit."""
    date: datetime
    """The run was made at this time."""


class Results(Record):
    format_version: int = FORMAT_VERSION
    name: str
    label: str | None = None
    source: str | None = None
    """This is the suite's folder, relative to these results. A built-in suite has none.

    It is None too where the results lie outside the project.
    """
    source_digest: str | None = None
    """This digest of that path tells two suites of one name apart, also without `source`."""
    suite_file: str | None = None
    """This is the suite's file within the project. A dictionary or built-in suite has none."""
    partial: bool | None = None
    """It is true if options left out some of the suite's cells or seeds."""
    provenance: Provenance | None = None
    suite: dict[str, Any]
    """These are the suite's plain tables. Only export, which runs them again, validates them."""
    live_suite: InstanceOf[Suite] | None = Field(default=None, exclude=True)
    """This is the suite with the functions and data that Python gave it. It is never saved."""
    outline: Outline
    suite_cells: list[SavedCell]
    """These are all the suite's cells in order, with those that a filter left out."""
    environment: dict[str, str]
    data: DataSummary
    models: dict[str, ModelSummary]
    notes: list[str] = Field(default_factory=list)
    """These say in plain text what the harness decided, such as why `auto` took `fit`."""
    timings: list[Timing] = Field(default_factory=list)
    timing_errors: dict[str, str] = Field(default_factory=dict)
    """This says by `step_id`, in plain text, why a step could not be timed."""
    tunings: list[Tuning] = Field(default_factory=list)
    conformance: list[Conformance] = Field(default_factory=list)
    """Only the default run measures it."""
    images: list[str] = Field(default_factory=list)
    """These are the images of the best cell's sampled predictions, as PNG files in base64."""
    confirmation: list[TrialResult] = Field(default_factory=list)
    """These are the best cell's trials on seeds that played no part in choosing it."""
    trials: list[TrialResult]
    """There are none in what `harness time` saves."""

    def replace(self, **changes: Any) -> "Results":
        """Returns a changed copy. `model_copy` would keep what was cached from the old trials."""
        return Results(**{name: getattr(self, name) for name in Results.model_fields} | changes)

    @cached_property
    def by_cell(self) -> dict[str, list[TrialResult]]:
        grouped: dict[str, list[TrialResult]] = {}
        for trial in self.trials:
            grouped.setdefault(trial.cell, []).append(trial)
        return grouped

    @cached_property
    def cells(self) -> list[Cell]:
        """Returns the cells that were trained, in the matrix's order."""
        return [cell for cell in self.suite_cells if cell.id in self.by_cell]

    @cached_property
    def recipe(self) -> Cell | None:
        """Returns the cell that the suite marks as its recipe, if it was trained."""
        where = self.outline.recipe
        return None if where is None else next(iter(select(self.cells, where)), None)

    def timing_of(self, cell: Cell) -> Timing | None:
        return next((timing for timing in self.timings if timing.step_id == cell.step_id), None)

    def to_json(self) -> str:
        """Writes one line for each cell, trial or timing, so that diffs stay small."""
        whole = json.loads(self.model_dump_json(exclude_none=True, fallback=code_name))
        compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
        lines = []
        for key, value in whole.items():
            if value and isinstance(value, list):
                lines.append(f'"{key}":[\n' + ",\n".join(map(compact, value)) + "\n]")
            else:
                lines.append(f'"{key}":{compact(value)}')
        return "{\n" + ",\n".join(lines) + "\n}\n"


def suite_fields(suite: Suite, kind: dict[str, Kind] | Kind) -> dict[str, Any]:
    """Returns the fields of `Results` that come from the suite."""
    return {
        "suite": tables_of(suite),
        "live_suite": suite,
        "outline": Outline.of(suite, kind),
        "suite_cells": cells_of(suite),
    }


def result_folders(folder: Path) -> list[Path]:
    """Lists the suites' folders that lie in this one."""
    return sorted(path.parent for path in folder.glob(f"*/{RESULTS_FILE}"))


def read_results(folder: Path) -> Results:
    path = folder / RESULTS_FILE
    if not path.is_file():
        raise InputError(
            f"{folder}: has no {RESULTS_FILE}. Name a suite's folder, as reports/wine."
        )
    with located(str(path)):
        return parse_results(path.read_bytes())


def parse_results(text: str | bytes) -> Results:
    """Reads the JSON of results in this format or an earlier one."""

    def read(saved: dict[str, Any]) -> Results:
        old = saved["format_version"] == 1
        return Results.model_validate(format_1.migrated(saved) if old else saved)

    remedy = "Delete or move that file, and run the suite again."
    return parse_versioned(text, read, FORMAT_VERSION, remedy)


def parse_versioned(text: str | bytes, read: Callable[[Any], T], version: int, remedy: str) -> T:
    try:
        saved = json.loads(text)
        if saved["format_version"] <= version:
            return read(saved)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"is damaged, or is not the harness's. {remedy}") from error
    raise InputError("was written by a newer harness. Upgrade to read it.")
