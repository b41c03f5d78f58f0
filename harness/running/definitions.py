"""All that a cell's trials depend on, the machine and the seed aside, as a key for the store."""

import os
import pickle
import pickletools
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
from pydantic import BaseModel

from harness.errors import InputError
from harness.plan import Plan
from harness.running.code_survey import Survey
from harness.running.digests import digest, file_digest
from harness.running.handover import Luggage, stamp
from harness.suite.cells import Cell
from harness.suite.fields import CODE_REFERENCE, PATH_ARGUMENTS, code_name
from harness.suite.schema import ModelSpec
from harness.suite.task import SOURCE_KEYS
from harness.user_code import module_files

# cloudpickle's name for a class, and a notebook's for the folder of its cells.
_OF_THIS_PROCESS = re.compile(r"'[0-9a-f]{32}'|ipykernel_\d+")


@dataclass(frozen=True)
class Definition:
    key: str
    doubt: str | None = None
    """Why its trials might change while the key stays the same."""


@dataclass
class _Part:
    """Of a suite: the task, a model or an optimizer."""

    described: list[object] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


class Definitions:
    def __init__(self, plan: Plan) -> None:
        # The import system remembers folders' listings, and a notebook's may have changed.
        invalidate_caches()
        suite = plan.suite
        self._folder = plan.folder
        self._surveys: dict[str, Survey] = {}
        self._named: dict[Path, tuple[int, ...]] = {}
        self.with_effects: dict[str, None] = {}
        """References to code whose import may bear on every model."""
        task = {key: value for key, value in suite.task if key not in SOURCE_KEYS}
        # A criterion that stops nothing only judges, which is done again for stored trials.
        criterion = suite.criterion
        stopping = criterion if criterion and criterion.stop else None
        recorded = bool(criterion and criterion.on_training_rows)
        shared = self._part(task, suite.callback, stopping, recorded)
        # A loader is run every time, and what counts is the data that it gave.
        loader = self._part(suite.task.data if suite.task.is_loader else None)
        if plan.stream:
            shared.described += [loader.described, plan.stream.rows]
            shared.doubts.append("the training rows are streamed")
        if any(key in spec.arguments for spec in suite.callback for key in PATH_ARGUMENTS):
            shared.doubts.append("a callback writes files")
        self._models = {
            name: self._part({key: value for key, value in spec if key != "arguments"})
            for name, spec in suite.models.items()
        }
        for name, spec in suite.models.items():
            self._add_saved_files(spec, self._models[name])
        self._shared = shared
        self._programs: dict[tuple[str, str], Definition] = {}
        included = [axes.optimizer for axes in suite.matrix.include]
        self.optimizers = digest(self._part(suite.matrix.optimizer, included).described)
        """Of all that the suite names."""
        self._part([spec.arguments for spec in suite.models.values()])
        effects = self._part(list(self.with_effects))
        shared.described += [joblib.hash(plan.dataset, "sha1"), effects.described]
        sources = (reference.rpartition(":")[0] for reference in self.with_effects)
        shared.doubts += filter(None, (self._surveys[source].doubt("") for source in sources))
        _require_distinct_modules(self._surveys.values())
        _require_values_as_saved(self._surveys.values())
        self._shared_key = digest(shared.described)

    def of_program(self, cell: Cell) -> Definition:
        """What the cells with this one's model and optimizer share."""
        if (pair := cell.program[:2]) not in self._programs:
            parts = self._models[cell.model.name], self._part(cell.model.arguments, cell.optimizer)
            doubts = [doubt for part in (*parts, self._shared) for doubt in part.doubts]
            key = digest([self._shared_key, *(part.described for part in parts)])
            self._programs[pair] = Definition(key, next(iter(doubts), None))
        return self._programs[pair]

    def of(self, cell: Cell, engine: str, witnessed: Iterable[str]) -> Definition:
        """`witnessed` is what the preflight saw. It tells some of what doubtful code has read."""
        program = self.of_program(cell)
        seen = sorted(witnessed) if program.doubt else []
        return Definition(digest([program.key, cell.id, cell.epochs, engine, seen]), program.doubt)

    def luggage(self) -> Luggage:
        surveys = self._surveys.values()
        sources = {path: source for survey in surveys for path, source in survey.sources.items()}
        return Luggage(sources, self._named, tuple(Path(entry).absolute() for entry in sys.path))

    def _part(self, *values: object) -> _Part:
        part = _Part()
        part.described.append(self._describe(values, part))
        return part

    def _describe(self, value: Any, part: _Part) -> object:
        if isinstance(value, BaseModel):
            value = dict(value)
        if isinstance(value, dict):
            return [[str(key), self._describe(item, part)] for key, item in _sorted_items(value)]
        if isinstance(value, list | tuple):
            return [self._describe(item, part) for item in value]
        if isinstance(value, str) and CODE_REFERENCE.fullmatch(value):
            return self._code(value, part)
        if value is None or isinstance(value, str | int | float):
            return value
        return self._object(value, part)

    def _add_saved_files(self, model: ModelSpec, part: _Part) -> None:
        """Those that Keras reads: a saved model, or a layer's vocabulary."""
        paths = [self._folder / model.file] if model.file else []
        paths += (
            Path(text).absolute()
            for layer in model.layers or []
            for text in _paths_in(layer.arguments)
        )
        for path in paths:
            if path.is_dir():
                part.doubts.append(f"{path.name} is a folder")
            elif path.is_file():
                self._named[path] = stamp(path)
                part.described.append(file_digest(path))

    def _code(self, reference: str, part: _Part) -> object:
        source, _, name = reference.rpartition(":")
        if source not in self._surveys:
            self._surveys[source] = Survey(self._folder)
            self._surveys[source].add_reference(source)
        survey = self._surveys[source]
        if survey.has_effects:
            self.with_effects[reference] = None
        if doubt := survey.doubt(name):
            part.doubts.append(doubt)
        return [reference, self._surveyed(survey, survey.texts)]

    def _surveyed(self, survey: Survey, texts: set[str]) -> object:
        variables = {name: os.environ[name] for name in texts & os.environ.keys()}
        return [[(path.name, digest(text)) for path, text in survey.sources.items()], variables]

    def _object(self, value: object, part: _Part) -> object:
        """From Python. A worker imports a module's function for itself, and is sent any other."""
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
        found = sys.modules.get(module or "")
        if module != "__main__" and hasattr(found, "__file__") and vars(found).get(name) is value:
            return self._code(f"{module}:{name}", part)
        part.doubts.append(f"{code_name(value)} was given in Python, and is in no file of its own")
        pickled = b""
        # What cannot be pickled is refused when the plan is written.
        with suppress(TypeError, pickle.PicklingError):
            pickled = cloudpickle.dumps(value)
        operations = pickletools.genops(pickled) if pickled else ()
        given = [(each.name, value) for each, value, _ in operations if each.name != "FRAME"]
        texts = {each for _, each in given if isinstance(each, str)}
        survey = self._surveys[digest(pickled)] = Survey(self._folder)
        for text in sorted(texts - {"__main__"}):
            if re.fullmatch(r"\w+(\.\w+)*", text):
                survey.add_module(text)
        return [
            _OF_THIS_PROCESS.sub("", repr(given)),
            self._surveyed(survey, texts | survey.texts),
        ]


