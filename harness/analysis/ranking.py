"""Each cell's standing over its seeds, and the order of cells."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from harness.analysis.metrics import comparable_loss, figure_of
from harness.results.criteria import held
from harness.results.records import Results, Status, TrialResult
from harness.suite.cells import Cell
from harness.suite.checks import TIMED_MEASURES, Rank
from harness.suite.judging import subjects_of

_BEST_CELLS_TIMED = 2


@dataclass(frozen=True)
class Standing:
    cell: Cell
    trials: Sequence[TrialResult]
    converged: int
    held: int
    diverged: int
    errors: int
    epochs_to_target: float
    steps_to_target: float
    step_time_ms: float | None
    final: dict[str, float]
    """These are medians over the seeds that neither diverged nor failed."""

    @property
    def seeds(self) -> int:
        return len(self.trials)

    @property
    def broken(self) -> int:
        return self.diverged + self.errors

    @property
    def is_usable(self) -> bool:
        return self.broken < self.seeds

    @property
    def is_unstable(self) -> bool:
        """Tells whether a third of its seeds, or more, diverged or failed."""
        return 3 * self.broken >= self.seeds

    @property
    def seconds_to_target(self) -> float | None:
        return self.step_time_ms and self.steps_to_target * self.step_time_ms / 1000

    def costs(self, unit: str) -> list[float]:
        """Returns each seed's epochs, steps or seconds to target. A miss is infinite."""
        return [(t.epochs_to_target or math.inf) * self._epoch_cost(t, unit) for t in self.trials]

    def budget(self, unit: str) -> float:
        """Returns the cost of a trial that runs all its epochs."""
        return self.cell.epochs * max(self._epoch_cost(trial, unit) for trial in self.trials)

    def _epoch_cost(self, trial: TrialResult, unit: str) -> float:
        if unit == "seconds":
            return trial.steps_per_epoch * (self.step_time_ms or math.inf) / 1000
        return trial.steps_per_epoch if unit == "steps" else 1

    def finals(self, metric: str) -> list[float]:
        """Returns the metric's last value in each seed that has one."""
        return _finals(self.trials, metric)


def median_cost(costs: Sequence[int | None]) -> float:
    """Returns the median. A miss counts as infinite, and is never dropped."""
    return statistics.median(math.inf if cost is None else cost for cost in costs)


def objective_of(results: Results) -> Rank:
    """Returns what the cells are ranked by: the suite's choice, where these results allow it."""
    criterion, chosen = results.outline.criterion, results.outline.rank
    if chosen and not chosen.is_cost:
        return chosen.model_copy(update={"by": figure_of(results, chosen.by)})
    if criterion is None or not any(held(criterion, trial) for trial in results.trials):
        # By cost, a noisy rate that merely touched the target would win here.
        return Rank(by=comparable_loss(results), better="lower")
    if chosen is None or (chosen.by == "seconds" and not results.timings):
        return Rank()
    return chosen


def rank(results: Results) -> list[Standing]:
    """Ranks the cells, the best first. Equal cells keep the matrix's order."""
    objective, tie_break = objective_of(results), comparable_loss(results)

    def order(standing: Standing) -> tuple[float, ...]:
        if not objective.is_cost:
            sign = -1 if objective.better == "higher" else 1
            values = [sign * value for value in standing.finals(objective.by)]
            # Like a miss, a seed that broke counts as infinitely bad and is never dropped.
            values += [math.inf] * (standing.seeds - len(values))
            return standing.is_unstable, statistics.median(values), standing.broken, min(values)
        cost = statistics.median(standing.costs(objective.by))
        if results.outline.stops_at_target:
            return cost, -standing.held, standing.broken
        loss = standing.final.get(tie_break, math.inf)
        return -standing.held, cost if standing.held else math.inf, standing.broken, loss

    standings = (standing_of(results, cell, results.by_cell[cell.id]) for cell in results.cells)
    return sorted(standings, key=order)


def best_cell(results: Results) -> Cell | None:
    best = next(iter(rank(results)), None)
    return best.cell if best and best.is_usable else None


def cells_to_time(results: Results, named: Collection[str] | None = None) -> list[Cell]:
    """Returns one cell for each step worth timing.

    Those are the recipe's, the best few, each model's best, and all that checks or `[rank]` need;
    or else just the cells with the ids `named`.
    """
    outline = results.outline
    usable = {each.cell.id: each for each in rank(results) if each.errors == 0}
    cells = [standing.cell for standing in usable.values()]
    best_of_model = {cell.model.label: cell for cell in reversed(cells)}
    chosen = [results.recipe, *cells[:_BEST_CELLS_TIMED], *best_of_model.values()]
    for check in outline.checks:
        if check.metric in TIMED_MEASURES:
            for cell, rivals in subjects_of(check, results.cells):
                chosen += [cell, *rivals]
    if outline.rank and outline.rank.by == "seconds":
        chosen += [standing.cell for standing in usable.values() if standing.held]
    if named is not None:
        chosen = [cell for cell in results.cells if cell.id in named]
    return list({cell.step_id: cell for cell in chosen if cell and cell.id in usable}.values())


def standing_of(results: Results, cell: Cell, trials: Sequence[TrialResult]) -> Standing:
    criterion, timing = results.outline.criterion, results.timing_of(cell)
    statuses = [trial.status for trial in trials]
    names = next((trial.final for trial in trials if not trial.is_broken), {})
    finals = {name: _finals(trials, name) for name in names}
    return Standing(
        cell=cell,
        trials=trials,
        converged=statuses.count(Status.CONVERGED),
        held=sum(held(criterion, trial) for trial in trials) if criterion else 0,
        diverged=statuses.count(Status.DIVERGED),
        errors=statuses.count(Status.ERROR),
        epochs_to_target=median_cost([trial.epochs_to_target for trial in trials]),
        steps_to_target=median_cost([trial.steps_to_target for trial in trials]),
        step_time_ms=timing.median_ms if timing else None,
        final={name: statistics.median(values) for name, values in finals.items() if values},
    )


def _finals(trials: Sequence[TrialResult], metric: str) -> list[float]:
    values = (trial.final_value(metric) for trial in trials if not trial.is_broken)
    return [value for value in values if math.isfinite(value)]
