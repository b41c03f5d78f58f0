"""Which figures judge cells, each cell's standing over its seeds, and the order of cells."""

import math
import statistics
from collections.abc import Collection, Sequence

from harness.results.criteria import held
from harness.results.records import TASK_LOSS, Results, Status, TrialResult, is_loss
from harness.suite.cells import Cell
from harness.suite.checks import TIMED_MEASURES, Check, Rank
from harness.suite.judging import subjects_of

_SAME_WEIGHTS = 1e-6
_ROUNDING = 1e-4
_BEST_CELLS_TIMED = 2
_WHOLE_LOSSES = ("val_loss", "loss", "val_total_loss", "total_loss")


def figure_of(results: Results, metric: str) -> str:
    """Names the inference-mode figure, such as `train_mae` for `mae`, where trials recorded it."""
    recorded = next((trial.history for trial in results.trials if trial.history), {})
    return f"train_{metric}" if f"train_{metric}" in recorded else metric


def judging_metrics(results: Results, checks: Sequence[Check]) -> list[str]:
    """Lists the metrics that the ranking or one of these checks reads."""
    rank = results.outline.rank
    ranked = [rank.by] if rank and not rank.is_cost else []
    return list(dict.fromkeys([*ranked, *(name for check in checks for name in check.metrics)]))


def running_means(results: Results) -> list[str]:
    """Lists the metrics that judge cells and are recorded only as Keras's running means."""
    if not any(trial.history for trial in results.trials):
        return []
    checks = [check for check in results.outline.checks if not check.running_mean]
    named = (n for n in judging_metrics(results, checks) if not n.startswith(("val_", "test_")))
    return [name for name in named if figure_of(results, name) == name]


def restored_epoch(results: Results, trial: TrialResult) -> int | None:
    """Returns None where nothing was restored, and for weights of no epoch, such as averages."""
    if trial.restored is None or not results.outline.has_callbacks:
        return None
    if trial.restored_epoch is not None or "val_loss" not in trial.restored:
        return trial.restored_epoch
    # Results that hold no epoch still hold its loss.
    loss, curve = trial.restored["val_loss"], trial.history["val_loss"]
    nearest = min(range(len(curve)), key=lambda index: abs(curve[index] - loss))
    return nearest + 1 if math.isclose(curve[nearest], loss, rel_tol=_SAME_WEIGHTS) else None


def comparable_loss(results: Results) -> str:
    """Names the loss that ranks cells and breaks ties where the suite leaves that open."""
    if any(trial.task_loss is not None for trial in results.trials):
        return TASK_LOSS
    return logged_loss(results)


def logged_loss(results: Results) -> str:
    """Names the loss whose curves are shown. That is `val_loss`, unless a custom task has none."""
    names = figures_in_use(results) if results.data.kind == "custom" else []
    return min(
        names,
        key=lambda n: (not is_loss(n), not n.startswith("val_"), n not in _WHOLE_LOSSES),
        default="val_loss",
    )


def figures_in_use(results: Results) -> list[str]:
    """Lists what each epoch records, but for what is always 0, as a tracker that no step feeds."""
    histories = [trial.history for trial in results.trials if not trial.is_broken]
    names = histories[0] if histories else {}
    return [name for name in names if any(any(each.get(name, ())) for each in histories)]


def rests_on_a_guess(results: Results) -> bool:
    """Tells whether cells are ranked by one of several figures, of which none is the whole loss."""
    if (objective := objective_of(results)).is_cost or results.outline.rank:
        return False
    part = objective.by.startswith("val_")
    rivals = [n for n in figures_in_use(results) if is_loss(n) and n.startswith("val_") == part]
    return objective.by not in (*_WHOLE_LOSSES, TASK_LOSS) and rivals != [objective.by]


def unlike_losses(results: Results) -> dict[str, str]:
    """Maps each loss to the first model that trained with it, unless all have the same one."""
    labels = reversed(dict.fromkeys(cell.model.label for cell in results.cells))
    found = {loss: label for label in labels if (loss := results.models[label].loss)}
    return dict(reversed(found.items())) if len(found) > 1 else {}


def common_figure(results: Results) -> Rank | None:
    """Returns a validation metric that all models report, where their losses are not alike."""
    if not unlike_losses(results):
        return None
    recorded = [trial.history for trial in results.trials if trial.history]
    for name in next(iter(recorded), {}):
        shared = name.startswith("val_") and all(name in each for each in recorded)
        if shared and not name.endswith("_loss") and (way := results.outline.better_of(name)):
            return Rank(by=name, better=way)
    return None


def losses_differ(trial: TrialResult) -> bool:
    """Tells whether the trial's `val_loss` is something other than the task's loss."""
    return trial.task_loss is not None and not math.isclose(
        trial.task_loss, trial.final_value("val_loss"), rel_tol=_ROUNDING
    )


class Standing:
    """Sums up a cell's trials, which are its own in the results unless others are given."""

    def __init__(self, results: Results, cell: Cell, trials: Sequence[TrialResult] = ()) -> None:
        self.cell = cell
        self.trials = trials = trials or results.by_cell[cell.id]
        self.seeds = len(trials)
        criterion, timing = results.outline.criterion, results.timing_of(cell)
        statuses = [trial.status for trial in trials]
        self.converged = statuses.count(Status.CONVERGED)
        self.held = sum(held(criterion, trial) for trial in trials) if criterion else 0
        self.diverged = statuses.count(Status.DIVERGED)
        self.errors = statuses.count(Status.ERROR)
        self.broken = self.diverged + self.errors
        self.epochs_to_target = median_cost([trial.epochs_to_target for trial in trials])
        self.steps_to_target = median_cost([trial.steps_to_target for trial in trials])
        self.step_time_ms = timing.median_ms if timing else None
        names = next((trial.final for trial in trials if not trial.is_broken), {})
        self.final = {n: statistics.median(values) for n in names if (values := self.finals(n))}
        """These are medians over the seeds that neither diverged nor failed."""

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
        values = (trial.final_value(metric) for trial in self.trials if not trial.is_broken)
        return [value for value in values if math.isfinite(value)]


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
        return common_figure(results) or Rank(by=comparable_loss(results), better="lower")
    if chosen is None or (chosen.by == "seconds" and not results.timings):
        return Rank()
    return chosen


def rank(results: Results) -> list[Standing]:
    """Ranks the cells, the best first. Equal cells keep the matrix's order."""
    objective = objective_of(results)
    tie_break = common_figure(results) or Rank(by=comparable_loss(results), better="lower")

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
        loss = standing.final.get(tie_break.by, math.nan) * (-1) ** (tie_break.better == "higher")
        loss = math.inf if math.isnan(loss) else loss
        return -standing.held, cost if standing.held else math.inf, standing.broken, loss

    return sorted((Standing(results, cell) for cell in results.cells), key=order)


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
