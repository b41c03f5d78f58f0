import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tables

from harness.running.scheduling import Queue, make_jobs, threads_for
from harness.suite.cells import Trial
from harness.suite.loading import suite_from_tables

CELLS = suite_from_tables(
    "suite", tables(matrix={"optimizer": ["sgd", "adam"], "batch_size": [8, 16]}), None
).cells


def queue_of(costs, seeds):
    draws = dict.fromkeys(range(seeds))
    by_id = {cell.id: cost for cell, cost in zip(CELLS, costs, strict=True)}
    programs = [
        [Trial(c, seed) for c in cells for seed in draws] for cells in (CELLS[:2], CELLS[2:])
    ]
    return Queue(job for trials in programs for job in make_jobs(trials, draws, "compiled", by_id))


@given(st.lists(st.floats(1e-3, 5), min_size=4, max_size=4), st.integers(1, 9), st.randoms())
def test_every_trial_is_handed_out_once(costs, seeds, random):
    queue, handed = queue_of(costs, seeds), []
    while job := queue.take(random.randrange(3)):
        handed += [(trial.cell.id, trial.seed) for trial in job.trials]
    assert sorted(handed) == sorted((cell.id, seed) for cell in CELLS for seed in range(seeds))


def test_the_longest_work_starts_first_and_a_worker_keeps_its_program():
    queue = queue_of([1, 2, 1, 9], seeds=1)
    taken = [queue.take(worker).trials[0].cell for worker in (0, 1, 0, 0)]
    assert taken == [CELLS[3], CELLS[1], CELLS[2], CELLS[0]]


@pytest.mark.parametrize(
    ("multiplications", "threads"), [(3e7, [1, 1, 1]), (3.7e8, [2, 2, 2]), (2.6e9, [2, 16, 16])]
)
def test_threads_follow_a_steps_work_as_far_as_there_are_cores(multiplications, threads):
    assert [threads_for(int(multiplications), cores) for cores in (2, 16, 64)] == threads
