"""Which recorded figure a check or a ranking reads for a metric of the training rows."""

from harness.results import Results


def figure_of(results: Results, metric: str) -> str:
    """Names the inference-mode figure, such as `train_mae` for `mae`, where trials recorded it."""
    recorded = next((trial.history for trial in results.trials if trial.history), {})
    return f"train_{metric}" if f"train_{metric}" in recorded else metric


def running_means(results: Results) -> list[str]:
    """Lists the metrics that judge cells and are recorded only as Keras's running means."""
    if not any(trial.history for trial in results.trials):
        return []
    return [name for name in results.suite.training_metrics if figure_of(results, name) == name]
