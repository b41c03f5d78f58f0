"""Training trials on a pool of workers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from harness.plan import Draw, Job
from harness.results import TrialResult
from harness.running import worker
from harness.running.pool import Crash, Pool
from harness.running.preparation import Prepared
from harness.running.progress import Bar
from harness.running.scheduling import Queue, make_jobs, make_lockstep_jobs, trial_cost
from harness.suite.cells import Cell, Trial


def cost_of(prepared: Prepared, cell: Cell) -> float:
    """A guess at one trial's seconds, the same on every machine."""
    multiplications = prepared.inspections[cell.model.label].multiplications
    return trial_cost(cell, prepared.draws[0], prepared.engine_of(cell), multiplications)


def train(
    prepared: Prepared, cells: Sequence[Cell], draws: Mapping[int, Draw], pool: Pool, bar: Bar
) -> list[TrialResult]:
    """Each cell with each seed of `draws`, in that order."""
    jobs = list(_jobs(prepared, cells, draws))
    bar.begin(len(cells) * len(draws), sum(job.cost for job in jobs))
    queue = Queue(jobs)
    finished: dict[tuple[str, int], TrialResult] = {}
    for job, future in pool.drain(queue.take, partial(worker.train, prepared.plan)):
        try:
            results = future.result()
        except Crash:
            if len(job.trials) > 1:
                queue.retry_singly(job)
                continue
            results = [job.failure(job.trials[0], "its process crashed, or ran out of memory")]
        finished |= {(result.cell, result.seed): result for result in results}
        bar.advance(len(results), job.cost)
    return [finished[cell.id, seed] for cell in cells for seed in draws]


def _jobs(prepared: Prepared, cells: Sequence[Cell], draws: Mapping[int, Draw]) -> Iterable[Job]:
    costs = {cell.id: cost_of(prepared, cell) for cell in cells}
    by_program: dict[object, list[Trial]] = {}
    for cell in cells:
        by_program.setdefault(cell.program, []).extend(Trial(cell, seed) for seed in draws)
    for trials in by_program.values():
        cell = trials[0].cell
        engine, lanes = prepared.engine_of(cell), prepared.inspections[cell.model.label].lanes
        if engine == "compiled" and lanes > 1:
            yield from make_lockstep_jobs(trials, draws, costs, lanes)
        else:
            yield from make_jobs(trials, draws, engine, costs)
