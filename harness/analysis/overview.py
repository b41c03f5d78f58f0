"""What every rendering of a suite's results starts from, worked out once."""

from functools import cached_property

from harness.analysis.checks import Verdict, judge_checks, passed
from harness.analysis.effects import DeadAxis, dead_axes
from harness.analysis.intervals import MIN_SEEDS
from harness.analysis.ranking import (
    Standing,
    comparable_loss,
    figures_in_use,
    logged_loss,
    objective_of,
    rank,
    rests_on_a_guess,
)
from harness.analysis.ties import tied_with_best
from harness.results.records import Results, is_loss
from harness.suite.cells import Cell
from harness.suite.target_names import figure_prefixes

_EXPLOSION = 10
_MOST_MAIN_METRICS = 4
_MOST_TARGETS = 4


class Overview:
    """Ranks results that have trials at once, and works out what takes longer on request."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.objective = objective_of(results)
        self.loss = logged_loss(results)
        self.standings = rank(results)
        first = self.standings[0]
        self.best = first if first.is_usable else None
        self.recipe = next((each for each in self.standings if each.cell is results.recipe), None)
        self.seeds = first.seeds
        self.has_enough_seeds = first.seeds >= MIN_SEEDS
        self.stops_at_target = results.outline.stops_at_target
        any_held = any(standing.held for standing in self.standings)
        self.all_missed = bool(results.outline.criterion) and not any_held

    @cached_property
    def tied(self) -> list[bool]:
        return tied_with_best(self.results, self.standings)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return judge_checks(self.results)

    @cached_property
    def passed(self) -> bool:
        return passed(self.results)

    @cached_property
    def dead_axes(self) -> list[DeadAxis]:
        return dead_axes(self.results)

    def dead_axes_of(self, cell: Cell) -> list[DeadAxis]:
        """Lists the axes on which another value would rank the cell no differently."""
        # Identical trials may still differ in the time of a step, though not by their rate.
        by_time = self.objective.by == "seconds"
        return [
            found
            for found in self.dead_axes
            if cell.id in found.twins_of and (found.axis == "learning_rate" or not by_time)
        ]

    @cached_property
    def rivals(self) -> list[int]:
        """Lists the places of the cells that are neither the first nor its copy on a dead axis."""
        first = self.standings[0].cell
        copies = {first.id}
        for found in self.dead_axes_of(first):
            copies |= {twin.id for cell in copies for twin in found.twins_of.get(cell, [])}
        return [place for place, each in enumerate(self.standings) if each.cell.id not in copies]

    @property
    def tied_rivals(self) -> int:
        return sum(self.tied[place] for place in self.rivals)

    @cached_property
    def is_guess(self) -> bool:
        """Tells whether the figure that orders the cells is only one of several losses."""
        return bool(self.best and self.rivals and rests_on_a_guess(self.results))

    @cached_property
    def objection(self) -> str | None:
        """Says why the best cell, though no other is better, should not be taken."""
        best = self.best
        if best is None:
            return None
        if best.is_unstable:
            return f"it diverged or failed in {best.broken} of {best.seeds} seeds"
        if not self.objective.is_cost and self.objective.by not in best.final:
            return f"its {self.objective.by}, which ranks the cells, is not a number in any seed"
        if self.is_guess:
            return (
                f"the model logs no single loss, and the cells stand in the order of "
                f"{self.objective.by}, which may not tell how good they are. Name a figure that "
                "does in [rank]"
            )
        curves = [t.history.get(self.loss, [0]) for t in best.trials if not t.is_broken]
        if 2 * sum(0 < _EXPLOSION * curve[0] < curve[-1] for curve in curves) > len(curves):
            loss = "validation loss" if self.loss == "val_loss" else self.loss
            return f"its {loss} grew more than {_EXPLOSION}-fold in training"
        return None

    @property
    def needs_attention(self) -> bool:
        """Tells whether a run that passes is still no good news."""
        unjudged = any(each.check.required and each.holds is None for each in self.verdicts)
        dead = any(found.whole for found in self.dead_axes)
        return unjudged or self.all_missed or dead or bool(self.objection) or not self.best

    @cached_property
    def confirmed(self) -> Standing | None:
        """Returns the best cell's standing on fresh seeds."""
        trials = self.results.confirmation
        if self.best is None or not trials or trials[0].cell != self.best.cell.id:
            return None
        return Standing(self.results, self.best.cell, trials)

    @cached_property
    def metrics(self) -> list[str]:
        """Lists the metrics to show: the main one, the other validation ones, and the loss."""
        criterion, chosen = self.results.outline.criterion, self.results.outline.rank
        named = [self.objective.by] if chosen and not chosen.is_cost else []
        named += [criterion.judged_metric] if criterion else []
        recorded = self.best.trials if self.best else []
        names = next((trial.history for trial in recorded if not trial.is_broken), {})
        part = "val_" * self.loss.startswith("val_")
        if self.results.data.kind == "custom":
            names = {name: names[name] for name in figures_in_use(self.results) if name in names}
        others = [
            n for n in names if n.startswith(part) and not n.startswith("train_") and n != self.loss
        ]
        # A loss of one output says less at a glance than its accuracy.
        others.sort(key=is_loss)
        return list(dict.fromkeys([*named, *others, self.loss, comparable_loss(self.results)]))

    @cached_property
    def main_metrics(self) -> list[str]:
        """Lists the metrics for a sentence or a narrow table, which are never a loss alone."""
        if self.results.data.kind == "custom" and rests_on_a_guess(self.results):
            return self.metrics[:_MOST_MAIN_METRICS]
        first = self.metrics[: 2 if self.metrics[0] == self.loss else 1]
        for prefix in list(figure_prefixes(self.results.data.targets or ()).values())[
            :_MOST_TARGETS
        ]:
            own = [name for name in self.metrics if name.startswith(f"val_{prefix}")]
            first += sorted(own, key=lambda name: name.endswith("_loss"))[:1]
        return list(dict.fromkeys(first + ([] if self.objective.is_cost else [self.objective.by])))
