"""How often the gate raises a false alarm, and how often it catches a planted regression.

    python benchmarks/gate.py FOLDER train
    python benchmarks/gate.py FOLDER quiet --rounds 7
    python benchmarks/gate.py FOLDER neighbour --rounds 7
    python benchmarks/gate.py FOLDER score

The suite has 12 cells of 30 seeds, and 6 kinds of step. Trials are deterministic, so `train` makes
them once. A round times the same code for three sides in turns, as `harness compare --base` does
for two. It gives three tries, in which each side is the base once and the head once. In a quiet
round each process also times a slowed copy of one step, which stands in for that step in a second
head. Each round is saved in FOLDER as it ends, so a command that was stopped carries on from there.
Run `quiet` twice: the second time adds the processes that the slowdown's final scale calls for.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from harness.gate.differences import interleaved_times
from harness.gate.measuring import STAGES
from harness.gate.verdict import Outcome, compare
from harness.options import Options
from harness.reporting.writing import replace_file, save_results
from harness.results.records import Results, Timing, read_results
from harness.running.launch import launch
from harness.running.preparation import Prepared, prepare
from harness.running.store import open_store
from harness.suite.loading import LoadedSuite, suite_from_tables
from harness.timing.interleaving import Interleaving, take_turns
from harness.timing.step_timer import StepTimer, rotated
from harness.training.start_up import KerasLibrary
from harness.workers.local import Pool, TimingProcesses

SPIN = 0.19
"""Of a step's time. A pause also slows the next step, so `score` scales the whole to `SLOWDOWN`."""
SLOWDOWN = 1.25
AFFECTED = "net/adam/lr=0.01/bs=8"
STEP, SLOWED_STEP = "net/adam/bs=16", "slowed/adam/bs=16"
PLANTED_RATE = 0.0035
TRIES = [(0, 1), (1, 2), (2, 0)]
"""Which of a round's sides are the base and the head."""
VERDICTS = {0: "pass", 1: "regression", 3: "inconclusive"}


def build(input_shape: tuple[int, ...], outputs: int) -> Any:
    from keras import Input, Sequential, layers

    return Sequential([Input(input_shape), layers.Dense(8, "relu"), layers.Dense(outputs)])


def build_slowed(input_shape: tuple[int, ...], outputs: int) -> Any:
    """The same model, which spins after each step for a share of the time that the step took."""
    model = build(input_shape, outputs)
    make_train_function = model.make_train_function

    def make_slowed(force: bool = False) -> None:
        if model.train_function is not None and not force:
            return
        make_train_function(force)
        step, ended = model.train_function, None

        def slowed(iterator: Any) -> Any:
            nonlocal ended
            began = time.perf_counter()
            logs = step(iterator)
            now = time.perf_counter()
            # What `fit` does between steps is part of a step. A pause between epochs is not.
            between = began - ended if ended and began - ended < now - began else 0
            while time.perf_counter() < now + SPIN * (now - began + between):
                pass
            ended = time.perf_counter()
            return logs

        model.train_function = slowed

    model.make_train_function = make_slowed
    return model


def suite(models: dict[str, str], **matrix: Any) -> LoadedSuite:
    grid = {"optimizer": ["adam", "rmsprop"], "learning_rate": [0.01, 0.03]}
    tables = {
        "task": {"data": "wine"},
        "models": {name: {"builder": f"{__file__}:{code}"} for name, code in models.items()},
        "matrix": grid | {"batch_size": [8, 16, 32], "epochs": 5, "seeds": 30} | matrix,
        "criterion": {"metric": "val_accuracy", "at_least": 0.92},
    }
    return suite_from_tables("gate", tables, None)


def train(folder: Path) -> None:
    """The planted fall: one cell's optimizer gets a lower rate than its id says."""
    options = Options(timing=False, offline=True, engine="compiled")
    fallen = suite({"net": "build"}, optimizer="adam", learning_rate=PLANTED_RATE, batch_size=8)
    [base], [planted] = (launch([s], options).results for s in (suite({"net": "build"}), fallen))
    trials = [
        planted.trials[trial.seed].model_copy(update={"cell": AFFECTED})
        if trial.cell == AFFECTED
        else trial
        for trial in base.trials
    ]
    save_results(base, folder / "base")
    save_results(base.replace(trials=trials, confirmation=[]), folder / "fallen")


def come_and_go(seed: int, parent: int) -> None:
    """Keep one core busy for 1 to 10 seconds, rest for as long, and so on."""
    draw = random.Random(seed)
    while os.getppid() == parent:
        time.sleep(draw.uniform(1, 10))
        until = time.monotonic() + draw.uniform(1, 10)
        while time.monotonic() < until:
            pass


@contextmanager
def neighbour(seed: int) -> Iterator[None]:
    context = multiprocessing.get_context("fork")
    process = context.Process(target=come_and_go, args=(seed, os.getpid()))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def with_times(trained: Results, timings: list[Timing], scale: float | None) -> dict[str, Results]:
    """With a scale, the slowed copy stands in for its step."""
    by_step = {timing.step_id: timing for timing in timings}
    copy = by_step.pop(SLOWED_STEP, None)
    if scale and copy:
        by_step[STEP] = copy.scaled(scale).model_copy(update={"step_id": STEP})
    return {"gate": trained.replace(timings=list(by_step.values()))}


