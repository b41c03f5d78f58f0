"""What results keep of their suite, in forms that load whatever today's schema would refuse."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WrapValidator,
    create_model,
)
from pydantic_core import to_json

from harness.suite.cells import Cell, Variant
from harness.suite.checks import Check, Criterion, Rank, Thresholds, Where
from harness.suite.fields import Spec, code_name, spell
from harness.suite.judging import Way, by_plain_name, direction_of, directions_of, stated_directions
from harness.suite.schema import Suite
from harness.suite.task import Kind


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


def tables_of(suite: Suite) -> dict[str, Any]:
    """Returns the suite as plain tables, with names in place of Python's functions and data."""
    return dict(json.loads(suite.model_dump_json(exclude_none=True, fallback=code_name)))


@cache
def _types_of(table: type[BaseModel]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: (field.annotation, ... if field.is_required() else None)
        for name, field in table.model_fields.items()
    }
    return create_model(table.__name__, **fields)


def _as_saved(table: type[BaseModel]) -> WrapValidator:
    """Reads a table's known keys by their types alone: its rules are for suites yet to be run."""

    def read(given: object, _validate: object) -> BaseModel:
        if isinstance(given, table):
            return given
        typed = _types_of(table).model_validate(given)
        return table.model_construct(**typed.model_dump(exclude_unset=True))

    return WrapValidator(read)


class Outline(Record):
    """Holds all that analysis, reports and the gate read of a suite."""

    title: str | None = None
    notes: list[str] = Field(default_factory=list)
    recipe: Where | None = None
    criterion: Annotated[Criterion, _as_saved(Criterion)] | None = None
    rank: Annotated[Rank, _as_saved(Rank)] | None = None
    checks: list[Annotated[Check, _as_saved(Check)]] = Field(default_factory=list)
    thresholds: Annotated[Thresholds, _as_saved(Thresholds)]
    loss: str
    """This is the label of the loss that was trained with."""
    directions: dict[str, Way]
    """This says which way is better for each of Keras's own metrics that the task lists."""
    seeds: int
    epochs: int
    """Cells train for this many, unless they have their own number."""
    has_callbacks: bool
    made_up_rows: bool

    @classmethod
    def of(cls, suite: Suite, kind: dict[str, Kind] | Kind) -> Self:
        """`kind` is by target where there are several."""
        task = suite.task
        kinds = kind if isinstance(kind, dict) else {next(iter(task.named_targets), "y"): kind}
        tasks = task.for_targets(list(kinds))
        return cls(
            title=suite.title,
            notes=suite.notes,
            recipe=suite.recipe,
            criterion=suite.criterion,
            rank=suite.rank,
            checks=suite.check,
            thresholds=suite.compare or Thresholds(),
            loss=" + ".join(tasks[name].loss_for(each).label for name, each in kinds.items()),
            directions=directions_of(task, kinds),
            seeds=suite.matrix.seeds,
            epochs=suite.matrix.epochs,
            has_callbacks=bool(suite.callback),
            made_up_rows=suite.task.is_made_up,
        )

    def knowing(self, ways: Mapping[str, Way]) -> Self:
        """Returns the outline with the directions that a model's own metrics gave."""
        return self.model_copy(update={"directions": self.directions | by_plain_name(ways)})

    @property
    def stops_at_target(self) -> bool:
        return self.criterion is not None and self.criterion.stop

    def better_of(self, metric: str) -> Way | None:
        stated = stated_directions(self.criterion, self.rank, self.thresholds)
        return direction_of(metric, stated, self.directions)


class _CellFields(Record):
    model: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    optimizer: Spec
    learning_rate: float
    batch_size: int
    epochs: int
    own_epochs: bool = False
    included: bool = False
    own: tuple[str, ...] = ()


def read_cell(saved: object) -> Cell:
    if isinstance(saved, Cell):
        return saved
    fields = dict(_CellFields.model_validate(saved))
    return Cell(Variant(fields.pop("model"), fields.pop("arguments")), **fields)


def cell_table(cell: Cell) -> dict[str, Any]:
    """Returns the cell as a plain table, from which `read_cell` makes one with the same id."""
    seldom = {
        "arguments": {name: _plain(value) for name, value in cell.model.arguments.items()},
        "own_epochs": cell.own_epochs,
        "included": cell.included,
        "own": list(cell.own),
    }
    return {
        "id": cell.id,
        "model": cell.model.name,
        "optimizer": {name: _plain(value) for name, value in cell.optimizer}
        | {"type": code_name(cell.optimizer.type)},
        "learning_rate": cell.learning_rate,
        "batch_size": cell.batch_size,
        "epochs": cell.epochs,
    } | {name: value for name, value in seldom.items() if value}


def _plain(value: object) -> object:
    """Gives what JSON cannot hold, such as an object from Python, as the cell's id spells it."""
    plain = json.loads(to_json(value, inf_nan_mode="strings", fallback=code_name))
    return plain if spell(plain) == spell(value) else spell(value)


SavedCell = Annotated[Cell, PlainValidator(read_cell), PlainSerializer(cell_table)]
