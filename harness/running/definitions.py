"""The settings and the data that trials depend on, as digests. No trace is needed for these."""

import pickle
import pickletools
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
from pydantic import BaseModel

from harness.common.digests import digest, file_digest, stamp
from harness.data.custom import CustomData
from harness.suite.cells import Cell
from harness.suite.code import code_of
from harness.suite.fields import PATH_ARGUMENTS, code_name, leaves
from harness.suite.judging import better_of
from harness.suite.schema import ModelSpec
from harness.suite.task import SOURCE_KEYS
from harness.training.plan import Plan

# cloudpickle's name for a class, and a notebook's for the folder of its cells.
_OF_THIS_PROCESS = re.compile(r"'[0-9a-f]{32}'|ipykernel_\d+")


class Definitions:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        suite = plan.suite
        self.named: dict[Path, tuple[int, ...]] = {}
        """The files that the suite gives Keras to read, each with its `stamp`."""
        task = {key: value for key, value in suite.task if key not in SOURCE_KEYS}
        # A criterion that stops nothing only judges, which is done again for stored trials.
        stopping = suite.criterion if suite.criterion and suite.criterion.stop else None
        # The suite may say which way a callback's monitor is better.
        directions = _directions(plan) if suite.callback else None
        settings = [task, suite.callback, directions, stopping, suite.judges_training_rows]
        stream = plan.stream and [plan.stream.rows, plan.stream.digest, plan.stream.follows_seed]
        self.of_data: str = joblib.hash(plan.dataset, "sha1")
        self._shared = digest([_described(settings), stream, self.of_data])
        self._models = {name: self._of_model(model) for name, model in suite.models.items()}

    def _of_model(self, model: ModelSpec) -> str:
        paths = [self._plan.folder / model.file] if model.file else []
        paths += (
            Path(text).absolute()
            for key, text in leaves(model.layers)
            if key in ("vocabulary", "filepath") and isinstance(text, str)
        )
        files = [
            file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()
        ]
        self.named |= {path: stamp(path) for path in files}
        table = {key: value for key, value in model if key != "arguments"}
        return digest([_described(table), list(map(file_digest, files))])

    def of_model(self, cell: Cell) -> str:
        """Returns what all cells of this one's model share."""
        return digest(
            [self._shared, self._models[cell.model.name], _described(cell.model.arguments)]
        )

    def of(self, cell: Cell) -> str:
        return digest(
            [self.of_model(cell), _described(cell.optimizer), cell.id, cell.epochs, cell.batch_size]
        )

    def of_objects(self, cell: Cell) -> str:
        """Returns a digest of the cell's objects from Python, and of the caller's values."""
        objects = [each for each in code_of(self._plan.suite, cell) if not isinstance(each, str)]
        return digest([_pickled(objects), self._caller])

    @cached_property
    def _caller(self) -> str:
        caller = self._plan.caller
        modules = {str(path): repr(values) for path, values in caller.modules.items()}
        return digest([modules, repr(caller.keras)])

    @cached_property
    def python_in_training(self) -> str | None:
        """Why no trace could show all that any trial of the suite does."""
        callbacks = self._plan.suite.callback
        if self._plan.stream:
            return "the training rows are streamed"
        if isinstance(data := self._plan.dataset, CustomData) and data.reloaded:
            return "each trial calls the loader"
        if any(spec.is_custom for spec in callbacks):
            return "a callback runs your own code"
        if any(key in spec.arguments for spec in callbacks for key in PATH_ARGUMENTS):
            return "a callback writes files"
        return None


def _directions(plan: Plan) -> list[str | None]:
    monitors = (spec.arguments.get("monitor") for spec in plan.suite.callback)
    names = (each for each in monitors if isinstance(each, str))
    return [better_of(plan.suite, name, plan.dataset.targets) for name in names]


def _described(value: Any) -> object:
    """An object stands by its name, since what it computes is in the trial's traces."""
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        return [[str(key), _described(value[key])] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    return value if isinstance(value, str | int | float | None) else code_name(value)


def _pickled(value: object) -> str:
    pickled = b""
    # What cannot be pickled is refused when the plan is written.
    with suppress(TypeError, pickle.PicklingError):
        pickled = cloudpickle.dumps(value)
    operations = pickletools.genops(pickled) if pickled else ()
    given = [(each.name, value) for each, value, _ in operations if each.name != "FRAME"]
    return _OF_THIS_PROCESS.sub("", repr(given))
