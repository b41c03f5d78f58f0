"""The cells of a suite's matrix, and selections among them."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from harness.errors import InputError, located, unknown
from harness.suite.checks import Where
from harness.suite.fields import OWN, Spec, spell, with_arguments
from harness.suite.schema import Axes, ModelSpec, Suite

MAX_TRIALS = 1_000_000
KERAS_BATCH_SIZE = 32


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
    own: tuple[str, ...] = ()
    """The axes that are left to the user's project.

    The id says "own" for them, so that it outlasts a change of the project. The rate and the batch
    size above are then those that were seen in it, or stand-ins before it has been looked at.
    """

    @cached_property
    def id(self) -> str:
        pair = f"{self.model.label}/{self.optimizer.label}"
        epochs = f"/epochs={self.epochs}" if self.own_epochs else ""
        return f"{pair}/lr={self.axes['learning_rate']}/bs={self.axes['batch_size']}{epochs}"

    @cached_property
    def step_id(self) -> str:
        """Shared by cells whose steps cost the same: rate and epochs play no part in that."""
        return f"{self.model.label}/{self.optimizer.label}/bs={self.axes['batch_size']}"

    @property
    def is_scheduled(self) -> bool:
        return "schedule" in self.optimizer.arguments

    @property
    def pair(self) -> tuple[str, str]:
        """The labels of the model and of the optimizer."""
        return self.model.label, self.optimizer.label

    @cached_property
    def program(self) -> tuple[str, str, float | None]:
        """Shared by cells that one trace can serve. A schedule's rate is part of the trace."""
        rate = self.learning_rate if self.is_scheduled else None
        return *self.pair, rate

    @cached_property
    def axes(self) -> dict[str, Any]:
        return {
            "model": self.model.name,
            **self.model.arguments,
            "optimizer": self.optimizer.label,
            "learning_rate": self.learning_rate,
            "batch_size": self.batch_size,
            "epochs": self.epochs,
        } | dict.fromkeys(self.own, OWN)

    def keys_on(self, axis: str) -> set[Hashable]:
        """Returns the keys by which a selection finds this cell on one of its axes."""
        labels = {self.model.label} if axis == "model" else set()
        return _keys(axis, self.axes[axis]) | labels


def _keys(axis: str, value: Any) -> set[Hashable]:
    """Two values of an axis match if they share a key: they are equal, or are spelt alike."""
    if axis == "optimizer":
        label = Spec.model_validate(value).label if isinstance(value, dict) else spell(value)
        return {label.lower(), re.sub(r"^[^(]*:", "", label.lower())}
    return {_hashable(value), spell(value)}


def _hashable(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return value if isinstance(value, Hashable) else spell(value)


@dataclass(frozen=True)
class Trial:
    cell: Cell
    seed: int


def cells_of(suite: Suite) -> list[Cell]:
    """Returns the grid less `exclude`, then the `include` blocks, in the file's order."""
    matrix = suite.matrix
    with located("matrix"):
        grid = list(_block(suite, Axes(), included=False))
    lookup, excluded = _Lookup(grid), set[int]()
    for index, where in enumerate(matrix.exclude):
        with located(f"matrix.exclude[{index}]"):
            excluded.update(lookup.require(where))
    cells = {cell.id: cell for position, cell in enumerate(grid) if position not in excluded}
    for index, axes in enumerate(matrix.include):
        with located(f"matrix.include[{index}]"):
            for cell in _block(suite, axes, included=True):
                cells.setdefault(cell.id, cell)
            _refuse_too_many(len(cells) * matrix.seeds)
    if not cells:
        raise InputError("matrix.exclude: leaves no cell. Exclude less.")
    return list(cells.values())


def select(cells: Sequence[Cell], where: Where) -> list[Cell]:
    return [cells[position] for position in _Lookup(cells).find(where)]


def require_match(cells: Sequence[Cell], where: Where) -> list[Cell]:
    """Select cells, and refuse an axis or a value that is not in the matrix."""
    return [cells[position] for position in _Lookup(cells).require(where)]


class _Lookup:
    """Finds the positions of the cells that a selection names, without visiting the others."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = cells
        self._axes: dict[str, dict[Hashable, set[int]]] = {}

    def _on(self, axis: str) -> dict[Hashable, set[int]]:
        if axis not in self._axes:
            positions = self._axes[axis] = {}
            for position, cell in enumerate(self._cells):
                for key in cell.keys_on(axis) if axis in cell.axes else ():
                    positions.setdefault(key, set()).add(position)
        return self._axes[axis]

    def _having(self, axis: str, values: Sequence[Any]) -> list[set[int]]:
        known = self._on(axis)
        return [known[key] for value in values for key in _keys(axis, value) if key in known]

    def find(self, where: Where) -> list[int]:
        if not where:
            return list(range(len(self._cells)))
        by_axis = [self._having(axis, values) for axis, values in where.items()]
        fewest, *others = sorted(by_axis, key=lambda sets: sum(map(len, sets)))
        found = set[int]().union(*fewest)
        for sets in others:
            found = set[int]().union(*(found & positions for positions in sets))
        return sorted(found)

    def require(self, where: Where) -> list[int]:
        cells = self._cells
        for axis, values in where.items():
            if not self._on(axis):
                raise InputError(unknown("axis", axis, (a for cell in cells for a in cell.axes)))
            for value in values:
                if not self._having(axis, [value]):
                    present = (spell(cell.axes[axis]) for cell in cells if axis in cell.axes)
                    listed = ", ".join(dict.fromkeys(present))
                    raise InputError(f"no cell has {axis} = {spell(value)}. Choose from {listed}.")
        if found := self.find(where):
            return found
        raise InputError("no cell has all of these values at once. `harness list` shows the cells.")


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
        ((twice, count),) = Counter(getattr(v, "label", v) for v in values).most_common(1)
        if count > 1:
            raise InputError(f"{axis} {twice} is listed twice. Remove one.")
    epochs = axes.epochs or matrix.epochs
    for variant, optimizer, rate, size in itertools.product(variants, *others.values()):
        given = zip(others, (optimizer.type, rate, size), strict=True)
        own = tuple(axis for axis, value in given if value == OWN)
        if own and own[0] != "batch_size":
            _require_own_optimizer(own[0], optimizer, variant.name, suite.models[variant.name])
        rate, size = 0.0 if rate == OWN else rate, KERAS_BATCH_SIZE if size == OWN else size
        yield Cell(variant, optimizer, rate, size, epochs, epochs != matrix.epochs, included, own)


def _require_own_optimizer(axis: str, optimizer: Spec, name: str, model: ModelSpec) -> None:
    if model.builder is None and model.train is None:
        raise InputError(
            f"{axis} is missing. Add it: models.{name} has no builder, and so none of its own."
        )
    if optimizer.type == OWN and optimizer.arguments:
        raise InputError(f'optimizer: "{OWN}" takes no arguments. Name the optimizer instead.')


def _variants(name: str, model: ModelSpec) -> Iterator[Variant]:
    for values in itertools.product(*model.arguments.values()):
        yield Variant(name, dict(zip(model.arguments, values, strict=True)))


def _refuse_too_many(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"{trials:,} trials are more than the limit of {MAX_TRIALS:,}. "
            "Use fewer values or seeds."
        )
