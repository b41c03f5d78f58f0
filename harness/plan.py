"""What the parent of a run and its workers tell each other."""

from dataclasses import dataclass
from pathlib import Path

from harness.data.dataset import Array, Dataset, Split
from harness.results import Engine, ModelSummary, Status, TrialResult
from harness.suite.cells import Cell, Trial
from harness.suite.schema import Suite


@dataclass(frozen=True)
class Stream:
    """Training rows that a loader's `tf.data` set gives anew each epoch.

    The plan's data set then holds a sample of them, beside the validation and test rows.
    """

    rows: int
    reason: str
    sample_labels: Array
    """The sample's labels as the stream gives them."""


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a suite's trials share. Each worker gets it once."""

    suite: Suite
    folder: Path
    dataset: Dataset
    stream: Stream | None = None
    imported_first: tuple[str, ...] = ()
    """References to code whose import may bear on every model."""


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


@dataclass(frozen=True)
class Job:
    """Trials that one traced program can serve."""

    trials: list[Trial]
    draws: dict[int, Draw]
    engine: Engine
    cost: float
    """A guess at its seconds, from its definition alone. It orders the work and moves the bar."""
    lanes: int = 1
    """How many train at once. If several, all the job's trials have one `lockstep_key`."""

    def only(self, trials: list[Trial]) -> "Job":
        draws = {trial.seed: self.draws[trial.seed] for trial in trials}
        cost = self.cost * len(trials) / len(self.trials)
        return Job(trials, draws, self.engine, cost, self.lanes)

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
class Inspection:
    """What the preflight learnt of a model."""

    summary: ModelSummary
    metrics: list[str]
    """The names that a trial reports, without `val_` or `test_`."""
    multiplications: int
    """Roughly, in one example's forward pass."""
    eager: bool
    plain: bool
    """Whether it is known to run none of the user's code in a step."""
    lanes: int
    """How many of its trials the compiled engine trains at once."""
    notes: list[str]
    weights: str
    """For the user's own code, a digest of what it built for the first seed."""


@dataclass(frozen=True)
class Probe:
    """A short trial, as one engine trained it."""

    history: dict[str, list[float]]
    tolerance: float = 0
    error: str | None = None
