"""The tables that judge a run: `[criterion]`, `[[check]]`, `[rank]` and `[compare]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from harness.suite.fields import Count, Many, Share, Table

Where = dict[str, Many[Any]]
"""Selects cells: for each axis named, the values that it may have."""

COSTS = ("epochs_to_target", "steps_to_target", "seconds_to_target")
CELL_MEASURES = ("step_time_ms", "epoch_time_ms", "parameters")
"""The same for every seed of a cell."""
TIMED_MEASURES = ("seconds_to_target", "step_time_ms", "epoch_time_ms")

Portion = Annotated[float, Field(gt=0, le=1)]


def _refuse_test_metric(metric: str) -> None:
    if metric.startswith("test_"):
        raise ValueError("test data must not choose the best cell. Use a val_ metric.")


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
        _refuse_test_metric(self.metric)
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


class Rank(Table):
    """What the best cell is best at: a cost of reaching the target, or a final metric."""

    by: str = "steps"
    better: Literal["lower", "higher"] | None = None

    @model_validator(mode="after")
    def _has_a_direction(self) -> Self:
        _refuse_test_metric(self.by)
        if self.is_cost and self.better == "higher":
            raise ValueError(f"fewer {self.by} are always better. Remove better.")
        if not self.is_cost and self.better is None:
            raise ValueError(
                'by is "steps", "epochs", "seconds" or a metric. '
                f'For the metric {self.by}, add better = "lower" or "higher".'
            )
        return self

    @property
    def is_cost(self) -> bool:
        return f"{self.by}_to_target" in COSTS


class Check(Table):
    """A statement about cells that passes or fails the run."""

    name: str
    where: Where = {}  # noqa: RUF012 (pydantic copies defaults)
    required: bool = True
    share_of_cells: Portion = 1.0

    min_converged: Share | None = None
    max_converged: Share | None = None
    min_held: Share | None = None
    min_diverged: Share | None = None
    max_diverged: Share | None = None

    metric: str | None = None
    divided_by: str | None = None
    epoch: Count | None = None
    running_mean: bool | None = None
    """Whether a training metric is read as `fit` prints it, and not in inference mode."""
    at_least: float | None = None
    at_most: float | None = None
    trend: Literal["falls", "rises", "never_falls", "never_rises"] | None = None
    share_of_seeds: Portion | None = None
    lower_than: Where | None = None
    higher_than: Where | None = None

    @model_validator(mode="after")
    def _states_one_thing(self) -> Self:
        bounded = self.at_least is not None or self.at_most is not None
        comparisons = [self.lower_than is not None, self.higher_than is not None]
        if sum([bool(self.shares), bounded, self.trend is not None, *comparisons]) != 1:
            raise ValueError(
                "state one thing: a share of seeds such as min_converged, or a metric with "
                "at_least or at_most, trend, lower_than or higher_than"
            )
        if self.shares:
            self._refuse("a share of seeds", "metric", "divided_by", "epoch", "share_of_seeds")
        elif self.metric is None:
            raise ValueError('name what is measured, as in metric = "val_loss"')
        elif self.metric in (*COSTS, *CELL_MEASURES) or self.metric.startswith("test_"):
            self._refuse(f"{self.metric}, which has no value for each epoch", "epoch", "trend")
        if all(name.startswith(("val_", "test_")) for name in self.metrics):
            self._refuse("a check that reads no metric of the training rows", "running_mean")
        if self.trend:
            self._refuse("trend", "epoch", "divided_by")
        if self.metric in (*COSTS, *CELL_MEASURES):
            self._refuse(self.metric, "divided_by")
        if self.rivals is not None:
            self._refuse("a comparison", "share_of_seeds")
        if self.rivals == {}:
            raise ValueError('name the other cells, as in lower_than = { optimizer = "sgd" }')
        for low, high in [(self.at_least, self.at_most), *self.shares.values()]:
            if low is not None and high is not None and low > high:
                raise ValueError(f"nothing is at least {low} and at most {high}. Swap them.")
        return self

    def _refuse(self, subject: str, *keys: str) -> None:
        for key in keys:
            if getattr(self, key) is not None:
                raise ValueError(f"{key} does not go with {subject}. Remove it.")

    @property
    def shares(self) -> dict[str, tuple[float | None, float | None]]:
        """The least and the greatest share of seeds, for each outcome that is bounded."""
        bounds = {
            "converged": (self.min_converged, self.max_converged),
            "held": (self.min_held, None),
            "diverged": (self.min_diverged, self.max_diverged),
        }
        return {outcome: pair for outcome, pair in bounds.items() if pair != (None, None)}

    @property
    def rivals(self) -> Where | None:
        """Selects the cells that a comparison is against."""
        return self.higher_than if self.lower_than is None else self.lower_than

    @property
    def metrics(self) -> list[str]:
        """The metrics that the check reads. Each must be one that the trials report."""
        if self.metric in (*COSTS, *CELL_MEASURES):
            return []
        return [name for name in (self.metric, self.divided_by) if name is not None]

    @property
    def needs_criterion(self) -> bool:
        return self.metric in COSTS or bool(self.shares.keys() & {"converged", "held"})


Ratio = Annotated[float, Field(ge=0)]
"""0.1 is 10% more than the base."""
Fall = Annotated[float, Field(ge=0, lt=1)]


class Thresholds(Table):
    step_time: Ratio = 0.1
    converged: Fall = 0.1
    """In the share of seeds that converge, that hold the target, or that train to the end."""
    cost: Ratio = 0.25
    """Steps to target."""
    score: Fall = 0.01
    """For a final metric where higher is better."""
    error: Ratio = 0.1
    """For a final metric where lower is better."""
    metrics: dict[str, Ratio] = Field(default_factory=dict)
    """Replaces `score` or `error` for one metric."""
    better: dict[str, Literal["lower", "higher"]] = Field(default_factory=dict)
    """The direction of metrics that are not Keras's own."""
