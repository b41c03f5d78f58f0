"""What a model is to predict: classes, labels or quantities, with their loss, scaling and decoding.

All answer the same questions, so that their callers need not ask which they have. Workers import
this, so it needs NumPy alone.
"""

import math
import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.data.dataset import Array, Scaling, Split
from harness.data.labels import figure, find_class
from harness.errors import InputError, located
from harness.results.records import Meaning
from harness.suite.fields import Spec
from harness.suite.task import Kind, Task

PREDICTION = "prediction"
"""What the answers are called where there is one target or output."""

_LOPSIDED = 0.9
_IMBALANCED = 0.25
"""The rarest class's rows as a share of the commonest's, below which accuracy misleads."""
_CANNOT_SCALE = "task.scale_target: needs a regression with mse or mae as its loss."

# Keras's own metrics, by the names that a suite gives them: the parent of a run cannot ask Keras.
ERRORS_OF_QUANTITIES = (
    *("mae", "mse", "mape", "msle", "meanabsoluteerror", "meansquarederror", "r2score"),
    *("rootmeansquarederror", "meanabsolutepercentageerror", "meansquaredlogarithmicerror"),
)
SCORES_OF_CLASSES = (
    *("accuracy", "binaryaccuracy", "categoricalaccuracy", "sparsecategoricalaccuracy"),
    *("topkcategoricalaccuracy", "sparsetopkcategoricalaccuracy", "auc", "prauc", "acc"),
    *("precision", "recall", "precisionatrecall", "recallatprecision", "f1score", "fbetascore"),
)


@dataclass(frozen=True)
class ConstantAnswer:
    """Holds what a model scores that ignores its inputs, as a mean over seeds."""

    scores: dict[str, float]
    text: str
    misleading: bool = False


@dataclass(frozen=True)
class _Target:
    values: Array
    classes: tuple[str, ...] = ()
    kind: Kind = "regression"
    one_hot: bool = False
    """Whether the source's targets were one-hot, as the user's own loss will expect them."""
    notes: tuple[str, ...] = ()
    """What the reader decided about it that the suite did not say."""

    @property
    def units(self) -> int:
        """Returns how many units a model's last layer needs."""
        return 1 if self.kind == "binary" else len(self.classes)

    @property
    def shape(self) -> tuple[int, ...]:
        """Returns the shape that a model's output has for each row."""
        return (self.units,)

    @property
    def activation(self) -> str | None:
        """Returns the activation that suits a model's last layer."""
        return {"multiclass": "softmax", "regression": None}.get(self.kind, "sigmoid")

    def metrics(self, task: Task) -> list[Spec]:
        return task.metrics_for(self.kind)

    def is_scored_by(self, metric: Spec) -> bool:
        """Returns False for one of Keras's metrics that is meant for another kind of target."""
        others = SCORES_OF_CLASSES if self.kind == "regression" else ERRORS_OF_QUANTITIES
        return metric.is_custom or metric.name.replace("_", "") not in others

    def first_values(self, rows: Array) -> Array:
        """Returns one number for each row, as a plot needs."""
        return self.values[rows].reshape(len(rows), -1)[:, 0]

    def loss(self, task: Task, units: int) -> Spec:
        return task.loss_for(self.kind)

    def takes_one_hot(self, task: Task, units: int) -> bool:
        return False

    def fit_scaling(self, task: Task, train: Array) -> Scaling | None:
        if task.scale_target:
            raise InputError(_CANNOT_SCALE)
        return None

    def fit_weights(self, task: Task, train: Array) -> Array | None:
        if task.class_weight is not None:
            what = "a regression" if self.kind == "regression" else "multi-label"
            raise InputError(f"task.class_weight: needs classes, and this is {what}. Remove it.")
        return None

    @property
    def own_labels(self) -> Array:
        """Returns the classes, as whole numbers or booleans where the user's column holds such."""
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in self.classes)
        labels = np.array(self.classes, dtype=np.int64 if whole else str)
        return np.asarray(labels == "True") if set(self.classes) == {"False", "True"} else labels

    def _each_class(self, answers: Array, meaning: Meaning, name: str) -> dict[str, Array]:
        start = f"{'score' if meaning == 'scores' else 'p'}({name}{'=' * bool(name)}"
        return {f"{start}{label})": answers[:, place] for place, label in enumerate(self.classes)}


