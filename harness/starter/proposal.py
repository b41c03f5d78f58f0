"""The suite that `init` proposes: its models, matrix and criterion, and its commented TOML.

Comments hold none of the user's text, which could break out of them.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tomli_w
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import average_precision_score

from harness.data.dataset import Array, Dataset, Split
from harness.data.findings.least_squares import flat_features
from harness.data.labels import figure
from harness.data.targets import Classes

Layers = list[dict[str, Any]]

_STEPS_WANTED = 1500
_LARGE_ROWS = 50_000
_LARGE_VALUES = 10_000_000


_MOST_ROWS = 20_000
_MOST_VALUES = 10_000_000


@dataclass(frozen=True)
class Baseline:
    metric: str
    score: float
    """A linear model's mean validation score over the splits."""
    deviation: float
    guessing: float
    """The score of a model that ignores its inputs."""

    @property
    def bound(self) -> float:
        """Falls short of the linear model by what the draw of a split alone can move it."""
        if self.metric == "mae":
            slack = np.clip(self.deviation / 2, 0.02 * self.score, 0.1 * self.score)
            # A network cannot match the exact fit to data that has no noise.
            bound = max(self.score + slack, 0.02 * self.guessing)
            if self.score > 0.9 * self.guessing:
                bound = 0.9 * self.guessing
            return float(f"{bound:.3g}")
        reached = self.score - np.clip(self.deviation / 2, 0.005, 0.02)
        # Where a linear model finds nothing, matching it would show nothing.
        return math.floor(max(reached, self.guessing + 0.1 * (1 - self.guessing)) * 1000) / 1000


def measure_baseline(dataset: Dataset, splits: Sequence[Split]) -> Baseline:
    target, metric = dataset.only_target, "mae"
    if isinstance(target, Classes):
        metric = "pr_auc" if target.is_imbalanced else "accuracy"
    most = int(np.clip(_MOST_VALUES // dataset.inputs[0][0].size, 200, _MOST_ROWS))
    scores = []
    for split in splits[: 1 if len(splits[0].train) > most / 2 else None]:
        generator = np.random.default_rng(split.seed)
        train, validation = (
            generator.permutation(r)[:most] for r in (split.train, split.validation)
        )
        x, new_x = (flat_features(dataset, split, rows) for rows in (train, validation))
        y, new_y = target.values[train], target.values[validation]
        if isinstance(target, Classes):
            scores.append(_classify(metric, x, y, new_x, new_y, len(target.classes)))
        else:
            y, new_y = y.reshape(len(y), -1), new_y.reshape(len(new_y), -1)
            answers = RidgeCV(np.logspace(-3, 3, 7)).fit(x, y).predict(new_x).reshape(new_y.shape)
            scores.append([np.abs(given - new_y).mean() for given in (answers, y.mean(axis=0))])
    linear, guessing = np.array(scores, float).T
    return Baseline(metric, float(linear.mean()), float(linear.std()), float(guessing.mean()))


def _classify(
    metric: str, x: Array, y: Array, new_x: Array, new_y: Array, count: int
) -> list[float]:
    """Returns the scores of logistic regression, and of the classes' shares alone."""
    shares = np.tile(np.bincount(y, minlength=count) / len(y), (len(new_y), 1))
    fitted = shares.copy()
    with warnings.catch_warnings(action="ignore"):
        if len(np.unique(y)) > 1:
            model = LogisticRegression(max_iter=100).fit(x, y)
            fitted[:, model.classes_] = model.predict_proba(new_x)
        if metric == "accuracy":
            return [float(np.mean(given.argmax(axis=1) == new_y)) for given in (fitted, shares)]
        positives = [1] if count == 2 else np.unique(new_y).tolist()
        return [
            float(np.mean([average_precision_score(new_y == c, given[:, c]) for c in positives]))
            for given in (fitted, shares)
        ]


def _propose_models(dataset: Dataset) -> dict[str, tuple[str, Layers]]:
    """Returns two models by name, each with a line that describes it."""
    shape, target = dataset.inputs[0].shape[1:], dataset.only_target
    head = [_dense(target.units, {"binary": "sigmoid", "multiclass": "softmax"}.get(target.kind))]
    if target.values.ndim > 2:
        head.append({"type": "Reshape", "target_shape": list(target.values.shape[1:])})
    flatten: Layers = [{"type": "Flatten"}] if len(shape) > 1 else []
    models = {"linear": ("The simplest model: one to beat.", [*flatten, *head])}
    is_image = len(shape) == 3 or (len(shape) == 2 and dataset.form == "images")
    if is_image and min(shape[:2]) >= 4:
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
    is_table = dataset.inputs[0].ndim == 2
    most_epochs = 60 if is_table else 20
    return {
        "optimizer": ["adam"] if large else ["adam", "rmsprop"],
        "learning_rate": [0.001, 0.01] if is_table else [0.001, 0.003],
        "batch_size": [batch_size],
        "seeds": 3 if large or not is_table else 10,
        "epochs": int(np.clip(_STEPS_WANTED // steps_per_epoch, 5, most_epochs)),
    }


_COMMENTS = {
    "data": "relative to this file",
    "kind": "binary, multiclass or regression",
    "positive": "the class that precision, recall and pr_auc are about",
    "class_weight": "rare classes count for more in training",
    "validation": "the share of rows held out",
    "split_by_time": 'the latest rows validate; or replace this line with split = "random"',
    "split": "time (the latest rows validate), random, or tail (the last rows validate)",
    "scale": "standard, pixels or none; fitted on training rows",
    "drop": "columns left out",
    "categories": "one feature for each value",
    "dates": "each gives a trend and its place in the year and the week",
    "image_size": "height and width",
    "channels": "1 for grey, 3 for colour",
    "seeds": "each draws its own weights, and its own split unless that is fixed",
}
_SPLIT_HINTS = [
    "# If rows are not independent, a random split flatters the scores. Set one of:",
    '# split_by_group = "patient"',
    '# split_by_time = "date"',
]


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(key, item) for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")


def _pair(key: str, value: Any) -> str:
    return tomli_w.dumps({key: 0}).removesuffix("0\n") + _value(value)


def _lines(table: Mapping[str, Any]) -> list[str]:
    return [
        _pair(key, value) + (f"  # {_COMMENTS[key]}" if key in _COMMENTS else "")
        for key, value in table.items()
    ]


def suite_text(
    title: str, task: dict[str, Any], dataset: Dataset, matrix: dict[str, Any], baseline: Baseline
) -> str:
    lines = ["# Written by `harness init`. Its guesses stand here: change any that are wrong."]
    lines += [_pair("title", title), "", "[task]", *_lines(task)]
    if "scale" not in task:
        lines.append(
            f"# {_pair('scale', dataset.default_scale)}  # the default; standard, pixels or none"
        )
    if "target" in task and "validation" in task and not any("split" in key for key in task):
        lines += _SPLIT_HINTS
    for name, (description, layers) in _propose_models(dataset).items():
        lines += ["", f"# {description}", f"[models.{name}]", "layers = ["]
        lines += [*(f"  {_value(layer)}," for layer in layers), "]"]
    lines += ["", "# Every model trains with every combination of these.", "[matrix]"]
    lines += _lines(matrix)
    bound = "at_most" if baseline.metric == "mae" else "at_least"
    lines += [
        "",
        f"# When a trial has converged. A linear model scores {figure(baseline.score)}, "
        f"and guessing {figure(baseline.guessing)}.",
        "[criterion]",
        *_lines({"metric": f"val_{baseline.metric}", bound: baseline.bound}),
    ]
    return "\n".join(lines) + "\n"
