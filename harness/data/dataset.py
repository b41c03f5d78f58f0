"""Data in memory, how raw input became that, and what one seed makes of it.

Workers import this, so it imports neither pandas nor scikit-learn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from harness.data.words import Corpus, SparseRows, Vocabulary
from harness.errors import InputError
from harness.suite.target_names import output_keys

if TYPE_CHECKING:
    from harness.data.targets import Target

Array = NDArray[Any]
PART_WORDS = {"train": "training", "validation": "validation", "test": "test"}


class KeyNeededError(InputError):
    """Bad input whose remedy is a key of `[task]`. `init` adds how it takes one."""


class Restatement(str):
    """A note that says nothing beyond the encoding and the target, which `init` shows whole."""


def arrange(input_names: Sequence[str] | None, per_input: list[Any]) -> Any:
    """Returns a value for each input as a model takes them: alone, in a tuple or by name."""
    if input_names is not None:
        return dict(zip(input_names, per_input, strict=True))
    return per_input[0] if len(per_input) == 1 else tuple(per_input)


Decimal = Literal[".", ","]


class ColumnEncoding(BaseModel):
    """One column of a table, which gives one feature or several."""

    model_config = ConfigDict(frozen=True)

    name: str
    type: Literal["number", "category", "date", "text"]
    categories: list[str] = []
    decimal: Decimal | None = None
    date_format: str | None = None
    time_of_day: bool = False
    terms: int = 0
    """How many TF-IDF features a text gives. They come after the features of all columns."""
    vocabulary: list[str] = []
    """Only an export holds these terms and their `idf`, since each seed has its own."""
    idf: list[float] = []

    @property
    def feature_names(self) -> list[str]:
        if self.type == "category":
            return [f"{self.name}={category}" for category in self.categories]
        if self.type == "number":
            return [self.name]
        if self.type == "text":
            return [f"{self.name} (log of length)"]
        cycles = ["year", "week", "day"][: 3 if self.time_of_day else 2]
        waves = [f"{self.name} ({wave} of {cycle})" for cycle in cycles for wave in ("sin", "cos")]
        return [self.name, *waves]


class Forecast(BaseModel):
    """Says how a table's rows become windows."""

    model_config = ConfigDict(frozen=True)

    window: int
    horizon: int
    time: ColumnEncoding | None
    series: str | None

    @property
    def order(self) -> list[str]:
        """Returns the columns that order the rows: any of the series, and any of the time."""
        return [name for name in (self.series, self.time and self.time.name) if name]


class Encoding(BaseModel):
    """Says how raw input becomes a model's inputs, in values that can be saved as JSON."""

    model_config = ConfigDict(frozen=True)

    source: Literal["table", "images", "arrays"]
    shapes: list[list[int]]
    """For each input, the shape of one row. An image's is height, width and channels."""
    dtypes: list[str]
    input_names: list[str] | None = None
    target: str | None = None
    targets: list[str] = []
    """The columns that the targets were read from, where there are several."""
    columns: list[ColumnEncoding] = []
    """The columns that became features, in the features' order."""
    left_out: dict[str, str] = {}
    """The other columns, with the reason for each."""
    all_columns: list[str] = []
    """In the file's order, which is all that identifies them in a file with no header."""
    header: bool = True
    name_column: str | None = None
    """A column of ids, which names the rows of predictions."""
    separator: str | None = None
    """Set where the suite named it."""
    text_encoding: str | None = None
    """Set where the suite named it, as `encoding`."""
    missing: list[str] = []
    match_case: bool = False
    bit_depth: int = 16
    """How many bits of a 16-bit image are in use."""
    forecast: Forecast | None = None

    @property
    def target_names(self) -> list[str]:
        return self.targets or ([self.target] if self.target else [])

    def by_column(self, inputs: Array) -> Iterator[tuple[ColumnEncoding, Array]]:
        """Yields each of the user's columns as one number a row, which is NaN for a gap."""
        start, inputs = 0, inputs[:, -1] if self.forecast and inputs.ndim > 2 else inputs
        for column in self.columns:
            block = inputs[:, start : (start := start + len(column.feature_names))]
            if column.type == "category":
                yield column, np.where(block.any(axis=1), block.argmax(axis=1), np.nan)
            else:
                yield column, block[:, 0]