@dataclass(frozen=True)
class Classes(_Target):
    """Holds each row's position in `classes`. Of two classes, the second is the positive one."""

    kind: Kind = "multiclass"

    @property
    def is_imbalanced(self) -> bool:
        counts = np.bincount(self.values)
        # With many classes, one stray row does not make the others lopsided.
        usual = counts.min() if len(counts) == 2 else np.median(counts)
        return bool(usual < _IMBALANCED * counts.max())

    def counts(self, rows: Array | slice = slice(None)) -> Array:
        return np.bincount(self.values[rows], minlength=len(self.classes))

    def strata(self, rows: Array) -> Array | None:
        """Returns a number for each row, each of which a split spreads evenly over its sides."""
        return self.values[rows]

    @property
    def description(self) -> str:
        return f"{len(self.classes)} classes"

    def takes_output(self, shape: tuple[int, ...]) -> bool:
        return len(shape) <= 1 and math.prod(shape) in (self.units, len(self.classes))

    def loss(self, task: Task, units: int) -> Spec:
        """Returns the loss for a model with so many outputs: two classes may have one or two."""
        return task.loss_for("binary" if units == 1 else "multiclass")

    def takes_one_hot(self, task: Task, units: int) -> bool:
        """Returns whether the loss of such a model takes one-hot labels."""
        loss = self.loss(task, units)
        if loss.is_custom:
            return units > 1 and (self.one_hot if task.one_hot is None else task.one_hot)
        # Only its name tells which labels one of Keras's losses takes.
        return units > 1 and "sparse" not in loss.name

    def fit_weights(self, task: Task, train: Array) -> Array | None:
        """Returns the weight of each class's training rows."""
        if task.class_weight is None:
            return None
        weights = np.ones(len(self.classes))
        named: Any = task.class_weight
        if isinstance(named, dict):
            with located("task.class_weight"):
                for label, weight in named.items():
                    weights[find_class(label, self.classes)] = weight
        else:
            # scikit-learn's "balanced", which here allows a class with no training rows.
            counts = self.counts(train)
            np.divide(len(train) / np.count_nonzero(counts), counts, weights, where=counts > 0)
        return weights

    def labels(
        self, values: Array, scaling: Scaling | None, shape: tuple[int, ...], one_hot: bool
    ) -> Array:
        """Returns some rows' values as the loss takes them, beside outputs of this shape."""
        if one_hot:
            return np.asarray(values[:, np.newaxis] == np.arange(len(self.classes)), np.float32)
        if shape in ((), (1,)):
            return values.astype(np.float32).reshape(-1, *shape)
        return values.astype(np.int32)

    @np.errstate(all="ignore")
    def decode(self, outputs: Array, meaning: Meaning, scaling: Scaling | None) -> Array:
        """Returns the answers: for each row, one probability or score a class."""
        outputs = outputs.astype(np.float64).reshape(len(outputs), -1)
        one_unit = outputs.shape[1] == 1
        if meaning != "logits":
            return np.hstack([1 - outputs, outputs]) if one_unit else outputs
        logits = np.hstack([np.zeros_like(outputs), outputs]) if one_unit else outputs
        return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)))

    def columns(self, answers: Array, meaning: Meaning, name: str = "") -> dict[str, Array]:
        """Returns a table of the answers in the user's labels. One of several has its `name`."""
        likeliest = self.own_labels[answers.argmax(axis=1)]
        return {name or PREDICTION: likeliest} | self._each_class(answers, meaning, name)

    def constant_answer(self, task: Task, splits: Sequence[Split]) -> ConstantAnswer:
        guesses = [int(self.counts(split.train).argmax()) for split in splits]
        held_out = [self.values[split.validation] for split in splits]
        share = float(np.mean([np.mean(y == c) for y, c in zip(held_out, guesses, strict=True)]))
        named = f', "{self.classes[guesses[0]]}",' if len(set(guesses)) == 1 else ""
        text = (
            f"Always answering the most common training class{named} scores {share:.1%} "
            "validation accuracy."
        )
        scores = {"val_accuracy": share, "val_auc": 0.5}
        metrics = [spec.name for spec in self.metrics(task)]
        if self.kind == "binary":
            scores["val_pr_auc"] = float(np.mean([y.mean() for y in held_out]))
            if "pr_auc" in metrics:
                text += f" Guessing scores a pr_auc of {scores['val_pr_auc']:.3f}."
        if misleading := share >= _LOPSIDED and metrics == ["accuracy"]:
            text += ' Accuracy says little here. Add "pr_auc" to the metrics.'
        return ConstantAnswer(scores, text, misleading)


