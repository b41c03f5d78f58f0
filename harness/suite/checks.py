"""The tables that judge a run: `[criterion]` and `[[check]]`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from harness.suite.fields import Count, Many, Share, Table

Where = dict[str, Many[Any]]
"""Selects cells: for each axis named, the values that it may have."""


class Criterion(Table):
    """When a trial has converged."""

    metric: str
    at_least: float | None = None
    at_most: float | None = None
    relative_to: Literal["least_squares"] | None = None
    within_epochs: Count | None = None
    sustained_epochs: Count = 1
    stop: bool = False

    @model_validator(mode="after")
    def _has_one_bound(self) -> Self:
        if (self.at_least is None) == (self.at_most is None):
            raise ValueError("give either at_least or at_most")
        if self.metric.startswith("test_"):
            raise ValueError("test data must not choose the best cell. Use a val_ metric.")
        if self.within_epochs and self.sustained_epochs > self.within_epochs:
            raise ValueError("sustained_epochs cannot be more than within_epochs")
        return self

    @property
    def bound(self) -> float:
        return self.at_least if self.at_least is not None else self.at_most or 0.0

    @property
    def on_training_rows(self) -> bool:
        return not self.metric.startswith("val_")

    @property
    def judged_metric(self) -> str:
        """Keras's training figures are running means, so those rows are measured again."""
        return f"train_{self.metric}" if self.on_training_rows else self.metric


class Check(Table):
    """A statement about cells that passes or fails the run."""

    name: str
    where: Where = {}  # noqa: RUF012 (pydantic copies defaults)
    min_converged: Share
    required: bool = True

    @property
    def selections(self) -> dict[str, Where]:
        """Each selection of cells, by its key. Each must match a cell."""
        return {"where": self.where}

    @property
    def metrics(self) -> list[str]:
        """The metrics that the check reads. Each must be one that the trials report."""
        return []

    @property
    def needs_criterion(self) -> bool:
        return True
