"""The cells of a suite's matrix, and selections among them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from harness.errors import InputError, located, unknown
from harness.suite.checks import Where
from harness.suite.fields import Spec, spell, with_arguments
from harness.suite.schema import Axes, ModelSpec, Suite

MAX_TRIALS = 1_000_000


@dataclass(frozen=True)
class Variant:
    """A model of the suite, with one value for each of its builder's arguments."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def label(self) -> str:
        return with_arguments(self.name, self.arguments)


@dataclass(frozen=True)
class Cell:
    """One point of the matrix."""

    model: Variant
    optimizer: Spec
    learning_rate: float
    batch_size: int
    epochs: int
    own_epochs: bool = False
    """Whether `epochs` differs from the matrix's, and so stands in the id."""
    included: bool = False
    """Whether it comes from `matrix.include`, and so lies outside the grid."""

    @cached_property
    def id(self) -> str:
        pair = f"{self.model.label}/{self.optimizer.label}"
        epochs = f"/epochs={self.epochs}" if self.own_epochs else ""
        return f"{pair}/lr={self.learning_rate}/bs={self.batch_size}{epochs}"

    @cached_property
    def step_id(self) -> str:
        """Shared by cells whose steps cost the same: rate and epochs play no part in that."""
        return f"{self.model.label}/{self.optimizer.label}/bs={self.batch_size}"

    @property
    def is_scheduled(self) -> bool:
        return "schedule" in self.optimizer.arguments

    @cached_property
    def program(self) -> tuple[str, str, float | None]:
        """Shared by cells that one trace can serve. A schedule's rate is part of the trace."""
        rate = self.learning_rate if self.is_scheduled else None
        return self.model.label, self.optimizer.label, rate

    @cached_property
    def axes(self) -> dict[str, Any]:
        return {
            "model": self.model.name,
            **self.model.arguments,
            "optimizer": self.optimizer.label,
            "learning_rate": self.learning_rate,
            "batch_size": self.batch_size,
            "epochs": self.epochs,
        }

    def matches(self, where: Where) -> bool:
        return all(
            axis in self.axes and any(self._has(axis, value) for value in values)
            for axis, values in where.items()
        )

    def _has(self, axis: str, value: Any) -> bool:
        if axis == "optimizer":
            label = Spec.model_validate(value).label if isinstance(value, dict) else spell(value)
            return label.lower().rpartition(":")[2] == self.optimizer.label.lower()
        if axis == "model" and value == self.model.label:
            return True
        return bool(value == self.axes[axis]) or spell(value) == spell(self.axes[axis])


@dataclass(frozen=True)
class Trial:
    cell: Cell
    seed: int


def cells_of(suite: Suite) -> list[Cell]:
    """The grid less `exclude`, then the `include` blocks, in the file's order."""
    matrix = suite.matrix
    with located("matrix"):
        grid = list(_block(suite, Axes(), included=False))
    for index, where in enumerate(matrix.exclude):
        with located(f"matrix.exclude[{index}]"):
            require_match(grid, where)
    cells = {cell.id: cell for cell in grid if not any(map(cell.matches, matrix.exclude))}
    for index, axes in enumerate(matrix.include):
        with located(f"matrix.include[{index}]"):
            for cell in _block(suite, axes, included=True):
                cells.setdefault(cell.id, cell)
            _refuse_too_many(len(cells) * matrix.seeds)
    if not cells:
        raise InputError("matrix.exclude: leaves no cell. Exclude less.")
    return list(cells.values())


def select(cells: Sequence[Cell], where: Where) -> list[Cell]:
    return [cell for cell in cells if cell.matches(where)]


def require_match(cells: Sequence[Cell], where: Where) -> list[Cell]:
    """Select cells, and refuse an axis or a value that is not in the matrix."""
    for axis, values in where.items():
        present = [spell(cell.axes[axis]) for cell in cells if axis in cell.axes]
        if not present:
            raise InputError(unknown("axis", axis, (a for cell in cells for a in cell.axes)))
        for value in values:
            if not any(cell.matches({axis: [value]}) for cell in cells):
                listed = ", ".join(dict.fromkeys(present))
                raise InputError(f"no cell has {axis} = {spell(value)}. Choose from {listed}.")
    selected = select(cells, where)
    if not selected:
        raise InputError("no cell has all of these values at once. `harness list` shows the cells.")
    return selected


def _block(suite: Suite, axes: Axes, included: bool) -> Iterator[Cell]:
    matrix = suite.matrix
    names = axes.model or matrix.model or list(suite.models)
    for name in names:
        if name not in suite.models:
            raise InputError(unknown("model", name, suite.models))
    others: dict[str, list[Any]] = {
        axis: getattr(axes, axis) or getattr(matrix, axis)
        for axis in ("optimizer", "learning_rate", "batch_size")
    }
    count = sum(math.prod(map(len, suite.models[name].arguments.values())) for name in names)
    _refuse_too_many(count * math.prod(map(len, others.values())) * matrix.seeds)
    variants = [variant for name in names for variant in _variants(name, suite.models[name])]
    for axis, values in {"model": variants, **others}.items():
        labels = [getattr(value, "label", value) for value in values]
        if len(set(labels)) < len(labels):
            twice = next(label for label in labels if labels.count(label) > 1)
            raise InputError(f"{axis} {twice} is listed twice. Remove one.")
    epochs = axes.epochs or matrix.epochs
    for variant, optimizer, rate, batch_size in itertools.product(variants, *others.values()):
        yield Cell(variant, optimizer, rate, batch_size, epochs, epochs != matrix.epochs, included)


def _variants(name: str, model: ModelSpec) -> Iterator[Variant]:
    for values in itertools.product(*model.arguments.values()):
        yield Variant(name, dict(zip(model.arguments, values, strict=True)))


def _refuse_too_many(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"{trials:,} trials are more than the limit of {MAX_TRIALS:,}. "
            "Use fewer values or seeds."
        )
