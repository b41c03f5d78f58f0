"""The data of a custom task, which reaches Keras as the user gave it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from harness.data.dataset import Array, Dataset
from harness.data.nested import arrays_in, mapped, row_count, take_rows, unpacked

PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Reloaded:
    """Describes data that each trial gets from a call of the loader of its own."""

    reason: str
    takes_batch_size: bool
    pipelines: tuple[str, ...] = ()
    """These parts are pipelines, and the others are arrays."""
    batch_size: int | None = None
    """This is the size of a training pipeline's own batches."""
    steps: int | None = None
    """An epoch has this many of those."""


@dataclass(frozen=True)
class CustomData(Dataset):
    """Rows are numbered through the parts in turn. `inputs` and `targets` serve only to split."""

    parts: dict[str, Any] = field(default_factory=dict)
    """Each is all of a part's rows as one batch. Of a pipeline, it is the first batch."""
    counts: dict[str, int] = field(default_factory=dict)
    outputs: Any = None
    """A builder that asks for the number of outputs gets this."""
    reloaded: Reloaded | None = None
    whole_batches: tuple[int, ...] = ()
    """Models have these fixed batch sizes, by which parts must divide that the harness makes."""
    common_batch_size: int | None = None
    """Where cells differ in their batch size, the loss that ranks them is taken at this one."""

    def __len__(self) -> int:
        return sum(self.counts.values())

    @property
    def units(self) -> Any:
        return self.outputs

    @property
    def input_shapes(self) -> Any:
        return mapped(lambda values: values.shape[1:] or (1,), unpacked(self.parts["train"])[0])

    @property
    def row_shapes(self) -> list[tuple[int, ...]]:
        return [values.shape[1:] or (1,) for values in arrays_in(unpacked(self.parts["train"])[0])]

    @cached_property
    def _starts(self) -> dict[str, int]:
        starts = np.cumsum([0, *self.counts.values()]).tolist()
        return dict(zip(self.counts, starts, strict=False))

    def part_of(self, rows: Array) -> str:
        return next(part for part, start in reversed(self._starts.items()) if rows[0] >= start)

    def rows_of(self, part: str) -> Array:
        start = self._starts.get(part, 0)
        return np.arange(start, start + self.counts.get(part, 0), dtype=np.int32)

    def batch(self, rows: Array, floatx: str) -> Any:
        """Returns rows of one part. A pipeline's first batch stands in for all of its rows."""
        part = self.part_of(rows)
        places = (rows - self._starts[part]) % row_count(self.parts[part])
        return take_rows(self.parts[part], places, floatx)