@dataclass(frozen=True)
class Labels(_Target):
    """Holds for each row a 0 or 1 for each of `classes`. A row may have any number of labels."""

    kind: Kind = "multilabel"
    is_imbalanced = False

    def counts(self, rows: Array | slice = slice(None)) -> Array:
        return np.asarray(self.values[rows].sum(axis=0, dtype=np.int64))

    def strata(self, rows: Array) -> Array | None:
        """Returns each row's rarest label, so that rare labels reach both sides of a split."""
        flags = self.values[rows][:, np.argsort(self.counts(rows), kind="stable")]
        return np.where(flags.any(axis=1), flags.argmax(axis=1), self.units)

    @property
    def description(self) -> str:
        return f"{self.units} labels"

    def takes_output(self, shape: tuple[int, ...]) -> bool:
        return shape == self.shape

    def labels(
        self, values: Array, scaling: Scaling | None, shape: tuple[int, ...], one_hot: bool
    ) -> Array:
        return values.astype(np.float32)

    def decode(self, outputs: Array, meaning: Meaning, scaling: Scaling | None) -> Array:
        """Returns the answers: for each row, one probability or score a label."""
        outputs = outputs.astype(np.float64)
        return np.exp(-np.logaddexp(0, -outputs)) if meaning == "logits" else outputs

    def given(self, answers: Array, meaning: Meaning) -> Array:
        """Returns which labels each row gets."""
        return answers > (0 if meaning == "scores" else 0.5)

    def columns(self, answers: Array, meaning: Meaning, name: str = "") -> dict[str, Array]:
        """Returns each row's list of the labels that are likelier than not, and each chance."""
        chosen, labels = np.empty(len(answers), object), self.own_labels
        for row, flags in enumerate(self.given(answers, meaning)):
            chosen[row] = labels[flags].tolist()
        return {name or PREDICTION: chosen} | self._each_class(answers, meaning, name)

    def constant_answer(self, task: Task, splits: Sequence[Split]) -> ConstantAnswer:
        shares = np.array([self.values[split.validation].mean(axis=0) for split in splits])
        guesses = np.array([2 * self.counts(split.train) > len(split.train) for split in splits])
        accuracy = float(np.where(guesses, shares, 1 - shares).mean())
        varying = shares[(shares > 0) & (shares < 1)]
        pr_auc = float(varying.mean()) if len(varying) else math.nan
        text = (
            f"Always answering the labels that most training rows have scores {accuracy:.1%} "
            f"validation accuracy, label by label. Guessing scores a pr_auc of {pr_auc:.3f}."
        )
        accuracies = {"accuracy", "binary_accuracy", "binaryaccuracy"}
        names = {spec.name for spec in self.metrics(task)}
        if misleading := accuracy >= _LOPSIDED and names <= accuracies:
            text += ' Accuracy says little here. Add "pr_auc" to the metrics.'
        scores = {"val_accuracy": accuracy, "val_binary_accuracy": accuracy}
        return ConstantAnswer(scores | {"val_auc": 0.5, "val_pr_auc": pr_auc}, text, misleading)


@dataclass(frozen=True)
class Quantities(_Target):
    """Holds a number, or an array of numbers, for each row."""

    is_imbalanced = False

    @property
    def units(self) -> int:
        return math.prod(self.values.shape[1:])

    def strata(self, rows: Array) -> Array | None:
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:] or (1,)

    @property
    def description(self) -> str:
        return "a quantity" if self.units == 1 else "quantities"

    def takes_output(self, shape: tuple[int, ...]) -> bool:
        return math.prod(shape) == self.units

    def fit_scaling(self, task: Task, train: Array) -> Scaling | None:
        # Late, since it would slow every worker's start.
        from sklearn.preprocessing import StandardScaler

        if task.scale_target and task.loss_degree is None:
            raise InputError(_CANNOT_SCALE)
        wanted = task.scale != "none" if task.scale_target is None else task.scale_target
        if task.loss_degree is None or not wanted:
            return None
        scaler = StandardScaler().fit(self.values[train].reshape(len(train), -1))
        # One scale for all outputs keeps their weights in the loss as they were.
        return Scaling(offset=scaler.mean_, scale=np.sqrt(np.mean(scaler.scale_**2)))

    def labels(
        self, values: Array, scaling: Scaling | None, shape: tuple[int, ...], one_hot: bool
    ) -> Array:
        if scaling is not None:
            values = scaling.apply(values.reshape(len(values), -1))
        return values.astype(np.float32).reshape(-1, *shape)

    @np.errstate(all="ignore")
    def decode(self, outputs: Array, meaning: Meaning, scaling: Scaling | None) -> Array:
        """Returns the answers: for each row, its values in the target's units."""
        outputs = outputs.astype(np.float64).reshape(len(outputs), -1)
        return scaling.undo(outputs) if scaling else outputs

    def columns(self, answers: Array, meaning: Meaning, name: str = "") -> dict[str, Array]:
        return columns_of(name or PREDICTION, answers)

    def constant_answer(self, task: Task, splits: Sequence[Split]) -> ConstantAnswer:
        errors = [
            self.values[split.validation] - self.values[split.train].mean(axis=0, dtype=float)
            for split in splits
        ]
        mae, mse = (float(np.mean([np.mean(np.abs(e) ** p) for e in errors])) for p in (1, 2))
        text = (
            f"Always answering the training mean gives a validation MAE of {figure(mae)} "
            f"and an MSE of {figure(mse)}."
        )
        return ConstantAnswer({"val_mae": mae, "val_mse": mse}, text)


Target = Classes | Labels | Quantities


def columns_of(name: str, values: Array) -> dict[str, Array]:
    """Gives each of a row's values a column, but keeps a mask or a sequence whole, in one."""
    flat = values.reshape(len(values), -1)
    if flat.shape[1] == 1:
        return {name: flat[:, 0]}
    if flat.shape[1] in values.shape[1:]:
        return {f"{name}_{place}": column for place, column in enumerate(flat.T)}
    return {name: values}


def about(name: str, targets: Sized, text: str) -> str:
    """Returns a sentence about one target, which names the target where there are several."""
    return f'Target "{name}": {text}' if len(targets) > 1 else text
