"""The `[task]` table: the data, how it is read, split and scaled, and what is measured."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from harness.errors import InputError, unknown
from harness.suite.fields import (
    OWN,
    Count,
    Many,
    Spec,
    Table,
    as_list,
    code_in,
    code_name,
    parse_reference,
)

Kind = Literal["binary", "multiclass", "multilabel", "regression", "custom"]
TargetKind = Literal["binary", "multiclass", "multilabel", "regression"]

IN_MEMORY = "<in memory>"
"""What stands for data given in Python, in saved results and in workers."""

SOURCE_KEYS = ("data", "validation_data", "test_data")


def _is_data(value: object) -> bool:
    return isinstance(value, tuple | dict) or hasattr(value, "columns")


def _source(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not (isinstance(value, str) or callable(value) or _is_data(value)):
        raise ValueError(
            "should be a path or a name in quotes (from Python also a DataFrame, (x, y) or a "
            f"function), not {type(value).__name__}"
        )
    return value


def _saved_source(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"<function {code_name(value)}>" if callable(value) else IN_MEMORY


def _column(value: object) -> object:
    if not (isinstance(value, str) or (type(value) is int and value >= 0)):
        raise ValueError(f"should be a column's name, or its position from 0, not {value!r}")
    return value


@dataclass(frozen=True)
class _OrSeveral:
    """Validates the form that was given alone, so that an error names no other."""

    one: Any
    several: Any
    is_several: Callable[[Any], bool] = lambda given: type(given) is dict

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        forms = TypeAdapter(self.one), TypeAdapter(self.several)
        return core_schema.no_info_plain_validator_function(
            lambda given: forms[self.is_several(given)].validate_python(given)
        )


def _is_by_target(given: object) -> bool:
    """Tells a table of losses or metrics by target from the table of one loss or metric."""
    return isinstance(given, dict) and bool(given) and "type" not in given


def _are_weights_by_target(given: object) -> bool:
    return isinstance(given, dict) and any(
        isinstance(each, dict) or each == "balanced" for each in given.values()
    )


def _text_encoding(name: str) -> str:
    try:
        "text".encode(name)
    except (LookupError, ValueError):
        raise ValueError(
            f'no text encoding "{name}". Give a name that Python knows, such as "cp1252", '
            '"latin-1", "shift_jis" or "utf-16".'
        ) from None
    return name


def _class_weight(value: object) -> object:
    if isinstance(value, dict):
        for label, weight in value.items():
            if not (isinstance(weight, int | float) and 0 < weight < math.inf):
                raise ValueError(f'the weight of "{label}" should be above 0, not {weight!r}')
        return {str(label): float(weight) for label, weight in value.items()}
    if value != "balanced":
        raise ValueError(f'should be "balanced" or a table such as {{ yes = 5 }}, not {value!r}')
    return value


Source = Annotated[Any, PlainValidator(_source), PlainSerializer(_saved_source, when_used="json")]
Column = Annotated[str | int, BeforeValidator(_column)]
Columns = Annotated[list[Column], BeforeValidator(as_list)]
Label = Annotated[str, BeforeValidator(str)]
ClassWeight = Annotated[Literal["balanced"] | dict[str, float], BeforeValidator(_class_weight)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Task(Table):
    """Several keys may be tables by target. `for_targets` gives each target its own values."""

    data: Source = None
    validation_data: Source | None = None
    test_data: Source | None = None
    target: Annotated[
        Column | list[Column] | None,
        _OrSeveral(Column | None, Many[Column], lambda given: isinstance(given, list | tuple)),
    ] = None
    kind: Annotated[
        Kind | dict[str, TargetKind] | None, _OrSeveral(Kind | None, dict[str, TargetKind])
    ] = None
    positive: Annotated[
        Label | dict[str, Label] | None, _OrSeveral(Label | None, dict[str, Label])
    ] = None
    class_weight: Annotated[
        ClassWeight | dict[str, ClassWeight] | None,
        _OrSeveral(ClassWeight | None, dict[str, ClassWeight], _are_weights_by_target),
    ] = None
    loss: Annotated[
        Spec | dict[str, Spec] | None, _OrSeveral(Spec | None, dict[str, Spec], _is_by_target)
    ] = None
    loss_weights: dict[str, Weight] | None = None
    """How much each of several targets counts in the loss. One that is left out counts once."""
    metrics: Annotated[
        list[Spec] | dict[str, list[Spec]] | None,
        _OrSeveral(Many[Spec] | None, dict[str, Many[Spec]], _is_by_target),
    ] = None
    one_hot: bool | None = None
    from_logits: bool | None = None
    """Whether the user's own loss reads the model's outputs as logits."""
    samples: bool | None = None
    """Whether results may hold rows and images of the data. By default only built-in data's do."""

    validation: Annotated[float, Field(ge=0, lt=1)] = 0.2
    split: Literal["random", "tail", "time"] | None = None
    """By default "time" where the rows are in date order or are overlapping windows."""
    shuffle: bool | None = None
    """Whether each epoch takes the rows in a new order. By default all but a stateful model do."""
    steps_per_epoch: Count | None = None
    validation_steps: Count | None = None
    """These two are as in `fit`, for a custom task's pipelines."""
    split_by_group: Column | None = None
    split_by_time: Column | None = None
    window: Annotated[Count, Field(le=1_000_000)] | None = None
    """Makes a table a forecasting task, whose inputs are this many rows of the past."""
    horizon: Annotated[Count, Field(le=1_000_000)] | None = None
    scale: Literal["standard", "pixels", "none"] | None = None
    scale_target: bool | None = None

    drop: Columns = Field(default_factory=list)
    numbers: Columns = Field(default_factory=list)
    categories: Columns = Field(default_factory=list)
    dates: Columns = Field(default_factory=list)
    text: Columns = Field(default_factory=list)
    missing: Annotated[list[Label], BeforeValidator(as_list)] = Field(default_factory=list)
    match_case: bool | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    header: bool | None = None
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    sheet: str | None = None
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None

    image_size: Annotated[Many[Annotated[Count, Field(le=4096)]], Field(max_length=2)] | None = None
    """Height and width, or one number for both."""
    channels: Literal[1, 3] | None = None

    input_shape: Many[Count] | None = None
    """In place of `data`, for timing alone: the shape of a row of random numbers."""
    outputs: Annotated[Count, Field(le=1_000_000)] | None = None
    vocabulary: Annotated[Count, Field(lt=1 << 31)] | None = None
    """Makes those numbers whole, and less than this. With data, the most terms of a text column."""

    @model_validator(mode="after")
    def _has_data_or_a_shape(self) -> Self:
        if not self.is_made_up:
            if self.data is None:
                raise ValueError("data is missing. Add it.")
            if self.outputs:
                raise ValueError("outputs goes with input_shape. Remove it.")
            if self.vocabulary and not self.text:
                raise ValueError("vocabulary goes with text or input_shape. Remove it.")
        elif any(getattr(self, key) is not None for key in SOURCE_KEYS):
            raise ValueError("input_shape stands in for data, which has its own shape. Keep one.")
        elif self.outputs is None:
            raise ValueError("input_shape needs outputs, the units of the model's last layer.")
        elif (
            self.kind == ("multiclass" if self.outputs == 1 else "binary") or self.kind == "custom"
        ):
            raise ValueError("a binary task has outputs = 1, and a multiclass one has more.")
        return self

    @model_validator(mode="after")
    def _splits_one_way(self) -> Self:
        ways = {
            "validation_data": self.validation_data is not None,
            # Earlier releases saved split = "random" beside each of the others.
            f'split = "{self.split}"': self.split in ("tail", "time"),
            "split_by_group": self.split_by_group is not None,
            "split_by_time": self.split_by_time is not None,
        }
        if self.window:
            if self.split in ("random", "tail"):
                raise ValueError("with window, the latest windows validate. Remove split.")
            # These name the time and the series.
            del ways["split_by_group"], ways["split_by_time"]
        elif self.horizon:
            raise ValueError("horizon needs window, the rows of the past that a model is given.")
        if len(chosen := [way for way, given in ways.items() if given]) > 1:
            raise ValueError(f"{chosen[0]} and {chosen[1]} both choose validation rows. Keep one.")
        if self.is_loader and (ways["validation_data"] or self.test_data is not None):
            raise ValueError("a loader returns its own validation and test data. Remove the key.")
        return self

    @property
    def is_made_up(self) -> bool:
        """Whether its rows are random numbers, which can time a step and train nothing."""
        return self.input_shape is not None

    @property
    def is_loader(self) -> bool:
        """Whether `data` is a function, or names one."""
        found = parse_reference(self.data)
        # One letter is a drive of Windows.
        return callable(self.data) or (found is not None and len(found.source) > 1)

    @property
    def is_in_memory(self) -> bool:
        """Whether data was given in Python, so that saved results cannot find it again."""
        return any(
            source.startswith("<") if isinstance(source, str) else _is_data(source)
            for source in (getattr(self, key) for key in SOURCE_KEYS)
        )

    def without_data(self) -> Self:
        """Returns the task with a placeholder for data given in Python. A loader function stays."""
        held = (key for key in SOURCE_KEYS if _is_data(getattr(self, key)))
        return self.model_copy(update=dict.fromkeys(held, IN_MEMORY))

    @property
    def has_custom_scoring(self) -> bool:
        """Whether the loss or a metric is the user's own code."""
        return any(True for _ in code_in([self.loss, self.metrics]))

    @property
    def target_columns(self) -> list[str | int]:
        """Returns the columns that `target` names, whether it is one or a list."""
        return [] if self.target is None else as_list(self.target)

    @property
    def _tables_by_target(self) -> dict[str, dict[str, Any]]:
        return {
            key: value
            for key in ("kind", "positive", "class_weight", "loss", "metrics", "loss_weights")
            if isinstance(value := getattr(self, key), dict)
            and (key != "class_weight" or _are_weights_by_target(value))
        }

    @property
    def named_targets(self) -> list[str]:
        """Returns the targets that the tables by target name. The data may have more."""
        return list({name: None for table in self._tables_by_target.values() for name in table})

    def for_targets(self, names: Sequence[str]) -> dict[str, Self]:
        """Returns the task as each of these targets sees it, with no table by target left."""
        if self.kind == "custom":
            # Its tables are by the model's outputs, which Keras alone matches to the targets.
            return dict.fromkeys(names, self.model_copy(update={"class_weight": None}))
        tables = self._tables_by_target
        for key, table in tables.items():
            if stray := [name for name in table if name not in names]:
                raise InputError(f"task.{key}: {unknown('target', stray[0], names)}")
        tables.pop("loss_weights", None)
        return {
            name: self.model_copy(update={key: table.get(name) for key, table in tables.items()})
            for name in names
        }

    def loss_for(self, kind: Kind) -> Spec:
        defaults = {
            "binary": "binary_crossentropy",
            "multiclass": "sparse_categorical_crossentropy",
            "multilabel": "binary_crossentropy",
            "regression": "mse",
        }
        return self.loss if isinstance(self.loss, Spec) else Spec(type=defaults.get(kind, OWN))

    def metrics_for(self, kind: Kind) -> list[Spec]:
        named = self.metrics if isinstance(self.metrics, list) else []
        if named or kind == "custom":
            return named
        return [Spec(type={"regression": "mae", "multilabel": "pr_auc"}.get(kind, "accuracy"))]

    @property
    def loss_degree(self) -> int | None:
        """The power of the target's unit in a regression loss, where the loss is a pure power.

        Only then does training on a standardised target minimise the loss that was asked for.
        """
        loss = self.loss_for("regression")
        name = "" if loss.is_custom else loss.name.replace("_", "")
        return {"mse": 2, "meansquarederror": 2, "mae": 1, "meanabsoluteerror": 1}.get(name)
