"""What runs in a side's process: it prepares, trains and times when `Side` asks it to."""

import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from harness.errors import InputError
from harness.gate.versions import imported_from
from harness.options import Options
from harness.results.public_paths import PublicPaths, public_results
from harness.running.launch import open_run
from harness.suite.loading import load_suite
from harness.timing.interleaving import Interleaving
from harness.workers.local import Pool

if TYPE_CHECKING:
    from harness.results.records import Results
    from harness.running.preparation import Prepared
    from harness.timing.step_timer import StepTimer


class Session:
    """Suites are named as in results. Arguments and answers are what JSON can hold."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._prepared: dict[str, Prepared] = {}
        self._results: dict[str, Results] = {}
        self._timers: dict[str, StepTimer] = {}

    def prepare(
        self,
        suites: list[str],
        seeds: int | None,
        where: dict[str, Any],
        options: dict[str, Any],
        foreign: str | None,
    ) -> None:
        loaded = [load_suite(source, seeds).only(where) for source in suites]
        # The options name no store, since the checkout is to stay as it is.
        run = open_run(loaded, Options(**options), say=lambda line: None)
        self._runner = self._stack.enter_context(run)
        from harness.running.runner import require_data

        for each in loaded:
            require_data(each)
            self._prepared[each.name] = self._runner.prepare(each)
            if foreign:
                _refuse_imports_from(Path(foreign), self._prepared[each.name])

    def train(self) -> None:
        self._results = {name: self._runner.train(each) for name, each in self._prepared.items()}

    def choose_steps(self, steps: dict[str, list[str]]) -> None:
        from harness.timing.step_timer import StepTimer

        spawner = self._stack.enter_context(cast(Pool, self._runner.pool).for_timing())
        spawner.wait_until_idle()
        for name, prepared in self._prepared.items():
            paths = PublicPaths(prepared.loaded.suite, prepared.loaded.folder)
            cells = {paths.text(cell.step_id): cell for cell in prepared.loaded.cells}
            self._timers[name] = StepTimer(
                prepared.timed, [cells[step] for step in steps[name]], spawner
            )

    def measure_once(self, suite: str, address: str, order: list[str]) -> None:
        self._timers[suite].measure_once(Interleaving(address, order))

    def results(self, interleaving: str | None) -> dict[str, str]:
        timed = {
            name: self._results[name].replace(
                timings=timer.timings(interleaving), timing_errors=timer.errors
            )
            for name, timer in self._timers.items()
        }
        return {
            name: public_results(results, self._prepared[name].loaded.folder).to_json()
            for name, results in (self._results | timed).items()
        }


def _refuse_imports_from(checkout: Path, prepared: "Prepared") -> None:
    if files := imported_from(checkout, prepared.dependencies.sources):
        raise InputError(
            f"imports {files[0]} from the working tree, so both sides would run the same "
            "code. Name the suite's code by relative paths, and commit what it imports."
        )


def serve() -> None:
    # The user's code may read and print, so the talk moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(KeyboardInterrupt, BrokenPipeError), ExitStack() as stack:
        session = Session(stack)
        for action, arguments in map(json.loads, requests):
            try:
                answer = {"reply": getattr(session, action)(**arguments), "refused": False}
            except InputError as error:
                answer = {"reply": str(error), "refused": True}
            print(json.dumps(answer), file=replies, flush=True)


if __name__ == "__main__":
    serve()
