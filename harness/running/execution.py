"""Training on workers the trials that the store does not hold, with a progress bar."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from harness.errors import cause
from harness.options import Options
from harness.results.criteria import judge
from harness.results.records import Engine, Status, TrialResult
from harness.running.preflight import task_for
from harness.running.preparation import Draws, Prepared
from harness.running.scheduling import (
    THREADS_A_CORE,
    Queue,
    make_jobs,
    make_lockstep_jobs,
    trial_cost,
)
from harness.running.store import Store
from harness.suite.cells import Cell, Trial
from harness.suite.code import Scope
from harness.training import calls
from harness.training.plan import Job, pass_of
from harness.usercode.reads import Reads
from harness.workers.dispatch import LEAST_TIME_LIMIT, Task, Workers
from harness.workers.process import Crash, Killed, TimedOut

Advance = Callable[[float], None]
"""Counts one item as done, and takes its cost."""


@contextmanager
def progress_bar(title: str, unit: str, count: int, cost: float, quiet: bool) -> Iterator[Advance]:
    """Counts items, but moves by their cost, so that the time left holds for unequal ones."""
    console, done = Console(stderr=True), itertools.count(1)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.fields[done]}}/{count} {unit}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=quiet or not (console.is_terminal or console.is_jupyter),
    ) as progress:
        task = progress.add_task(title, total=cost, done=0)
        yield lambda its_cost: progress.update(task, advance=its_cost, done=next(done))


_LIMIT_OVER_GUESS = 200


def cost_of(prepared: Prepared, cell: Cell) -> float:
    """Guesses one trial's seconds, in the same way on every machine."""
    multiplications = prepared.model_facts[cell.model.label].multiplications
    identity = prepared.identities.of(cell, 0)
    engine = "fit" if identity.through_fit else identity.engine
    return trial_cost(cell, prepared.draws[0], engine, multiplications)


