"""Cutting trials into jobs, and choosing each worker's next one."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from harness.results.records import Engine
from harness.suite.cells import Cell, Trial
from harness.training.plan import Draw, Job, lockstep_key, pass_of

# Rough costs in seconds on one core. They order the work and never touch a result.
_STEP = {"compiled": 6e-5, "fit": 7e-4}
_EPOCH = {"compiled": 5e-4, "fit": 3e-2}
_TRIAL = {"compiled": 1e-3, "fit": 0.7}
_MULTIPLICATION = 1.5e-10
_JOB = 0.4

_MULTIPLICATIONS_A_THREAD = 100_000_000
"""With the backward pass these take about 5 ms, beside which waking a thread costs little."""
THREADS_A_CORE = 2
"""At most so many run at once. The second keeps a core busy while the first waits for others."""


def trial_cost(cell: Cell, draw: Draw, engine: Engine, multiplications: int) -> float:
    arithmetic = draw.training_rows * multiplications * _MULTIPLICATION
    epoch = _EPOCH[engine] + draw.steps_per_epoch(cell.batch_size) * _STEP[engine] + arithmetic
    return _TRIAL[engine] + cell.epochs * epoch


def threads_for(multiplications: int, cores: int) -> int:
    """Returns the threads of a trial whose step has so many multiplications in its forward pass.

    They change its rounding, so they follow from nothing else.
    """
    useful = max(1, multiplications // _MULTIPLICATIONS_A_THREAD)
    return min(cores, 1 << (useful.bit_length() - 1))


def make_jobs(
    trials: Sequence[Trial], draws: Mapping[int, Draw], engine: Engine, costs: Mapping[str, float]
) -> list[Job]:
    """Cuts one program's trials into jobs short enough to spread, with the longest first."""
    jobs = []
    batch: list[Trial] = []
    cost = 0.0
    # A long trial is a job of its own. Short ones go by seed, whose weights are drawn once.
    ordered = sorted(trials, key=lambda t: (-(costs[t.cell.id] // _JOB), t.seed))
    for trial in ordered:
        batch.append(trial)
        cost += costs[trial.cell.id]
        if cost >= _JOB or trial is ordered[-1]:
            jobs.append(Job(batch, draws, engine, cost))
            batch, cost = [], 0.0
    return jobs


def make_lockstep_jobs(
    trials: Sequence[Trial], draws: Mapping[int, Draw], costs: Mapping[str, float], lanes: int
) -> Iterator[Job]:
    """Cuts one program's trials into jobs that each fill the lanes once."""
    groups: dict[object, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(lockstep_key(trial.cell, draws[trial.seed].split), []).append(trial)
    for group in groups.values():
        for start in range(0, len(group), lanes):
            batch = group[start : start + lanes]
            cost = sum(costs[trial.cell.id] for trial in batch)
            yield Job(batch, draws, "compiled", cost, lanes)


class Queue:
    """A worker keeps to the program that it has traced, then takes the one with most work left.

    It prefers a program of the same scope, for which it needs no new process.
    """

    def __init__(
        self, jobs: Iterable[Job], scope: Callable[[Job], object] = lambda _: None
    ) -> None:
        self._jobs: dict[object, deque[Job]] = {}
        self._left: dict[object, float] = {}
        self._current: dict[Hashable, object] = {}
        self._scope = scope
        self._scopes: dict[object, object] = {}
        for job in jobs:
            self.put(job)

    def put(self, job: Job) -> None:
        program: object = job.trials[0].cell.program, job.program, job.threads
        if job.shares_batches:
            # Running a pipeline costs more than a trace, which the worker keeps in any case.
            program = pass_of(job.trials[0]), self._scope(job)
        self._scopes[program] = self._scope(job)
        self._jobs.setdefault(program, deque()).append(job)
        self._left[program] = self._left.get(program, 0) + job.cost

    def take(self, worker: Hashable, free_threads: float = math.inf) -> Job | None:
        """Returns None if no job is left, or if the worker's next one needs more threads."""
        if not self._jobs:
            return None
        program = self._current.get(worker)
        if program not in self._jobs:
            taken, own = set(self._current.values()), self._scopes.get(program)
            program = max(
                self._jobs, key=lambda p: (p not in taken, self._scopes[p] == own, self._left[p])
            )
            self._current[worker] = program
        if self._jobs[program][0].threads > free_threads:
            return None
        job = self._jobs[program].popleft()
        self._left[program] -= job.cost
        if not self._jobs[program]:
            del self._jobs[program]
        return job
