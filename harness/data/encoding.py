"""How raw input becomes a model's inputs, as plain values that can be saved as JSON."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from harness.data.dataset import Array

Decimal = Literal[".", ","]


class ColumnEncoding(BaseModel):
    """One column of a table, which gives one feature or several."""

    model_config = ConfigDict(frozen=True)

    name: str
    type: Literal["number", "category", "date"]
    categories: list[str] = []
    decimal: Decimal | None = None
    date_format: str | None = None
    time_of_day: bool = False

    @property
    def feature_names(self) -> list[str]:
        if self.type == "category":
            return [f"{self.name}={category}" for category in self.categories]
        if self.type == "number":
            return [self.name]
        cycles = ["year", "week", "day"][: 3 if self.time_of_day else 2]
        waves = [f"{self.name} ({wave} of {cycle})" for cycle in cycles for wave in ("sin", "cos")]
        return [self.name, *waves]


class Encoding(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: Literal["table", "images", "arrays"]
    shapes: list[list[int]]
    """For each input, the shape of one row. An image's is height, width and channels."""
    dtypes: list[str]
    input_names: list[str] | None = None
    target: str | None = None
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

    def by_column(self, inputs: Array) -> Iterator[tuple[ColumnEncoding, Array]]:
        """Yields each of the user's columns as one number a row, which is NaN for a gap."""
        start = 0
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
