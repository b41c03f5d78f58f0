"""What the gate measures in a pair of cells: shares of seeds, cost, final metrics and step time."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from harness.analysis.intervals import MIN_SEEDS
from harness.analysis.ranking import Standing, figure_of
from harness.gate.differences import (
    Difference,
    interleaved_times,
    paired_successes,
    paired_values,
    process_times,
)
from harness.results.criteria import held
from harness.results.outline import Outline
from harness.results.records import TASK_LOSS, Results, Status, Timing, TrialResult

Kind = Literal["converged", "cost", "score", "error", "step_time"]
"""Each is a key of `[compare]`."""

LARGE: dict[Kind, float] = {
    "converged": 0.5,
    "cost": 1,
    "score": 0.1,
    "error": 1,
    "step_time": 0.25,
}
"""These are the regressions that the data must rule out for a pass."""


@dataclass(frozen=True)
class Measure:
    subject: str
    """This is a cell's id, a step's id, or the two best cells' ids."""
    name: str
    kind: Kind
    base: float
    head: float
    """Both are counts of seeds, or medians."""
    difference: Difference
    threshold: float
    identical: bool
    in_logarithms: bool = False
    directed: bool = True
    """It is false where nothing says which way is better."""

    @property
    def is_time(self) -> bool:
        return self.kind == "step_time"

    @property
    def large(self) -> float:
        """Returns the regression that must be ruled out, on the difference's scale."""
        return self.scaled(max(LARGE[self.kind], 2 * self.threshold))

    def scaled(self, change: float) -> float:
        return math.log1p(change) if self.in_logarithms else change


def compared_metrics(results: Results) -> list[str]:
    """Returns the validation metrics, and any other that judges or ranks cells.

    The task's loss takes the place of `val_loss`, which a larger penalty alone would raise.
    """
    outline = results.outline
    named = {*outline.thresholds.metrics, outline.rank and figure_of(results, outline.rank.by)}
    named.add(outline.criterion.judged_metric if outline.criterion else None)
    recorded = dict.fromkeys(name for trial in results.trials for name in trial.final)
    replaced = "val_loss" if TASK_LOSS in recorded else None
    if not any(name.startswith("val_") for name in recorded):
        # With no validation rows, only the figures of training can show a change.
        named |= {name for name in recorded if not name.startswith(("train_", "test_"))}
    return [
        name for name in recorded if (name.startswith("val_") and name != replaced) or name in named
    ]


def step_time(
    outline: Outline, subject: str, base: Timing, head: Timing, of: str = "step"
) -> Measure:
    before, after = ([each.samples_ms for each in side.processes] for side in (base, head))
    took_turns = base.interleaving and base.interleaving == head.interleaving
    return Measure(
        subject,
        f"{of} time",
        "step_time",
        base.median_ms,
        head.median_ms,
        interleaved_times(before, after)
        if took_turns and len(before) == len(after)
        else process_times(base.process_medians_ms, head.process_medians_ms),
        outline.thresholds.step_time,
        identical=before == after,
        in_logarithms=True,
    )


@dataclass(frozen=True)
class Pair:
    """Holds two cells on the same seeds, both judged by the criterion of `outline`."""

    outline: Outline
    subject: str
    base: Standing
    head: Standing

    @cached_property
    def identical(self) -> bool:
        """Tells whether every epoch of every seed agrees, in all that both sides recorded."""

        def same(ours: TrialResult, theirs: TrialResult) -> bool:
            shared = ours.history.keys() & theirs.history.keys()
            # As text, since NaN equals nothing.
            first, second = (
                repr([(trial.history[name], trial.final_value(name)) for name in shared])
                + f"{trial.status} {trial.steps_to_target}"
                for trial in (ours, theirs)
            )
            return first == second

        return all(map(same, self.base.trials, self.head.trials))

    def convergence(self, with_held: bool) -> Iterator[Measure]:
        criterion = self.outline.criterion
        assert criterion is not None
        converged = self.share("converged", lambda trial: trial.status is Status.CONVERGED)
        yield converged
        holding = self.share("held the target", lambda trial: held(criterion, trial))
        if with_held and (holding.base, holding.head) != (converged.base, converged.head):
            yield holding
        rank = self.outline.rank
        yield self._cost("epochs" if rank and rank.by == "epochs" else "steps")

    def share(self, name: str, succeeds: Callable[[TrialResult], bool]) -> Measure:
        base, head = (list(map(succeeds, side.trials)) for side in (self.base, self.head))
        return self._measure(name, "converged", sum(base), sum(head), paired_successes(base, head))

    def _cost(self, unit: str) -> Measure:
        sides = self.base, self.head
        # A miss would have taken at least one more epoch than either side was given.
        missed = max(side.budget(unit) * (1 + 1 / side.cell.epochs) for side in sides)
        base, head = ([math.log(min(cost, missed)) for cost in side.costs(unit)] for side in sides)
        before, after = (statistics.median(side.costs(unit)) for side in sides)
        return self._measure(f"{unit} to target", "cost", before, after, paired_values(base, head))

    def _measure(self, name: str, kind: Kind, base: float, head: float, by: Difference) -> Measure:
        threshold, is_cost = getattr(self.outline.thresholds, kind), kind == "cost"
        return Measure(self.subject, name, kind, base, head, by, threshold, self.identical, is_cost)

    def final(self, metric: str) -> Measure | None:
        """Compares the seeds that trained to the end on both sides. A share counts the others."""
        pairs = [
            (ours.final_value(metric), theirs.final_value(metric))
            for ours, theirs in zip(self.base.trials, self.head.trials, strict=True)
            if not (ours.is_broken or theirs.is_broken)
        ]
        pairs = [pair for pair in pairs if all(map(math.isfinite, pair))]
        if not pairs or (self.base.broken and len(pairs) < MIN_SEEDS <= self.base.seeds):
            return None
        base, head = zip(*pairs, strict=True)
        better = self.outline.better_of(metric)
        kind: Kind = "score" if better == "higher" else "error"
        in_logarithms = kind == "error" and min(*base, *head) > 0
        if in_logarithms:
            before, after = ([math.log(value) for value in side] for side in (base, head))
        else:
            size = statistics.fmean(map(abs, base))
            unit = -max(size, 1) if kind == "score" else size or 1
            before, after = ([value / unit for value in side] for side in (base, head))
        thresholds = self.outline.thresholds
        in_suite = "val_loss" if metric == TASK_LOSS else metric
        return Measure(
            self.subject,
            metric,
            kind,
            statistics.median(base),
            statistics.median(head),
            paired_values(before, after),
            thresholds.metrics.get(in_suite, getattr(thresholds, kind)),
            base == head and self.identical,
            in_logarithms,
            directed=better is not None,
        )
