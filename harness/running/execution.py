"""Training on workers the trials that the store does not hold."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from harness.analysis.criteria import judge
from harness.errors import cause
from harness.plan import Draw, Job
from harness.results import Status, TrialResult
from harness.running import worker
from harness.running.preparation import Prepared
from harness.running.process import Crash, Killed, TimedOut
from harness.running.progress import Bar
from harness.running.scheduling import Queue, make_jobs, make_lockstep_jobs, trial_cost
from harness.running.store import Store
from harness.running.workers import LEAST_TIME_LIMIT, Task, Workers
from harness.suite.cells import Cell, Trial

_LIMIT_OVER_GUESS = 200


def cost_of(prepared: Prepared, cell: Cell) -> float:
    """A guess at one trial's seconds, the same on every machine."""
    multiplications = prepared.inspections[cell.model.label].multiplications
    return trial_cost(cell, prepared.draws[0], prepared.engine_of(cell), multiplications)


class Training:
    """Of each cell with each seed of `draws`."""

    def __init__(
        self,
        prepared: Prepared,
        cells: Sequence[Cell],
        draws: Mapping[int, Draw],
        workers: Workers,
        store: Store,
        time_limit: float | None = None,
    ) -> None:
        self._prepared = prepared
        self._cells = cells
        self._draws = draws
        self._workers = workers
        self._store = store
        self._time_limit = time_limit
        self.machines: set[str] = set()
        """The fingerprints of those on which the trials ran."""
        self._finished = {(trial.cell, trial.seed): trial for trial in self._stored()}
        self.reused = len(self._finished)
        self.missing = len(cells) * len(draws) - self.reused

    def _stored(self) -> Iterator[TrialResult]:
        prepared, workers = self._prepared, self._workers
        machines = {workers.machine(slot).fingerprint for slot in workers.slots()}
        for cell in self._cells:
            stored = self._store.trials(prepared.definitions[cell.id].key, machines)
            for seed in stored.keys() & self._draws.keys():
                (machine, trial), target = stored[seed], self._draws[seed].target
                self.machines.add(machine)
                status, epochs = judge(prepared.loaded.suite.criterion, target, trial.history)
                judged = {"status": status, "epochs_to_target": epochs, "target": target}
                yield trial.model_copy(update=judged)

    def run(self, bar: Bar) -> list[TrialResult]:
        """All the trials, in the order of cells and seeds."""
        jobs = list(self._jobs())
        cells = {job.trials[0].cell.step_id: job.trials[0].cell for job in jobs}.values()
        self._workers.allow_for(max(map(self._prepared.trial_bytes, cells), default=0))
        bar.begin(self.missing, sum(job.cost for job in jobs))
        crashed = self._train(jobs, bar)
        # Its process may have suffered from earlier trials, or from the other workers' memory.
        alone = any(isinstance(crash, Killed) for _, crash in crashed)
        again = self._train([job for job, _ in crashed], bar, 1 if alone else None)
        for job, crash in again:
            self._fail(job, f"its process {crash}", bar)
        return [self._finished[cell.id, seed] for cell in self._cells for seed in self._draws]

    def _train(self, jobs: list[Job], bar: Bar, most: int | None = None) -> list[tuple[Job, Crash]]:
        """Returns, as a job each, the trials that were running when a process died."""
        queue, crashed = Queue(jobs), list[tuple[Job, Crash]]()

        def take(slot: Hashable) -> Task[Job] | None:
            if (job := queue.take(slot)) is None:
                return None
            return Task(job, partial(worker.train, self._prepared.plan, job), self._limit(job))

        for reply in self._workers.drain(take, most):
            job, error = reply.item, reply.error
            if not reply.last:
                self._keep(reply.value, reply.slot)
                bar.advance(1, job.cost / len(job.trials))
            elif error:
                left = [t for t in job.trials if (t.cell.id, t.seed) not in self._finished]
                running = [job.only([trial]) for trial in left[: job.lanes]]
                if rest := left[job.lanes :]:
                    queue.put(job.only(rest))
                for each in running:
                    if not isinstance(error, Crash):
                        self._fail(each, cause(error), bar)
                    elif isinstance(error, TimedOut) and len(running) == 1:
                        self._fail(each, f"its process {error}", bar)
                    else:
                        crashed.append((each, error))
        return crashed

    def _limit(self, job: Job) -> float:
        return self._time_limit or max(LEAST_TIME_LIMIT, _LIMIT_OVER_GUESS * job.cost)

    def _keep(self, trial: TrialResult, slot: Hashable) -> None:
        self._prepared.luggage.require_unchanged()
        machine = self._workers.machine(slot)
        self.machines.add(machine.fingerprint)
        trial = trial.model_copy(update={"ran_on": machine.place})
        if trial.status is not Status.ERROR:
            self._store.add(self._prepared.definitions[trial.cell].key, machine.fingerprint, trial)
        self._finished[trial.cell, trial.seed] = trial

    def _fail(self, job: Job, reason: str, bar: Bar) -> None:
        [trial] = job.trials
        self._finished[trial.cell.id, trial.seed] = job.failure(trial, reason)
        bar.advance(1, job.cost)

    def _jobs(self) -> Iterable[Job]:
        prepared, draws = self._prepared, self._draws
        costs = {cell.id: cost_of(prepared, cell) for cell in self._cells}
        by_program: dict[object, list[Trial]] = {}
        for cell in self._cells:
            for seed in draws:
                if (cell.id, seed) not in self._finished:
                    by_program.setdefault(cell.program, []).append(Trial(cell, seed))
        for trials in by_program.values():
            cell = trials[0].cell
            engine, lanes = prepared.engine_of(cell), prepared.inspections[cell.model.label].lanes
            if engine == "compiled" and lanes > 1:
                yield from make_lockstep_jobs(trials, draws, costs, lanes)
            else:
                yield from make_jobs(trials, draws, engine, costs)