def _paths_in(value: object, key: str = "") -> Iterator[str]:
    """Also in a layer that another wraps."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _paths_in(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from _paths_in(item)
    elif isinstance(value, str) and key in ("vocabulary", "filepath"):
        yield value


def _sorted_items(table: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return sorted(table.items(), key=lambda item: str(item[0]))


def _require_distinct_modules(surveys: Iterable[Survey]) -> None:
    """Python would give all the suite's code whichever it imported first."""
    known: dict[str, Path] = {}
    for name, path in (pair for survey in surveys for pair in survey.imported.items()):
        if path.is_file() and known.setdefault(name, path) != path:
            raise InputError(
                f'{known[name]} and {path} are both imported as "{name}". Rename one, or make '
                "their folders packages and use relative imports."
            )


def _require_values_as_saved(surveys: Iterable[Survey]) -> None:
    """Workers import a module from its file, so they would not see what a script has set in it."""
    if not (constants := [each for survey in surveys for each in survey.constants()]):
        return
    names = {path: name for name, path in module_files().items() if name != "__main__"}
    for path, name, saved in constants:
        live = getattr(sys.modules[names[path]], name, saved) if path in names else saved
        if repr(live) != repr(saved):
            raise InputError(
                f"{names[path]}.{name} is {live!r:.40} here, but workers import {path.name}, where "
                f"it is {saved!r:.40}. Give it in the model's arguments, or reload the module."
            )