class Training:
    """Trains each cell with each seed of `draws`."""

    def __init__(
        self,
        prepared: Prepared,
        cells: Sequence[Cell],
        draws: Draws,
        workers: Workers,
        store: Store,
        options: Options,
    ) -> None:
        self._prepared = prepared
        self._cells = cells
        self._draws = draws
        self._workers = workers
        self._store = store
        self._options = options
        self.machines: set[str] = set()
        """The fingerprints of those on which the trials ran."""
        self._identity = prepared.identities.of
        prepared.identities.trace(workers, cells, draws)
        if options.fresh:
            # Or a run that went on from this one, once interrupted, would reuse them.
            store.forget({self._identity(cell, seed).key for cell in cells for seed in draws})
        self._finished = {(trial.cell, trial.seed): trial for trial in self._stored()}
        self.reused = len(self._finished)
        self.missing = len(cells) * len(draws) - self.reused

    def _stored(self) -> Iterator[TrialResult]:
        prepared, workers = self._prepared, self._workers
        machines = {workers.machine(slot).fingerprint for slot in workers.slots()}
        for cell in self._cells:
            keys = {seed: self._identity(cell, seed).key for seed in self._draws}
            stored = {key: self._store.trials(key, machines) for key in set(keys.values())}
            for seed in (seed for seed, key in keys.items() if seed in stored[key]):
                (machine, trial), target = stored[keys[seed]][seed], self._draws.target(seed)
                self.machines.add(machine)
                status, epochs = judge(prepared.loaded.suite.criterion, target, trial.history)
                judged = {"status": status, "epochs_to_target": epochs, "target": target}
                yield trial.model_copy(update=judged)

    def run(self, unit: str) -> list[TrialResult]:
        """Returns all the trials, in the order of cells and seeds. The bar calls them `unit`."""
        jobs = list(self._jobs())
        cells = {job.trials[0].cell.step_id: job.trials[0].cell for job in jobs}.values()
        self._workers.allow_for(max(map(self._prepared.trial_bytes, cells), default=0))
        name, cost = self._prepared.loaded.name, sum(job.cost for job in jobs)
        with progress_bar(name, unit, self.missing, cost, self._options.quiet) as self._advance:
            crashed = self._train(jobs)
            # Its process may have suffered from earlier trials, or from the other workers' memory.
            alone = any(isinstance(crash, Killed) for _, crash in crashed)
            for job, crash in self._train([job for job, _ in crashed], 1 if alone else None):
                self._fail(job, f"its process {crash}")
        return [self._finished[cell.id, seed] for cell in self._cells for seed in self._draws]

    def _train(self, jobs: list[Job], most: int | None = None) -> list[tuple[Job, Crash]]:
        """Returns, as a job each, the trials that were running when a process died."""
        queue, crashed = (
            Queue(jobs, lambda job: (self._scope(job), job.threads)),
            list[tuple[Job, Crash]](),
        )
        plan = self._prepared.plan

        busy: dict[int, int] = {}
        most_threads = THREADS_A_CORE * max(self._workers.cores(), len(self._workers.slots()))

        def take(slot: Hashable) -> Task[Job] | None:
            free = most_threads - sum(busy.values()) if busy else math.inf
            if (job := queue.take(slot, free)) is None:
                return None
            busy[id(job)] = job.threads
            call = partial(calls.train, plan, job.packed())
            return task_for(job, call, plan, self._scope(job), self._limit(job), job.threads)

        for reply in self._workers.drain(take, most):
            job, error = reply.item, reply.error
            if reply.last:
                del busy[id(job)]
            if isinstance(reply.value, Reads):
                self._prepared.dependencies.add(self._scope(job), reply.value)
            elif not reply.last:
                self._keep(job, reply.value, reply.slot)
                self._advance(job.cost / len(job.trials))
            elif left := [t for t in job.trials if (t.cell.id, t.seed) not in self._finished]:
                if error is None:
                    queue.put(job.only(left))
                    continue
                running = [job.only([trial]) for trial in left[: job.lanes]]
                if rest := left[job.lanes :]:
                    queue.put(job.only(rest))
                for each in running:
                    if not isinstance(error, Crash):
                        self._fail(each, cause(error))
                    elif isinstance(error, TimedOut) and len(running) == 1:
                        self._fail(each, f"its process {error}")
                    else:
                        crashed.append((each, error))
        return crashed

    def _scope(self, job: Job) -> Scope | None:
        return self._prepared.identities.group(job.trials[0].cell).scope

    def _limit(self, job: Job) -> float:
        return self._options.time_limit or max(LEAST_TIME_LIMIT, _LIMIT_OVER_GUESS * job.cost)

    def _keep(self, job: Job, trial: TrialResult, slot: Hashable) -> None:
        self._prepared.user_files.require_unchanged()
        machine = self._workers.machine(slot)
        self.machines.add(machine.fingerprint)
        threads = job.threads if job.threads > 1 else None
        trial = trial.model_copy(update={"ran_on": machine.place, "threads": threads})
        if trial.status is not Status.ERROR:
            cell = next(each.cell for each in job.trials if each.cell.id == trial.cell)
            self._store.add(self._identity(cell, trial.seed).key, machine.fingerprint, trial)
        self._finished[trial.cell, trial.seed] = trial

    def _fail(self, job: Job, reason: str) -> None:
        [trial] = job.trials
        self._finished[trial.cell.id, trial.seed] = job.failure(trial, reason)
        self._advance(job.cost)

    def _jobs(self) -> Iterable[Job]:
        prepared, draws = self._prepared, self._draws
        costs = {cell.id: cost_of(prepared, cell) for cell in self._cells}
        by_program: dict[tuple[str, Engine, bool, int], list[Trial]] = {}
        for cell in self._cells:
            for seed in draws:
                if (cell.id, seed) not in self._finished:
                    its = self._identity(cell, seed)
                    way = its.program, its.engine, its.through_fit, its.threads
                    trials = by_program.setdefault(way, [])
                    trials.append(Trial(cell, seed))
        passes = Counter(pass_of(trial) for trials in by_program.values() for trial in trials)
        for (program, engine, through_fit, threads), trials in by_program.items():
            facts = prepared.identities.facts(trials[0].cell)
            jobs: Iterable[Job] = (
                make_lockstep_jobs(trials, draws, costs, facts.lanes)
                if engine == "compiled" and facts.lanes > 1
                else make_jobs(trials, draws, engine, costs)
            )
            shares = through_fit and prepared.identities.shares_batches(trials[0].cell)
            for job in jobs:
                yield replace(
                    job,
                    program=program,
                    may_take_fit=self._options.engine == "auto",
                    through_fit=through_fit,
                    threads=threads,
                    shares_batches=shares and passes[pass_of(job.trials[0])] > 1,
                )
