"""A suite as it stands in its TOML file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from harness.suite.checks import Check, Criterion, Rank, Thresholds, Where
from harness.suite.fields import OWN, Code, Count, Many, Spec, Table, as_list
from harness.suite.task import Task


class ModelSpec(Table):
    """One `[models.NAME]` table."""

    layers: Many[Spec] | None = None
    builder: Code | None = None
    train: Code | None = None
    """The user's function that replaces the single `fit`."""
    arguments: dict[str, Many[Any]] = Field(default_factory=dict)
    file: str | None = None
    custom_objects: list[str] = Field(default_factory=list)
    keep_weights: bool = False
    jit_compile: bool | None = None
    steps_per_execution: Count | None = None
    run_eagerly: bool | None = None
    dtype_policy: str | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    """How many each of its trials computes with, in place of the rule's number."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.layers, self.builder, self.file)) != 1:
            raise ValueError("give exactly one of layers, builder and file")
        if self.arguments and self.builder is None:
            raise ValueError("only a builder takes arguments")
        if (self.keep_weights or self.custom_objects) and self.file is None:
            raise ValueError("keep_weights and custom_objects go with a file")
        if self.dtype_policy and self.file:
            raise ValueError("a file's layers keep their saved dtype policy. Remove dtype_policy.")
        for name in self.arguments:
            if name in Axes.model_fields:
                raise ValueError(f'the argument "{name}" has the name of an axis. Rename it.')
        return self

    @property
    def is_custom(self) -> bool:
        """Whether code other than Keras's own may run in this model."""
        return self.layers is None or any(layer.is_custom for layer in self.layers)


class LogSpaced(Table):
    """`count` learning rates from `min` to `max`, each the same factor above the last."""

    min: Annotated[float, Field(gt=0)]
    max: Annotated[float, Field(gt=0)]
    count: Annotated[int, Field(ge=2, le=1000)]

    def values(self) -> list[float]:
        factor = (self.max / self.min) ** (1 / (self.count - 1))
        return [float(f"{self.min * factor**step:.3g}") for step in range(self.count)]


def _spread_rates(given: object) -> list[Any]:
    rates: list[Any] = []
    for item in as_list(given):
        if isinstance(item, dict) and "type" in item:
            raise ValueError(
                "a schedule goes in the optimizer, and starts from each rate: "
                'optimizer = { type = "Adam", schedule = { type = "CosineDecay", ... } }'
            )
        rates += LogSpaced(**item).values() if isinstance(item, dict) else [item]
    return rates


def _or_own(number: Any) -> PlainValidator:
    """Validates anything but "own" as the number alone, so that an error names no second form."""
    validate = TypeAdapter(number, config=Table.model_config).validate_python
    return PlainValidator(lambda given: given if str(given) == OWN else validate(given))


Own = Literal["own"]
Rate = Annotated[float | Own, _or_own(Annotated[float, Field(gt=0)])]
Rates = Annotated[Many[Rate], BeforeValidator(_spread_rates)]
Sizes = Many[Annotated[int | Own, _or_own(Count)]]


class Axes(Table):
    """A block of further cells. An axis left out takes the matrix's values."""

    model: Many[str] | None = None
    optimizer: Many[Spec] | None = None
    learning_rate: Rates | None = None
    batch_size: Sizes | None = None
    epochs: Count | None = None


class Matrix(Table):
    """An axis that is left out is the project's own."""

    model: Many[str] | None = None
    optimizer: Many[Spec] = Field(default=[Spec(type=OWN)])
    learning_rate: Rates = Field(default=["own"])
    batch_size: Sizes = Field(default=["own"])
    epochs: Count
    seeds: Count = 5
    include: list[Axes] = Field(default_factory=list)
    exclude: list[Where] = Field(default_factory=list)


class Suite(Table):
    title: str | None = None
    notes: list[str] = Field(default_factory=list)
    recipe: Where | None = None
    task: Task
    models: Annotated[dict[str, ModelSpec], Field(min_length=1)]
    matrix: Matrix
    callback: list[Spec] = Field(default_factory=list)
    criterion: Criterion | None = None
    rank: Rank | None = None
    check: list[Check] = Field(default_factory=list)
    compare: Thresholds | None = None

    @property
    def judges_training_rows(self) -> bool:
        """Whether trials score their training rows in inference mode, as `train_loss` and so on."""
        return bool(self.training_metrics or (self.criterion and self.criterion.on_training_rows))

    @property
    def training_metrics(self) -> list[str]:
        """The metrics of the training rows that checks or the ranking read in inference mode."""
        checks = [check for check in self.check if not check.running_mean]
        named = (name for _, name in self.model_copy(update={"check": checks}).metrics_read())
        return [name for name in dict.fromkeys(named) if not name.startswith(("val_", "test_"))]

    def metrics_read(self) -> list[tuple[str, str]]:
        """Returns each metric that judges cells after training, with the place that names it."""
        ranked = [("rank.by", self.rank.by)] if self.rank and not self.rank.is_cost else []
        return ranked + [
            (f"check[{index}]", metric)
            for index, check in enumerate(self.check)
            for metric in check.metrics
        ]
