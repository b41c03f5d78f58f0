"""What a forecast scores that repeats the last value, which any model has to beat."""

import numpy as np

from harness.data.dataset import Array, Dataset, Encoding
from harness.data.labels import figure
from harness.data.sliding import SlidingWindows
from harness.data.targets import ConstantAnswer
from harness.suite.target_names import figure_prefixes


def repeated_answer(dataset: Dataset, name: str, validation: Array) -> ConstantAnswer | None:
    """Returns the scores of repeating the target `name`, or None if the task is no forecast."""
    windows: object = dataset.inputs[0]
    if not isinstance(windows, SlidingWindows):
        return None
    columns = Encoding(**dataset.encoding).by_column(windows.last_steps(validation))
    column, last = next(pair for pair in columns if pair[0].name == name)
    target = dataset.targets[name]
    true = target.values[validation].reshape(len(last), -1)
    if target.classes:
        positions = np.array([column.categories.index(each) for each in target.classes])
        share = float(np.mean(positions[true[:, 0]] == last))
        text = f"Repeating the last value scores {share:.1%} validation accuracy."
        return ConstantAnswer({"val_accuracy": share}, text)
    mae, mse = (float(np.mean(np.abs(true - last[:, np.newaxis]) ** power)) for power in (1, 2))
    text = (
        f"Repeating the last value gives a validation MAE of {figure(mae)} "
        f"and an MSE of {figure(mse)}."
    )
    return ConstantAnswer({"val_mae": mae, "val_mse": mse}, text)


def repeated_scores(dataset: Dataset, validation: Array) -> list[dict[str, float]]:
    """Returns those scores for each target, under the names that its trials give them."""
    return [
        {key.replace("val_", f"val_{prefix}"): score for key, score in answer.scores.items()}
        for name, prefix in figure_prefixes(dataset.targets).items()
        if (answer := repeated_answer(dataset, name, validation))
    ]
