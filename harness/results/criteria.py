"""Whether, and when, a trial converged."""

import math
from collections.abc import Mapping, Sequence

from harness.results.records import Status, TrialResult, is_loss
from harness.suite.checks import Criterion

History = Mapping[str, Sequence[float]]


def meets(criterion: Criterion, target: float, value: float) -> bool:
    within = value >= target if criterion.at_least is not None else value <= target
    return within and math.isfinite(value)


def epochs_to_target(criterion: Criterion, target: float, values: Sequence[float]) -> int | None:
    """Returns the first epoch, from 1, that completes `sustained_epochs` in a row on target."""
    streak = 0
    for epoch, value in enumerate(values[: criterion.within_epochs], start=1):
        streak = streak + 1 if meets(criterion, target, value) else 0
        if streak == criterion.sustained_epochs:
            return epoch
    return None


def has_diverged(history: History) -> bool:
    """A trial ends when any loss is not finite. Some may be absent, as NaN, from early phases."""
    last = (values[-1] for name, values in history.items() if is_loss(name))
    return not all(
        map(math.isfinite, (*history.get("loss", ()), *history.get("val_loss", ()), *last))
    )


def judge(
    criterion: Criterion | None, target: float | None, history: History
) -> tuple[Status, int | None]:
    """Returns the status and the epochs to target. A trial that diverges later never converged."""
    if has_diverged(history):
        return Status.DIVERGED, None
    if criterion is None or target is None:
        return Status.FINISHED, None
    epochs = epochs_to_target(criterion, target, history[criterion.judged_metric])
    return (Status.MISSED if epochs is None else Status.CONVERGED), epochs


def held(criterion: Criterion, trial: TrialResult) -> bool:
    """Tells whether the trial converged and was still on target at its last epoch."""
    return (
        trial.status is Status.CONVERGED
        and trial.target is not None
        and meets(criterion, trial.target, trial.final_value(criterion.judged_metric))
    )
