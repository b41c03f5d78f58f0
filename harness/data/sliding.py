"""Windows over a table's rows, which are cut only when a batch asks for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class SlidingWindows:
    """Stands for an array of shape (windows, steps, features), and holds each step once."""

    table: Array
    starts: Array
    steps: int
    ndim = 3

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.starts), self.steps, self.table.shape[1]

    @property
    def size(self) -> int:
        return len(self.starts) * self.steps * int(self.table.shape[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, windows: int | slice | Array) -> Array:
        return self.table.take(np.add.outer(self.starts[windows], np.arange(self.steps)), axis=0)

    def take(self, windows: Array, axis: int = 0) -> Array:
        return self[windows]

    def last_steps(self, windows: Array | slice = slice(None)) -> Array:
        return np.asarray(self.table[self.starts[windows] + self.steps - 1])

    def rows_in(self, windows: Array) -> Array:
        """Returns the rows of the table that these windows cover."""
        count = len(self.table) + 1
        opened = np.bincount(self.starts[windows], minlength=count)
        closed = np.bincount(self.starts[windows] + self.steps, minlength=count)
        return np.flatnonzero(np.cumsum(opened - closed))
