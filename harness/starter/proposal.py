"""The suite that `init` proposes: its models, matrix and criterion, and its commented TOML.

Comments hold none of the user's text, which could break out of them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tomli_w

from harness.data.dataset import Dataset
from harness.data.labels import figure
from harness.starter.baseline import Baseline
from harness.suite.target_names import figure_prefixes

Layers = list[dict[str, Any]]

_NO_LAYERS: Layers = [{"type": "Identity"}]
_STEPS_WANTED = 1500
_LARGE_ROWS = 50_000
_LARGE_VALUES = 10_000_000


def _propose_models(dataset: Dataset) -> dict[str, tuple[str, Layers]]:
    """Returns two models by name, each with a line that describes it."""
    shape, head = dataset.row_shapes[0], _head(dataset)
    flatten: Layers = [{"type": "Flatten"}] if len(shape) > 1 else []
    models = {"linear": ("The simplest model: one to beat.", [*flatten, *head] or _NO_LAYERS)}
    is_image = len(shape) == 3 or (len(shape) == 2 and dataset.form == "images")
    if dataset.texts:
        units = sum(target.units for target in dataset.targets.values())
        width = int(np.clip(2 ** math.ceil(math.log2(4 * units)), 16, 128))
        layers = [_dense(width, "relu"), {"type": "Dropout", "rate": 0.3}, *head]
        models["mlp"] = ("One hidden layer on the TF-IDF weights of the words.", layers)
    elif is_image and min(shape[:2]) >= 4:
        channel: Layers = [{"type": "Reshape", "target_shape": [*shape, 1]}] * (len(shape) == 2)
        layers = [*channel, *_convolutions(2, min(shape[:2])), *flatten, *head]
        models["cnn"] = ("A small convolutional network.", layers)
    elif len(shape) == 2 and shape[0] >= 8:
        layers = [*_convolutions(1, shape[0]), *flatten, *head]
        models["cnn"] = ("A small convolutional network along the first axis.", layers)
    else:
        width = 16 if len(dataset) < 200 else 32 if len(dataset) < 5000 else 64
        layers = [*flatten, _dense(width, "relu"), _dense(width, "relu"), *head]
        models["mlp"] = ("Two hidden layers.", layers)
    return models


def _head(dataset: Dataset) -> Layers:
    """Returns the last layers. Several targets need none, since each is given its own."""
    if len(dataset.targets) > 1:
        return []
    target = dataset.only_target
    activation = {"regression": None, "multiclass": "softmax"}.get(target.kind, "sigmoid")
    reshape: Layers = [{"type": "Reshape", "target_shape": list(target.values.shape[1:])}]
    # Neighbouring steps are so alike that training would hardly undo random weights on them.
    start: dict[str, Any] = (
        {"kernel_initializer": "zeros"} if dataset.encoding.get("forecast") else {}
    )
    if dataset.texts:
        # Without a penalty, Adam learns rare words by heart. This is the linear baseline's own.
        rows = len(dataset) * (target.units if target.kind == "multilabel" else 1)
        penalty = float(f"{(1 if target.kind == 'regression' else 0.05) / rows:.1g}")
        start = {"kernel_regularizer": {"type": "L2", "l2": penalty}}
    return [_dense(target.units, activation) | start, *reshape * (target.values.ndim > 2)]


def _dense(units: int, activation: str | None) -> dict[str, Any]:
    return {"type": "Dense", "units": units} | ({"activation": activation} if activation else {})


def _convolutions(rank: int, side: int) -> Layers:
    """Returns layers that each halve the sides, until few positions are left."""
    count = int(np.clip(math.floor(math.log2(side / 6)), 1, 5))
    layer = {"type": f"Conv{rank}D", "kernel_size": 3, "strides": 2, "padding": "same"}
    return [
        {"type": layer["type"], "filters": min(16 << depth, 64)} | layer | {"activation": "relu"}
        for depth in range(count)
    ]


def propose_matrix(dataset: Dataset, training_rows: int) -> dict[str, Any]:
    """Returns enough steps to converge, and few enough trials that a first run is short."""
    large = len(dataset) > _LARGE_ROWS or dataset.inputs[0].size > _LARGE_VALUES
    batch_size = int(np.clip(2 ** math.floor(math.log2(max(1, training_rows / 25))), 16, 64))
    if len(dataset) > _LARGE_ROWS:
        batch_size = 256
    steps_per_epoch = math.ceil(training_rows / batch_size)
    is_table = dataset.inputs[0].ndim == 2 or dataset.form == "table"
    most_epochs = 60 if is_table else 20
    matrix = {
        "optimizer": ["adam"] if large else ["adam", "rmsprop"],
        "learning_rate": [0.001, 0.01] if is_table else [0.001, 0.003],
        "batch_size": [batch_size],
        "seeds": 3 if large or not is_table else 10,
        "epochs": int(np.clip(_STEPS_WANTED // steps_per_epoch, 5, most_epochs)),
    }
    if dataset.texts:
        # A word's weight moves only in the steps that have the word, so the rates are higher.
        matrix |= {
            "optimizer": ["adam"],
            "learning_rate": [0.003, 0.02],
            "seeds": 3 if large else 5,
        }
        matrix["epochs"] = int(np.clip(_STEPS_WANTED // 2 // steps_per_epoch, 3, 30))
    if dataset.encoding.get("forecast"):
        # At a steady rate, the last steps' noise is often more than the lead over the last value.
        epochs = int(np.clip(2 * _STEPS_WANTED // steps_per_epoch, 5, 100))
        schedule = {"type": "CosineDecay", "decay_steps": epochs * steps_per_epoch, "alpha": 0.01}
        matrix |= {"optimizer": [{"type": "Adam", "schedule": schedule}], "epochs": epochs}
        matrix |= {"learning_rate": [0.003, 0.03], "seeds": 3 if large else 5}
    return matrix


_COMMENTS = {
    "data": "relative to this file",
    "kind": "binary, multiclass, multilabel or regression",
    "positive": "the class that precision, recall and pr_auc are about",
    "class_weight": "rare classes count for more in training",
    "validation": "the share of rows held out",
    "split_by_time": 'the latest rows validate; or replace this line with split = "random"',
    "split": "time (the latest rows validate), random, or tail (the last rows validate)",
    "scale": "standard, pixels or none; fitted on training rows",
    "drop": "columns left out",
    "categories": "one feature for each value",
    "dates": "each gives a trend and its place in the year and the week",
    "text": "each gives the TF-IDF weights of its words and pairs of words",
    "image_size": "height and width",
    "channels": "1 for grey, 3 for colour",
    "seeds": "each draws its own weights, and its own split unless that is fixed",
}
_FORECAST_COMMENTS = {
    "window": "the rows of the past that a model is given",
    "horizon": "how many values it forecasts",
    "split_by_time": "orders the rows; the latest windows validate",
    "split_by_group": "names each row's series",
}
_SPLIT_HINTS = [
    "# If rows are not independent, a random split flatters the scores. Set one of:",
    '# split_by_group = "patient"',
    '# split_by_time = "date"',
]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(toml_pair(key, item) for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")


def toml_pair(key: str, value: Any) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _value(value)


def _lines(table: Mapping[str, Any]) -> list[str]:
    comments = _COMMENTS | (_FORECAST_COMMENTS if "window" in table else {})
    return [
        toml_pair(key, value) + (f"  # {comments[key]}" if key in comments else "")
        for key, value in table.items()
    ]


def suite_text(
    title: str, task: dict[str, Any], dataset: Dataset, matrix: dict[str, Any], baseline: Baseline
) -> str:
    lines = ["# Written by `harness init`. Its guesses stand here: change any that are wrong."]
    lines += [toml_pair("title", title), "", "[task]", *_lines(task)]
    if "scale" not in task:
        default = toml_pair("scale", dataset.default_scale)
        lines.append(f"# {default}  # the default; standard, pixels or none")
    if (
        "target" in task
        and "validation" in task
        and "window" not in task
        and not any("split" in key for key in task)
    ):
        lines += _SPLIT_HINTS
    if len(dataset.targets) > 1:
        lines += ["", "# After a model's layers, each target gets a last layer of its own."]
    for name, (description, layers) in _propose_models(dataset).items():
        lines += ["", f"# {description}", f"[models.{name}]", "layers = ["]
        lines += [*(f"  {_value(layer)}," for layer in layers), "]"]
    lines += ["", "# Every model trains with every combination of these.", "[matrix]"]
    lines += _lines(matrix)
    bound = "at_most" if baseline.metric == "mae" else "at_least"
    prefix = next(iter(figure_prefixes(dataset.targets).values()))
    repeating = baseline.repeating
    lines += [
        "",
        f"# When a trial has converged{', by the first target' * bool(prefix)}. "
        f"A linear model scores {figure(baseline.score)}, "
        + ("" if repeating is None else f"repeating the last value {figure(repeating)}, ")
        + f"and guessing {figure(baseline.guessing)}.",
        "[criterion]",
        *_lines({"metric": f"val_{prefix}{baseline.metric}", bound: baseline.bound}),
    ]
    if repeating is not None:
        better = "lower" if baseline.metric == "mae" else "higher"
        lines += ["", "# The best cell is the most exact, and not the first to meet the criterion."]
        lines += ["[rank]", *_lines({"by": f"val_{prefix}{baseline.metric}", "better": better})]
    return "\n".join(lines) + "\n"