def one_round(
    trained: Results,
    prepared: Prepared,
    parents: list[TimingProcesses],
    slowed: bool,
    saved: list[list[Timing]],
    scale: float,
) -> list[list[Timing]]:
    """Add processes to what was saved, until each try is decided."""
    steps = {cell.step_id for cell in trained.cells} | ({SLOWED_STEP} if slowed else set())
    cells = [cell for cell in prepared.loaded.cells if cell.step_id in steps]
    timers = [StepTimer(prepared.timed, cells, each) for each in parents]

    def measure(timer: StepTimer, turn: int, address: str) -> None:
        timer.measure_once(Interleaving(address, rotated(sorted(steps), turn)))
        assert not timer.errors, timer.errors

    def needed(sides: list[list[Timing]]) -> int:
        tries = itertools.product(TRIES, {None, scale if slowed else None})
        return max(judge(trained, [sides[a], sides[b]], each)[1] for (a, b), each in tries)

    sides, done = saved, min((len(side[0].processes) for side in saved), default=0)
    while (stage := needed(sides) if sides else STAGES[0]) > done:
        for timer, side in zip(timers, sides, strict=False):
            timer.found = {t.step_id: first(t, done) for t in side}
        for turn in range(done, stage):
            take_turns([partial(measure, timer, turn) for timer in timers])
        sides, done = [timer.timings() for timer in timers], stage
    return sides


def first(timing: Timing, count: int) -> Timing:
    return timing.model_copy(update={"processes": timing.processes[:count], "interleaving": "a"})


def record(folder: Path, condition: str, rounds: int) -> None:
    trained = read_results(folder / "base")
    with Pool(1, KerasLibrary()) as pool, open_store(None) as store, ExitStack() as stack:
        parents = [
            stack.enter_context(TimingProcesses(pool.runtime, KerasLibrary())) for _ in TRIES
        ]
        loaded = suite({"net": "build", "slowed": "build_slowed"}, seeds=1)
        prepared = prepare(loaded, pool, Options(offline=True, engine="fit"), store)
        for parent in parents:
            parent.wait_until_idle()
        for number in range(rounds):
            file = folder / f"{condition}-{number:02}.json"
            saved, scale = read_round(file) if file.exists() else [], SLOWDOWN / slowdown(folder)
            began = time.monotonic()
            with neighbour(number) if condition == "neighbour" else nullcontext():
                sides = one_round(trained, prepared, parents, condition == "quiet", saved, scale)
            replace_file(file, json.dumps([[t.model_dump() for t in side] for side in sides]))
            print(f"{file.name}: {time.monotonic() - began:.0f} s", flush=True)


def read_round(file: Path) -> list[list[Timing]]:
    return [list(map(Timing.model_validate, side)) for side in json.loads(file.read_text())]


def slowdown(folder: Path) -> float:
    """How much slower the slowed copies were, on average over all quiet rounds."""
    effects = []
    for side in (side for file in folder.glob("quiet-*.json") for side in read_round(file)):
        samples = {t.step_id: [each.samples_ms for each in t.processes] for t in side}
        effects.append(interleaved_times(samples[STEP], samples[SLOWED_STEP]).effect)
    return math.exp(statistics.fmean(effects)) if effects else SLOWDOWN


def judge(trained: Results, sides: list[list[Timing]], scale: float | None) -> tuple[str, int]:
    """The verdict, from only the processes that the gate would have taken, and their number."""
    for count in STAGES:
        if count > min(len(side[0].processes) for side in sides):
            return "undecided: record again", count
        base, head = ([first(timing, count) for timing in side] for side in sides)
        found = compare(with_times(trained, base, None), with_times(trained, head, scale))
        if found.is_decided:
            break
    blamed = {change.measure.subject for change in found.having(Outcome.REGRESSION)}
    elsewhere = " in another step" if scale and blamed and STEP not in blamed else ""
    return VERDICTS[found.exit_status] + elsewhere, count


def score(folder: Path) -> None:
    trained, measured = read_results(folder / "base"), slowdown(folder)
    print(f"the planted slowdown measured {measured - 1:.1%}, and is scaled to {SLOWDOWN - 1:.0%}")
    for condition, scale in [("quiet", None), ("neighbour", None), ("quiet", SLOWDOWN / measured)]:
        rounds = map(read_round, sorted(folder.glob(f"{condition}-*.json")))
        tries = [[sides[base], sides[head]] for sides in rounds for base, head in TRIES]
        if not tries:
            continue
        verdicts, counts = zip(*(judge(trained, sides, scale) for sides in tries), strict=True)
        times = [t.process_medians_ms for sides in tries for side in sides for t in side]
        noise = statistics.median(statistics.stdev(ms) / statistics.fmean(ms) for ms in times)
        print(
            f"{condition}, {'slowed' if scale else 'unchanged'}: {dict(Counter(verdicts))} of "
            f"{len(tries)}; tries by processes a side {dict(Counter(counts))}; noise {noise:.1%}"
        )
    found = compare({"gate": trained}, {"gate": read_results(folder / "fallen")})
    print(f"planted fall in convergence: {VERDICTS[found.exit_status]}")
    for measure in (change.measure for change in found.having(Outcome.REGRESSION)):
        print(f"  {measure.subject}: {measure.name} from {measure.base:g} to {measure.head:g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("action", choices=["train", "quiet", "neighbour", "score"])
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    if given.action == "train":
        train(given.folder)
    elif given.action == "score":
        score(given.folder)
    else:
        record(given.folder, given.action, given.rounds)


if __name__ == "__main__":
    main()
