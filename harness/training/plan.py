"""What the parent of a run and its workers tell each other."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from harness.data.custom import CustomData
from harness.data.dataset import Dataset, Split
from harness.results.records import Engine, ModelSummary, Status, TrialResult
from harness.suite.cells import Cell, Trial
from harness.suite.schema import Suite
from harness.usercode.reads import Reads
from harness.usercode.state import Caller


@dataclass(frozen=True)
class Stream:
    """Training rows that a loader's `tf.data` set gives anew each epoch.

    The plan's data set then holds a sample of them, beside the validation and test rows.
    """

    rows: int
    reason: str
    sample_labels: Any
    """The sample's labels as the stream gives them."""
    digest: str
    """Of one pass over all the rows."""
    follows_seed: bool = False
    """Whether each trial may call the loader with its own seed, which moves no held-out row."""


@dataclass(frozen=True)
class ModelSurvey:
    """What one build of a model shows of the way in which its project trains it."""

    validates: bool
    """It is false for a model, such as a GAN, that has no way to score held-out rows."""
    stateful: bool
    fixed_batch_size: int | None
    default_batch_size: int | None
    """This is the default of its builder's `batch_size`."""


Surveys = Mapping[str, ModelSurvey]


@dataclass(frozen=True)
class Loaded:
    """What a worker found in the user's data: a custom task's, or else a known kind's `parts`."""

    reads: Reads
    sets_state: bool = False
    custom: CustomData | None = None
    models: Surveys = field(default_factory=dict)
    parts: dict[str, Any] = field(default_factory=dict)
    stream: Stream | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a suite's trials share. Each worker gets it once."""

    suite: Suite
    folder: Path
    dataset: Dataset
    stream: Stream | None = None
    loader_sets_state: bool = False
    """Whether the loader changes a global, so that each worker must call it before it builds."""
    caller: Caller = field(default_factory=Caller)
    own_batch_sizes: Mapping[str, int] = field(default_factory=dict)
    """By model's name, the batch size that a custom task's project has."""


@dataclass(frozen=True)
class Draw:
    """What one seed draws: its split, and with that the criterion's bound."""

    split: Split
    target: float | None
    streamed_rows: int | None = None

    @property
    def training_rows(self) -> int:
        return self.streamed_rows or len(self.split.train)

    def steps_per_epoch(self, batch_size: int) -> int:
        return -(-self.training_rows // batch_size)


def lockstep_key(cell: Cell, split: Split) -> tuple[int, ...]:
    """Trials can train side by side if their steps have the same shapes."""
    return cell.batch_size, cell.epochs, len(split.train), len(split.validation)


def pass_of(trial: Trial) -> tuple[str, int, int, int]:
    """Trials with the same value get the same batches from a pipeline."""
    return trial.cell.model.label, trial.seed, trial.cell.batch_size, trial.cell.epochs


@dataclass(frozen=True)
class Job:
    """Trials that one traced program can serve."""

    trials: list[Trial]
    draws: Mapping[int, Draw]
    engine: Engine
    cost: float
    """A guess at its seconds, from its definition alone. It orders the work and moves the bar."""
    lanes: int = 1
    """How many train at once. If several, all the job's trials have one `lockstep_key`."""
    program: str = ""
    """The same for jobs whose trials may share a traced program."""
    may_take_fit: bool = False
    """Whether `fit` takes over if the traced loop fails."""
    through_fit: bool = False
    """Whether the compiled engine has `model.fit` run the epochs, on steps that trials share."""
    threads: int = 1
    shares_batches: bool = False
    """Whether other trials get the same batches from their pipelines as this job's do."""

    def only(self, trials: list[Trial]) -> "Job":
        return replace(self, trials=trials, cost=self.cost * len(trials) / len(self.trials))

    def packed(self) -> "Job":
        """Returns the job with its own seeds' draws and no others, to be sent to a worker."""
        return replace(self, draws={trial.seed: self.draws[trial.seed] for trial in self.trials})

    def failure(self, trial: Trial, cause: str) -> TrialResult:
        return TrialResult(
            cell=trial.cell.id,
            seed=trial.seed,
            status=Status.ERROR,
            engine=self.engine,
            steps_per_epoch=self.draws[trial.seed].steps_per_epoch(trial.cell.batch_size),
            error=cause,
        )


@dataclass(frozen=True)
class Step:
    """A cell's step, to be timed."""

    cell: Cell
    changes: tuple[tuple[str, object], ...] = ()
    """Keys of the model's table that take other values than the suite's."""

    @property
    def id(self) -> str:
        return self.cell.step_id + "".join(f" {key}={value}" for key, value in self.changes)


@dataclass(frozen=True)
class Trace:
    """What tracing a trial's steps showed."""

    fingerprint: str
    """The same for programs that compute the same from the same variables."""
    start: str
    """A digest of the variables' first values."""
    obstacle: str | None = None
    """Why a program that serves other trials too would give wrong numbers."""
    runs_python: bool = False
    """Whether training also depends on something that no trace shows."""
    needs_fit: str | None = None
    """Why `model.fit` must run the epochs, though it may do so on steps that trials share."""


def setting_of(cell: Cell, axes: Collection[str]) -> str | None:
    """Names what the user's code may turn into another program, or None if that is nothing.

    `axes` are those that the cell's builder applies itself.
    """
    if cell.optimizer.is_custom or {"optimizer", "learning_rate"} & set(axes):
        parts = [cell.optimizer.label, cell.axes["learning_rate"]]
    elif {"optimizer", "learning_rate"} & set(cell.own):
        parts = [cell.optimizer.label, "learning_rate" in cell.own]
    else:
        parts = []
    parts += [cell.batch_size] * ("batch_size" in axes)
    return repr(parts) if parts else None


class Share(NamedTuple):
    """Places a worker among those that inspect one model together."""

    number: int
    workers: int


class FurtherTrace(NamedTuple):
    setting: str | None
    """It is None for the trace of the seed 1."""
    trace: Trace


@dataclass(frozen=True)
class ModelFacts:
    """What the preflight learnt of a model."""

    summary: ModelSummary
    metrics: list[str]
    """The names under which a trial reports each epoch, such as `loss` and `val_loss`."""
    multiplications: int
    """Roughly, in one example's forward pass."""
    lanes: int
    """How many of its trials the compiled engine trains at once."""
    notes: list[str]
    warnings: list[str]
    """What casts doubt on its scores."""
    seeds: list[Trace]
    """Of the seeds 0 and 1."""
    is_all_keras: bool
    """Whether its steps hold none of the user's code."""
    repeatable: bool
    """Whether one seed built the same model twice."""
    shares_steps: bool
    """Whether the backend lets `model.fit` run on steps that trials share."""
    weighs_by_traced_size: bool
    """Whether a figure depends on the batch size that a step was traced for."""
    axes: list[str]
    """The axes of the matrix that its builder applies itself."""
    settings: dict[str, Trace]
    """By `setting_of`, for the cells whose settings pass through the user's code."""
    own_rates: dict[str, float]
    """By optimizer's label, the rate with which a cell starts that leaves it to the project."""
    batch_sizes: dict[int, str]
    """The fingerprint for each, where the backend traces each size anew."""

    @property
    def plain(self) -> bool:
        """Tells whether the model's configuration alone determines its program."""
        return self.is_all_keras and self.seeds[0].fingerprint == self.seeds[1].fingerprint

    def with_trace(self, further: FurtherTrace) -> "ModelFacts":
        if further.setting is None:
            return replace(self, seeds=[self.seeds[0], further.trace])
        return replace(self, settings=self.settings | {further.setting: further.trace})
