"""The parent's side of the preflight: build every model and optimizer, and choose the engines."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from harness.errors import InputError, unknown
from harness.options import Options
from harness.plan import Draw, Inspection, Probe, Stream
from harness.reporting.report import prepare_to_draw
from harness.results import Engine, Record
from harness.running import worker
from harness.running.definitions import Definitions
from harness.running.digests import digest
from harness.running.process import Crash
from harness.running.store import Store
from harness.running.witness import witnessed
from harness.running.workers import Workers
from harness.suite.loading import LoadedSuite

_LEAST_SECONDS_TO_BUILD = 120


class Findings(Record):
    inspections: dict[str, Inspection]
    reasons_for_fit: list[tuple[str, str, str]]
    """Each model and optimizer that the compiled engine would get wrong, and why."""
    files_read: set[str]
    """Their digests. Only doubtful code is watched."""


@dataclass
class Preflight:
    loaded: LoadedSuite
    plan: Path
    stream: Stream | None
    draw: Draw
    workers: Workers
    options: Options
    _watched: bool = False
    _files_read: set[str] = field(default_factory=set)

    def findings(self, definitions: Definitions, store: Store) -> Findings:
        """Recalled where nothing has changed: a run with nothing to train needs no Keras."""
        programs = {cell.program[:2]: definitions.of_program(cell) for cell in self.loaded.cells}
        self._watched = any(each.doubt for each in programs.values())
        asked = [(*pair, each.key) for pair, each in programs.items()]
        machine = self.workers.machine().fingerprint
        question = digest(
            ["preflight", machine, self.options.engine, definitions.optimizers, asked]
        )
        if not self._watched and (answer := store.recall(question)):
            found = Findings.model_validate_json(answer)
            self._require_metrics(found.inspections)
            return found
        if self.options.out:
            # While the workers still import Keras.
            prepare_to_draw()
        try:
            inspections = self._inspect()
            self._require_metrics(inspections)
            reasons = self._reasons_for_fit(inspections)
        except Crash as crash:
            raise InputError(f"while building the models, a worker's process {crash}.") from None
        found = Findings(
            inspections=inspections,
            reasons_for_fit=[(*pair, reason) for pair, reason in reasons.items()],
            files_read=self._files_read,
        )
        if not self._watched:
            store.remember(question, found.model_dump_json().encode())
        return found

    def _run_all(self, calls: list[Callable[[], Any]]) -> list[Any]:
        limit = self.options.time_limit and max(self.options.time_limit, _LEAST_SECONDS_TO_BUILD)
        if not self._watched:
            return self.workers.run_all(calls, limit)
        seen = self.workers.run_all([partial(witnessed, self.plan, call) for call in calls], limit)
        self._files_read.update(*(files for _, files in seen))
        return [value for value, _ in seen]

    def _inspect(self) -> dict[str, Inspection]:
        examples = {cell.model.label: cell for cell in self.loaded.cells}
        _, *inspections = self._run_all(
            [
                partial(worker.check_optimizers_and_callbacks, self.plan),
                *(
                    partial(worker.inspect_model, self.plan, c, self.draw)
                    for c in examples.values()
                ),
            ]
        )
        return dict(zip(examples, inspections, strict=True))

    def _require_metrics(self, inspections: dict[str, Inspection]) -> None:
        suite = self.loaded.suite
        for inspection in inspections.values():
            known = [prefix + name for prefix in ("val_", "") for name in inspection.metrics]
            if suite.criterion:
                _require_metric("criterion.metric", suite.criterion.metric, known)
            if self.draw.split.test is not None:
                known += [f"test_{name}" for name in inspection.metrics]
            for place, metric in suite.metrics_read():
                _require_metric(place, metric, known)

    def _reasons_for_fit(self, inspections: dict[str, Inspection]) -> dict[tuple[str, str], str]:
        if self.options.engine == "fit":
            return {}
        suite, stream = self.loaded.suite, self.stream
        custom_task = suite.task.has_custom_scoring
        reasons, doubtful = {}, {}
        for cell in self.loaded.cells:
            pair = cell.program[:2]
            if stream:
                reasons[pair] = (
                    f"its {stream.rows:,} training rows are streamed, since they {stream.reason}; "
                    f"scaling and findings rest on a sample of {len(stream.sample_labels):,}"
                )
            elif suite.callback:
                reasons[pair] = "the suite has callbacks"
            elif inspections[cell.model.label].eager:
                reasons[pair] = "it runs eagerly, or cannot be traced"
            elif custom_task or cell.optimizer.is_custom or not inspections[cell.model.label].plain:
                doubtful[pair] = cell
        probes = self._run_all(
            [
                partial(worker.probe, self.plan, engine, cell, self.draw)
                for cell in doubtful.values()
                for engine in get_args(Engine)
            ]
        )
        verdicts = zip(doubtful, map(why_not_compiled, probes[::2], probes[1::2]), strict=True)
        reasons |= {pair: why for pair, why in verdicts if why}
        if reasons and self.options.engine == "compiled":
            (model, _), reason = next(iter(reasons.items()))
            raise InputError(
                f"{model} cannot take the compiled engine: {reason}. Use --engine auto."
            )
        return reasons


def why_not_compiled(compiled: Probe, fit: Probe) -> str | None:
    """The user's code may draw unseeded numbers or keep constants, which a trace would freeze."""
    if compiled.error:
        return f"it cannot run in a traced loop ({compiled.error})"
    if compiled.history.keys() == fit.history.keys() and all(
        len(compiled.history[name]) == len(values)
        and np.allclose(compiled.history[name], values, fit.tolerance, 1e-7, equal_nan=True)
        for name, values in fit.history.items()
    ):
        return None
    return (
        "a reused program gave other numbers than `fit`, "
        "as unseeded randomness or constants drawn while building would cause"
    )


def _require_metric(place: str, metric: str, known: list[str]) -> None:
    if metric not in known:
        raise InputError(f"{place}: {unknown('metric', metric, known)} Or add it to task.metrics.")
