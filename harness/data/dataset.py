"""Data in memory, and what one seed makes of it. Workers import this, so it needs NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from harness.errors import InputError

if TYPE_CHECKING:
    from harness.data.targets import Target

Array = NDArray[Any]


class KeyNeededError(InputError):
    """Bad input whose remedy is a key of `[task]`. `init` adds how it takes one."""


class Restatement(str):
    """A note that says nothing beyond the encoding and the target, which `init` shows whole."""


def arrange(input_names: Sequence[str] | None, per_input: list[Any]) -> Any:
    """Returns a value for each input as a model takes them: alone, in a tuple or by name."""
    if input_names is not None:
        return dict(zip(input_names, per_input, strict=True))
    return per_input[0] if len(per_input) == 1 else tuple(per_input)


@dataclass(frozen=True)
class Dataset:
    """Every row of a task, before splitting and scaling."""

    inputs: tuple[Array, ...]
    """One array for each input of the model."""
    targets: dict[str, "Target"]
    """What a model is to predict, by name."""
    form: Literal["table", "images", "arrays"]
    feature_names: tuple[str, ...] = ()
    input_names: tuple[str, ...] | None = None
    """Set where the model takes its inputs as a dictionary."""
    validation_rows: Array | None = None
    """Set where the validation rows are the same for every seed."""
    test_rows: Array | None = None
    unused_rows: Array | None = None
    """Windows that share values with validation rows, and so belong to no part."""
    split_keys: dict[str, str] = field(default_factory=dict)
    """Where the reader chose a split by time, the key of `[task]` that asks for that split."""
    split_columns: tuple[str, ...] = ()
    """The columns that a table is split by, and that give no features."""
    credit: str = ""
    encoding: dict[str, Any] = field(default_factory=dict)
    """How raw input became `inputs`: a `harness.data.encoding.Encoding`, ready for JSON."""
    indicators: Array | None = None
    """For each feature of a table, whether it stands for one category."""
    pixel_table: bool = False
    """Whether the columns of a table are the pixels of an image."""
    groups: Array | None = None
    """For each row that is split, a number that it shares with those that stay on its side."""
    copies: Array | None = None
    """For each row, a number that it shares with the rows of identical inputs, if any repeat."""
    notes: tuple[str, ...] = ()
    """What the reader decided that the suite did not say. These are saved, so quote no row."""
    doubts: tuple[str, ...] = ()
    """What the reader saw that makes the validation or test rows no fair test."""

    def __len__(self) -> int:
        return len(self.inputs[0])

    @property
    def only_target(self) -> "Target":
        """Returns the task's target. Code that cannot serve several gets it here."""
        [target] = self.targets.values()
        return target

    @property
    def input_shapes(self) -> Any:
        """Returns the shape of a row of each input, as a builder takes them."""
        return self.arrange([values.shape[1:] for values in self.inputs])

    def arrange(self, per_input: list[Any]) -> Any:
        return arrange(self.input_names, per_input)


@dataclass(frozen=True)
class Scaling:
    """Fitted preprocessing: fill the gaps, subtract `offset`, divide by `scale`."""

    offset: Array | None = None
    scale: Array | None = None
    fill: Array | None = None

    def apply(self, values: Array) -> Array:
        if self.fill is not None:
            values = np.where(np.isnan(values), self.fill, values)
        if self.offset is not None:
            values = values - self.offset
        if self.scale is not None:
            values = values / self.scale
        return values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values

    def undo(self, values: Array) -> Array:
        if self.scale is not None:
            values = values * self.scale
        return values if self.offset is None else values + self.offset


@dataclass(frozen=True)
class Split:
    """One seed's rows, and the preprocessing fitted on its training rows."""

    seed: int
    train: Array
    validation: Array
    test: Array | None
    input_scalings: tuple[Scaling, ...]
    target_scaling: Scaling | None = None
    """Where a regression target is standardised: one offset for each output, one scale for all."""
    class_weights: Array | None = None
    """For each class, the weight of its training rows."""

    @property
    def parts(self) -> dict[str, Array]:
        """Returns the rows of "train", "validation" and, if there are any, "test"."""
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: rows for name, rows in parts.items() if rows is not None}

    def inputs(self, dataset: Dataset, rows: Array) -> list[Array]:
        """Returns the rows as a model sees them."""
        pairs = zip(self.input_scalings, dataset.inputs, strict=True)
        return [scaling.apply(values.take(rows, axis=0)) for scaling, values in pairs]
