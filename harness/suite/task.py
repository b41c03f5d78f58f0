"""The `[task]` table: the data, how it is split and scaled, and what is measured."""

from typing import Annotated, Literal

from pydantic import Field

from harness.suite.fields import Many, Spec, Table

Kind = Literal["binary", "multiclass", "regression"]


class Task(Table):
    data: str
    kind: Kind | None = None
    loss: Spec | None = None
    metrics: Many[Spec] | None = None
    one_hot: bool | None = None
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.2
    split: Literal["random", "tail"] = "random"
    scale: Literal["standard", "pixels", "none"] | None = None
    scale_target: bool | None = None

    def loss_for(self, kind: Kind) -> Spec:
        defaults = {
            "binary": "binary_crossentropy",
            "multiclass": "sparse_categorical_crossentropy",
            "regression": "mse",
        }
        return self.loss or Spec(type=defaults[kind])

    def metrics_for(self, kind: Kind) -> list[Spec]:
        return self.metrics or [Spec(type="mae" if kind == "regression" else "accuracy")]

    @property
    def loss_degree(self) -> int | None:
        """The power of the target's unit in a regression loss, where the loss is a pure power.

        Only then does training on a standardised target minimise the loss that was asked for.
        """
        name = self.loss_for("regression").name.replace("_", "")
        return {"mse": 2, "meansquarederror": 2, "mae": 1, "meanabsoluteerror": 1}.get(name)
