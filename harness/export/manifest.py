"""export.json: all that an exported model needs beside its weights, as plain values."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from harness.data.dataset import Scaling
from harness.errors import InputError, located
from harness.options import Backend
from harness.results.records import Meaning, Record, parse_versioned
from harness.suite.task import Kind

FORMAT_VERSION = 2
MANIFEST_FILE = "export.json"
MODEL_FILE = "model.keras"
WEIGHTS_FILE = "model.weights.h5"
PARTS_FOLDER = "parts"
CODE_FOLDER = "code"
SCRIPT_FOLDER = "retrain"
SCRIPT_FILE = "train.py"
ROWS_FILE = "data.npz"


class SavedScaling(Record):
    """Replaces NaN by `fill`, subtracts `offset`, and divides by `scale`."""

    fill: float | list[float] | None = None
    offset: float | list[float] | None = None
    scale: float | list[float] | None = None

    @classmethod
    def of(cls, scaling: Scaling) -> Self:
        parts = dataclasses.asdict(scaling).items()
        return cls(**{name: value.tolist() for name, value in parts if value is not None})

    def restored(self) -> Scaling:
        return Scaling(**{name: np.array(value) for name, value in self if value is not None})


class SavedTarget(Record):
    """Says how one of the model's outputs becomes an answer in the user's labels and units."""

    kind: Kind
    output: str | int | None = None
    """This is the output's key or position, where the model has several."""
    meaning: Meaning
    shape: list[int] | None = None
    """A regression's values have this shape in each row."""
    classes: list[str] = Field(default_factory=list)
    scaling: SavedScaling | None = None


class SavedInput(Record):
    """Describes one of the arrays that a custom task's model takes."""

    path: list[str | int]
    """These keys and positions lead to it, where there are several."""
    shape: list[int]
    dtype: str

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def is_named(self) -> bool:
        return any(isinstance(step, str) for step in self.path)

    @property
    def is_text(self) -> bool:
        return self.dtype == "object"


class Builder(Record):
    function: str
    outputs: Any
    arguments: dict[str, Any]
    input_shapes: list[list[int]] | None = None
    """These are in the order in which Keras flattens the inputs."""
    axes: dict[str, Any] = Field(default_factory=dict)
    seed: int = 0


class Trained(Record):
    """Holds what the worker that trained and saved the model knows of it."""

    epoch: int
    """The weights are from this epoch."""
    scores: dict[str, float]
    """The saved weights score these on the trial's validation and test rows."""
    last_val_loss: float
    """It tells the trial from the run's. With no validation rows, it is a loss of training."""
    batch_size: int | None = None
    """A custom task's model is asked through `model.predict`, in batches of this size."""
    runs_eagerly: bool = False
    parts: list[str] = Field(default_factory=list)
    """A model that cannot predict, such as a GAN, is saved as the models within it: these files."""
    custom_objects: list[str] = Field(default_factory=list)
    builder: Builder | None = None
    """This is the code that the .keras file needs, where it does not load on its own."""
    notes: list[str] = Field(default_factory=list)


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    suite: str
    backend: Backend
    cell: str
    seed: int
    trained: Trained
    encoding: dict[str, Any]
    input_scalings: list[SavedScaling]
    targets: dict[str, SavedTarget]
    """A custom task has none, since its outputs are not interpreted."""
    inputs: list[SavedInput] = Field(default_factory=list)
    """Only a custom task has these, in place of an encoding."""
    code: list[str] = Field(default_factory=list)
    """These are the user's files that were copied, by their paths within the export."""

    @property
    def is_custom(self) -> bool:
        return not self.targets

    def __str__(self) -> str:
        scores = ", ".join(f"{name} {value:.6g}" for name, value in self.trained.scores.items())
        headline = f"{self.cell}, seed {self.seed}, epoch {self.trained.epoch}: {scores}"
        copied = ["These files of yours are copied:"] if self.code else []
        copied += (f"  {path}" for path in self.code)
        return "\n".join([headline, *self.trained.notes, *copied])


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise InputError(f"{folder}: has no {MANIFEST_FILE}. `harness export` makes such a folder.")
    with located(str(path)):
        remedy = "Export the model again."
        return parse_versioned(path.read_bytes(), _read, FORMAT_VERSION, remedy)


def _read(saved: dict[str, Any]) -> Manifest:
    if saved["format_version"] == 1:
        target = SavedTarget(
            kind="multiclass" if saved["classes"] else "regression",
            meaning=saved["trained"]["outputs"],
            classes=saved["classes"],
            scaling=saved["target_scaling"],
        )
        saved = saved | {"targets": {"y": target}}
    return Manifest.model_validate(saved)
