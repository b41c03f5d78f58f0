"""The validation loss that means the same in every cell, and on both sides of the gate."""

import math
from collections.abc import Callable

from harness.results import TASK_LOSS, Results, TrialResult

_ROUNDING = 1e-4


def comparable_loss(results: Results) -> str:
    """Names the loss that ranks cells and breaks ties where the suite leaves that open."""
    return TASK_LOSS if any(t.task_loss is not None for t in results.trials) else "val_loss"


def losses_differ(trial: TrialResult) -> bool:
    """Tells whether the trial's `val_loss` is something other than the task's loss."""
    return trial.task_loss is not None and not math.isclose(
        trial.task_loss, trial.final_value("val_loss"), rel_tol=_ROUNDING
    )


def with_the_same_loss(base: Results, head: Results) -> tuple[Results, Results, str | None]:
    """Gives both sides a task loss, or neither. A note says how, where only one side had it."""
    if comparable_loss(base) == comparable_loss(head):
        return base, head, None
    sides = {"base": base, "head": head}
    having, lacking = ("base", "head") if comparable_loss(base) == TASK_LOSS else ("head", "base")
    note = f"Only the {having} records {TASK_LOSS}, the loss without penalties or loss weights, so "
    curves = {(t.cell, t.seed): t.history.get("val_loss") for t in sides[lacking].trials}
    # Results may be older than the task loss. Their val_loss then has the same penalties.
    if any(
        losses_differ(trial) and trial.history["val_loss"] == curves.get((trial.cell, trial.seed))
        for trial in sides[having].trials
    ):
        sides[having] = _with_task_loss(sides[having], lambda trial: None)
        note += "both sides are compared by val_loss."
    else:
        # A difference in rounding alone would make unchanged cells look changed.
        sides = {
            name: _with_task_loss(side, _val_loss_unless_it_differs) for name, side in sides.items()
        }
        note += (
            f"the {lacking}'s val_loss stands for it. If the {lacking} has penalties too, an "
            "earlier release saved its results: run it again."
        )
    return sides["base"], sides["head"], note


def _val_loss_unless_it_differs(trial: TrialResult) -> float:
    return trial.final_value(TASK_LOSS if losses_differ(trial) else "val_loss")


def _with_task_loss(results: Results, loss: Callable[[TrialResult], float | None]) -> Results:
    trials = [
        trial if trial.is_broken else trial.model_copy(update={"task_loss": loss(trial)})
        for trial in results.trials
    ]
    return results.replace(trials=trials)
