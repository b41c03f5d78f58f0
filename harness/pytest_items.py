"""A suite as pytest items: its trials, each check, and each cell's benchmark."""

import dataclasses
import os
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import pytest

from harness.errors import InputError, cause
from harness.options import USER_OPTIONS, Options, store_folder
from harness.reporting.plain import one_line
from harness.results.records import Results, parse_results
from harness.running.launch import launch
from harness.suite.cells import Cell
from harness.suite.checks import TIMED_MEASURES
from harness.suite.judging import subjects_of
from harness.suite.loading import LoadedSuite, load_suite

_LONGEST_WAIT_S = 14 * 24 * 3600


class SuiteItem(pytest.Function):
    cells: Sequence[Cell]
    """Those that must be trained for it."""
    timed: bool

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class SuiteFile(pytest.File):
    _loaded: LoadedSuite
    _outcome: Results | str | None = None
    """Text says why there are no results."""

    def collect(self) -> Iterator[pytest.Item]:
        option = self.config.getoption
        # The plugin cannot import these, so it declares a few under the same names.
        given = {name: option(f"harness_{name}", None) for name in USER_OPTIONS}
        self._options = Options()
        for name, value in given.items():
            try:
                if value is not None:
                    self._options = dataclasses.replace(self._options, **{name: value})
            except InputError as error:
                raise self.CollectError(f"--harness-{name}: {error}") from None
        here = Path.cwd()
        try:
            source = self.path.relative_to(here) if self.path.is_relative_to(here) else self.path
            self._loaded = loaded = load_suite(source, option("harness_seeds"))
        except InputError as error:
            raise self.CollectError(str(error)) from None
        self._names: set[str] = set()
        yield self._item("trials", self._trials_test(), loaded.cells)
        for index, check in enumerate(loaded.suite.check):
            subjects = subjects_of(check, loaded.cells)
            cells = {each.id: each for cell, rivals in subjects for each in (cell, *rivals)}
            test = self._check_test(index, list(cells.values()))
            yield self._item(check.name, test, list(cells.values()), check.metric in TIMED_MEASURES)
        if option("benchmark_disable", None) is not None:
            timed = option("benchmark_enable") or not option("benchmark_disable")
            for cell in loaded.cells:
                item = self._item(cell.id, self._benchmark_test(cell), [cell], timed)
                # -k takes no equals sign.
                item.extra_keyword_matches.add(cell.id.replace("=", ":"))
                yield item

    def _item(
        self, name: str, test: Callable[..., None], cells: Sequence[Cell], timed: bool = False
    ) -> SuiteItem:
        name = unique = one_line(name).replace("::", ":") or "check"
        while unique in self._names:
            unique = f"{name} ({len(self._names)})" if unique == name else f"{unique}+"
        self._names.add(unique)
        item: SuiteItem = SuiteItem.from_parent(self, name=unique, callobj=test)
        item.cells, item.timed = cells, timed
        return item

    def _trials_test(self) -> Callable[..., None]:
        def test(tmp_path_factory: pytest.TempPathFactory) -> None:
            from harness.analysis.checks import nothing_trained
            from harness.reporting.cell_facts import figure_lines

            results = self._results(self._loaded.cells, tmp_path_factory)
            if nothing_trained(results):
                _fail("no trial trained to the end.", *figure_lines(results, results.cells))

        return test

    def _check_test(self, index: int, cells: Sequence[Cell]) -> Callable[..., None]:
        def test(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> None:
            from harness.analysis.checks import judge_checks
            from harness.reporting.cell_facts import figure_lines

            results = self._results(cells, tmp_path_factory)
            alone = results.outline.model_copy(update={"checks": [results.outline.checks[index]]})
            [verdict] = judge_checks(results.replace(outline=alone))
            evidence = one_line(verdict.evidence)
            request.node.user_properties.append(("evidence", evidence))
            if verdict.holds is None:
                for step in results.timing_errors.keys() & {cell.step_id for cell in cells}:
                    _fail(f"could not time {step}: {results.timing_errors[step]}")
                pytest.skip(f"not judged: {evidence}")
            if verdict.fails_the_run:
                _fail(f"does not hold: {evidence}", *figure_lines(results, cells))
            if not verdict.holds:
                pytest.xfail(evidence)

        return test

    def _benchmark_test(self, cell: Cell) -> Callable[..., None]:
        clock = _Replay()

        def test(benchmark: Any, tmp_path_factory: pytest.TempPathFactory) -> None:
            from harness.reporting.cell_facts import facts_of, rounds_of

            results = self._results([cell], tmp_path_factory)
            if benchmark.disabled:
                pytest.skip("not timed: benchmarks are disabled.")
            timing = results.timing_of(cell)
            if timing is None:
                _fail(f"could not be timed: {results.timing_errors.get(cell.step_id)}")
            benchmark.params, benchmark.param = cell.axes, cell.id
            benchmark.extra_info.update(facts_of(results, cell))
            clock.play(benchmark, rounds_of(timing))

        mark = pytest.mark.benchmark(group=self._loaded.name, timer=clock.recorded, cprofile=False)
        mark(test)
        return test

    def _results(self, cells: Sequence[Cell], temporary: pytest.TempPathFactory) -> Results:
        """Fails the test if the suite cannot be trained, or a trial of these cells had an error."""
        if self._outcome is None:
            shared = temporary.getbasetemp().parent if self._in_xdist else None
            self._outcome = self._train_once_among_workers(shared) if shared else self._train()
        if isinstance(self._outcome, str):
            _fail(self._outcome)
        from harness.reporting.cell_facts import errors_of

        if errors := errors_of(self._outcome, cells):
            _fail(*errors)
        return self._outcome

    @property
    def _in_xdist(self) -> bool:
        return hasattr(self.config, "workerinput")

    def _train(self) -> Results | str:
        """Train the cells that the selected items need. No number depends on the other cells."""
        option = self.config.getoption
        items = [
            item
            for item in self.session.items
            if isinstance(item, SuiteItem)
            and item.path == self.path
            and not item.get_closest_marker("skip")
        ]
        needed = {cell.id for item in items for cell in item.cells}
        timed = frozenset(cell.id for item in items if item.timed for cell in item.cells)
        options = dataclasses.replace(
            self._options,
            # Beside other workers' tests a step's time would mean nothing.
            timing=bool(timed) and not self._in_xdist,
            quiet=option("capture") != "no",
            timed_cells=timed,
            store=store_folder(self.config.rootpath),
        )
        cells = [cell for cell in self._loaded.cells if cell.id in needed]
        try:
            return launch([dataclasses.replace(self._loaded, cells=cells)], options).results[0]
        except InputError as error:
            return str(error)
        except Exception as error:
            # The first item shows the traceback, and the others do not train again.
            self._outcome = f"training stopped: {cause(error)}"
            raise

    def _train_once_among_workers(self, folder: Path) -> Results | str:
        """The first worker trains, and the others wait on SQLite's lock, which a crash frees."""
        name = uuid.uuid5(uuid.NAMESPACE_URL, f"{os.getenv('PYTEST_XDIST_TESTRUNUID')}{self.path}")
        with closing(sqlite3.connect(folder / f"harness-{name}.db", _LONGEST_WAIT_S)) as store:
            store.execute("BEGIN EXCLUSIVE")
            store.execute("CREATE TABLE IF NOT EXISTS outcome (results, refusal)")
            if saved := store.execute("SELECT * FROM outcome").fetchone():
                return parse_results(saved[0]) if saved[0] else str(saved[1])
            outcome = self._train()
            row = (None, outcome) if isinstance(outcome, str) else (outcome.to_json(), None)
            store.execute("INSERT INTO outcome VALUES (?, ?)", row)
            store.commit()
            return outcome


class _Replay:
    """A timer by which each of pytest-benchmark's rounds lasts as long as a measured step."""

    _now = 0.0

    def recorded(self) -> float:
        return self._now

    def play(self, benchmark: Any, rounds: Sequence[float]) -> None:
        waiting = iter(rounds)

        def rewind() -> None:
            self._now = 0.0

        def step() -> None:
            self._now = next(waiting)

        benchmark.pedantic(step, setup=rewind, rounds=len(rounds))


def _fail(*lines: str) -> NoReturn:
    pytest.fail("\n".join(lines), pytrace=False)