def describe_inputs(
    source: Literal["table", "images", "arrays"], inputs: tuple[Any, ...], **details: Any
) -> dict[str, Any]:
    """Returns the value of `Dataset.encoding`."""
    shapes = [list(values.shape[1:]) for values in inputs]
    dtypes = [values.dtype.name for values in inputs]
    return Encoding(source=source, shapes=shapes, dtypes=dtypes, **details).model_dump(mode="json")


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
    """How raw input became `inputs`: an `Encoding`, ready for JSON."""
    indicators: Array | None = None
    """For each feature of a table, whether it stands for one category."""
    texts: tuple[Corpus, ...] = ()
    """A table's free text, whose features each split adds after those in `inputs`."""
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
    def units(self) -> int | dict[str, int]:
        """Returns how many outputs a model needs, by target where there are several."""
        each = {key: self.targets[name].units for name, key in output_keys(self.targets).items()}
        return each if len(each) > 1 else self.only_target.units

    @property
    def input_shapes(self) -> Any:
        """Returns the shape of a row of each input, as a builder takes them."""
        return self.arrange(self.row_shapes)

    @property
    def row_shapes(self) -> list[tuple[int, ...]]:
        """Returns the shape of a row of each input, with the features of any text."""
        if self.texts:
            return [(self.inputs[0].shape[1] + sum(text.width for text in self.texts),)]
        return [values.shape[1:] for values in self.inputs]

    def arrange(self, per_input: list[Any]) -> Any:
        return arrange(self.input_names, per_input)

    @property
    def default_scale(self) -> str:
        form = "images" if self.pixel_table else self.form
        return {"table": "standard", "images": "pixels"}.get(form, "none")

    @property
    def fixed_parts(self) -> dict[str, Array]:
        """Returns the "validation" and "test" rows that are the same for every seed."""
        parts = {"validation": self.validation_rows, "test": self.test_rows}
        return {name: rows for name, rows in parts.items() if rows is not None}

    def with_only(self, target: str) -> "Dataset":
        return replace(self, targets={target: self.targets[target]})

    def doubting(self, *doubts: str) -> "Dataset":
        return replace(self, doubts=(*self.doubts, *doubts))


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
    target_scalings: dict[str, Scaling] = field(default_factory=dict)
    """For each target that may be standardised: one offset for each output, one scale for all."""
    target_weights: dict[str, Array] = field(default_factory=dict)
    """For each target whose classes are weighted, the weight of each class's training rows."""
    vocabularies: tuple[Vocabulary, ...] = ()
    """There is one for each of `Dataset.texts`."""

    @property
    def parts(self) -> dict[str, Array]:
        """Returns the rows of "train", "validation" and, if there are any, "test"."""
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: rows for name, rows in parts.items() if rows is not None}

    def inputs(self, dataset: Dataset, rows: Array) -> list[Array]:
        """Returns the rows as a model sees them."""
        pairs = zip(self.input_scalings, dataset.inputs, strict=True)
        scaled = [scaling.apply(values.take(rows, axis=0)) for scaling, values in pairs]
        for words in self.words(dataset, rows):
            scaled[0] = words.after(scaled[0], np.arange(len(rows)))
        return scaled

    def words(self, dataset: Dataset, rows: Array) -> list[SparseRows]:
        """Returns the TF-IDF features of these rows, for each column of text."""
        pairs = zip(dataset.texts, self.vocabularies, strict=True)
        return [text.weighted(vocabulary, rows) for text, vocabulary in pairs]

    def encoding(self, dataset: Dataset) -> dict[str, Any]:
        """Returns the data's encoding with this seed's vocabularies, as new rows need it."""
        fitted = (
            {"vocabulary": text.spelt(vocabulary), "idf": vocabulary.idf.tolist()}
            for text, vocabulary in zip(dataset.texts, self.vocabularies, strict=True)
        )
        known = dataset.encoding["columns"]
        columns = [each | next(fitted) if each["type"] == "text" else each for each in known]
        return dataset.encoding | {"columns": columns}
