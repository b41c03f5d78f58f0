"""The `[compare]` table: how much worse a change must be for the gate to count it."""

from typing import Annotated, Literal

from pydantic import Field

from harness.suite.fields import Table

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
