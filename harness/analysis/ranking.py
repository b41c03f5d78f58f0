"""Each cell's standing over its seeds, and the order of cells."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.analysis.criteria import held
from harness.results import Results, Status, TrialResult
from harness.suite.cells import Cell, select

_BEST_CELLS_TIMED = 2


@dataclass(frozen=True)
class Standing:
    cell: Cell
    seeds: int
    converged: int
    held: int
    diverged: int
    errors: int
    epochs_to_target: float
    steps_to_target: float
    step_time_ms: float | None
    final: dict[str, float]
    """Medians over the seeds that neither diverged nor failed."""

    @property
    def broken(self) -> int:
        return self.diverged + self.errors

    @property
    def seconds_to_target(self) -> float | None:
        return self.step_time_ms and self.steps_to_target * self.step_time_ms / 1000


def median_cost(costs: Sequence[int | None]) -> float:
    """A miss counts as infinite, and is never dropped."""
    return statistics.median(math.inf if cost is None else cost for cost in costs)


def rank(results: Results) -> list[Standing]:
    """The best first. Equal cells keep the matrix's order."""
    criterion = results.suite.criterion

    def order(standing: Standing) -> tuple[float, ...]:
        final = standing.final
        closeness = final.get("val_loss", math.inf)
        if criterion and criterion.stop:
            closeness = 0
        return (-standing.held, standing.steps_to_target, standing.broken, closeness)

    return sorted((_standing(results, cell) for cell in results.cells), key=order)


def best_cell(results: Results) -> Cell | None:
    best = rank(results)[0]
    return best.cell if best.broken < best.seeds else None


def cells_to_time(results: Results) -> list[Cell]:
    """One cell for each step worth timing: the recipe's, the best few, and each model's best."""
    usable = [standing.cell for standing in rank(results) if standing.errors == 0]
    best_of_model = {cell.model.label: cell for cell in reversed(usable)}
    recipe = select(usable, results.suite.recipe) if results.suite.recipe is not None else []
    chosen = [*recipe, *usable[:_BEST_CELLS_TIMED], *best_of_model.values()]
    return list({cell.step_id: cell for cell in chosen}.values())


def _standing(results: Results, cell: Cell) -> Standing:
    trials = results.by_cell[cell.id]
    criterion = results.suite.criterion
    statuses = [trial.status for trial in trials]
    timing = next((t for t in results.timings if t.step_id == cell.step_id), None)
    return Standing(
        cell=cell,
        seeds=len(trials),
        converged=statuses.count(Status.CONVERGED),
        held=sum(held(criterion, trial) for trial in trials) if criterion else 0,
        diverged=statuses.count(Status.DIVERGED),
        errors=statuses.count(Status.ERROR),
        epochs_to_target=median_cost([trial.epochs_to_target for trial in trials]),
        steps_to_target=median_cost([trial.steps_to_target for trial in trials]),
        step_time_ms=statistics.median(timing.samples_ms) if timing else None,
        final=_final_medians(trials),
    )


def _final_medians(trials: list[TrialResult]) -> dict[str, float]:
    finals = [t.final for t in trials if t.status not in (Status.DIVERGED, Status.ERROR)]
    names = finals[0] if finals else ()
    return {name: statistics.median(final[name] for final in finals) for name in names}
