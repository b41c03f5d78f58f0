"""Which epoch a trial's final weights are from, where they are not the last epoch's."""

import math

from harness.results import Results, TrialResult

_ROUNDING = 1e-6


def restored_epoch(results: Results, trial: TrialResult) -> int | None:
    """Returns None where nothing was restored, and for weights of no epoch, such as averages."""
    if trial.restored is None or not results.suite.callback:
        return None
    if trial.restored_epoch is not None:
        return trial.restored_epoch
    # Results that hold no epoch still hold its loss.
    loss, curve = trial.restored["val_loss"], trial.history["val_loss"]
    nearest = min(range(len(curve)), key=lambda index: abs(curve[index] - loss))
    return nearest + 1 if math.isclose(curve[nearest], loss, rel_tol=_ROUNDING) else None
