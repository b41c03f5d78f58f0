"""Which recorded figure stands for a metric, and which epoch's weights a final figure is of."""

import math
from collections.abc import Sequence

from harness.results.records import TASK_LOSS, Results, TrialResult
from harness.suite.checks import Check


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


_SAME_WEIGHTS = 1e-6


def restored_epoch(results: Results, trial: TrialResult) -> int | None:
    """Returns None where nothing was restored, and for weights of no epoch, such as averages."""
    if trial.restored is None or not results.outline.has_callbacks:
        return None
    if trial.restored_epoch is not None:
        return trial.restored_epoch
    # Results that hold no epoch still hold its loss.
    loss, curve = trial.restored["val_loss"], trial.history["val_loss"]
    nearest = min(range(len(curve)), key=lambda index: abs(curve[index] - loss))
    return nearest + 1 if math.isclose(curve[nearest], loss, rel_tol=_SAME_WEIGHTS) else None


_ROUNDING = 1e-4


def comparable_loss(results: Results) -> str:
    """Names the loss that ranks cells and breaks ties where the suite leaves that open."""
    return TASK_LOSS if any(t.task_loss is not None for t in results.trials) else "val_loss"


def losses_differ(trial: TrialResult) -> bool:
    """Tells whether the trial's `val_loss` is something other than the task's loss."""
    return trial.task_loss is not None and not math.isclose(
        trial.task_loss, trial.final_value("val_loss"), rel_tol=_ROUNDING
    )
