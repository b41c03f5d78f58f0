"""A suite around an existing Keras project: its own settings, and a matrix of their neighbours.

Comments hold none of the user's text, which could break out of them.
"""

import itertools
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import InputError, MissingAxisError
from harness.options import Options
from harness.running.launch import open_run
from harness.running.preparation import Prepared
from harness.running.runner import Runner
from harness.starter.initialising import (
    parsed_settings,
    relative_to_suite,
    require_new_suite,
    write_suite,
)
from harness.starter.proposal import toml_pair
from harness.suite.fields import OWN, parse_reference
from harness.suite.loading import LoadedSuite, suite_from_tables
from harness.suite.task import SOURCE_KEYS

_STEPS_WANTED = 1500
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 20
_MODEL = "mine"

Axes = dict[str, list[Any]]
_USUAL: Axes = {"optimizer": ["adam"], "learning_rate": [0.001]}
"""These stand for the settings of a builder that has none of its own."""


@dataclass(frozen=True)
class Project:
    """Holds the suite's `[task]` and its model's table, with paths from the working folder."""

    task: dict[str, Any]
    model: dict[str, str]

    def suite(self, axes: Axes) -> LoadedSuite:
        tables = {"task": self.task, "models": {_MODEL: self.model}, "matrix": axes | {"epochs": 1}}
        return suite_from_tables("init", tables, seeds=1)


def initialise_project(
    task: Mapping[str, Any],
    model: Mapping[str, str | None],
    epochs: int | None,
    out: Path,
    settings: list[str],
    force: bool,
    options: Options,
) -> str:
    """Writes the suite, and returns what to tell the user. It builds the model, but trains none."""
    require_new_suite(out, force)
    chosen = parsed_settings(settings)
    if twice := {key for key, value in task.items() if value} & chosen.keys():
        raise InputError(f"--set: {min(twice)} is given by an option too. Keep one.")
    project = Project(
        {key: value for key, value in task.items() if value} | chosen,
        {key: code for key, code in model.items() if code},
    )
    for key, code in project.model.items():
        if parse_reference(code) is None:
            raise InputError(f'--{key}: "{code}" should look like project.py:{key}.')
    with open_run([project.suite({})], options) as runner:
        own, prepared = _own_settings(project, runner)
        axes = _widest(project, runner, own, _neighbours(prepared, own))
    [cell] = prepared.loaded.cells
    steps = prepared.draws[0].steps_per_epoch(cell.batch_size)
    count = epochs or min(max(_STEPS_WANTED // steps, _FEWEST_EPOCHS), _MOST_EPOCHS)
    text = "\n".join(_lines(project, prepared, axes, count, epochs is None, out)) + "\n"
    cells = len(suite_from_tables(str(out), tomllib.loads(text), None).cells)
    account = "\n".join(_account(prepared, cells, count))
    return f"{account}\n\n{write_suite(out, text)}"


def _own_settings(project: Project, runner: Runner) -> tuple[Axes, Prepared]:
    """Takes the usual value for a setting that the project turns out to lack."""
    choices = itertools.product(*([[OWN], usual] for usual in _USUAL.values()))
    *likelier, last = (dict(zip(_USUAL, each, strict=True)) for each in choices)
    for own in likelier:
        try:
            return own, runner.prepare(project.suite(own))
        except MissingAxisError:
            continue
    return last, runner.prepare(project.suite(last))


def _neighbours(prepared: Prepared, own: Axes) -> Axes:
    [cell] = prepared.loaded.cells
    compiled = prepared.model_facts[_MODEL].summary.compiled_with or {}
    is_adam = own["optimizer"] == ["adam"] or compiled.get("optimizer", "Adam(").startswith("Adam(")
    rates = [float(f"{cell.learning_rate * factor:.2g}") for factor in (0.3, 3)]
    halved = 2 * cell.batch_size > prepared.data.rows["train"] // 4
    size = cell.batch_size // 2 if halved else 2 * cell.batch_size
    return {
        "optimizer": [*own["optimizer"], "rmsprop" if is_adam else "adam"],
        "learning_rate": [*own["learning_rate"], *(rate for rate in rates if rate > 0)],
        "batch_size": [OWN, *[size] * (size > 0)],
    }


def _widest(project: Project, runner: Runner, own: Axes, wanted: Axes) -> Axes:
    """Leaves out each axis that the project cannot vary, such as the rate inside a schedule."""

    def works(axes: Axes) -> bool:
        try:
            runner.prepare(project.suite(axes))
        except InputError:
            return False
        return True

    if works(wanted):
        return wanted
    axes = own | {"batch_size": [OWN]}
    for axis, values in wanted.items():
        axes |= {axis: values} if works(axes | {axis: values}) else {}
    return axes


def _from_suite(value: Any, out: Path) -> Any:
    """Returns a file's path, or a reference to code in a file, as the suite must give it."""
    found = parse_reference(value)
    if found is None:
        return relative_to_suite(Path(value), out) if Path(value).exists() else value
    return f"{relative_to_suite(Path(found.source), out)}:{found.name}" if found.is_file else value


def _lines(
    project: Project,
    prepared: Prepared,
    axes: Axes,
    epochs: int,
    guessed: bool,
    out: Path,
) -> Iterator[str]:
    [cell] = prepared.loaded.cells
    yield "# Written by `harness init`. The report says whether any cell beats this one."
    yield toml_pair("recipe", {axis: values[0] for axis, values in axes.items()})
    yield "\n[task]"
    for key, value in project.task.items():
        yield toml_pair(key, _from_suite(value, out) if key in SOURCE_KEYS else value)
    yield f"\n[models.{_MODEL}]"
    yield from (toml_pair(key, _from_suite(code, out)) for key, code in project.model.items())
    yield f'\n# Every combination of these is trained. "{OWN}" is what your project has.\n[matrix]'
    now = {"learning_rate": f"{cell.learning_rate:g}", "batch_size": cell.batch_size}
    for axis, values in axes.items():
        yield toml_pair(axis, values) + f"  # now {now.get(axis)}" * (axis in now and OWN in values)
    yield toml_pair("epochs", epochs) + "  # a guess: give your project's own number" * guessed
    yield toml_pair("seeds", 5)
    yield "\n# To judge when a trial has converged, name a figure that your model logs:"
    yield from ("# [criterion]", '# metric = "val_loss"', "# at_most = 0.1")


def _account(prepared: Prepared, cells: int, epochs: int) -> Iterator[str]:
    [cell], data = prepared.loaded.cells, prepared.data
    facts = prepared.model_facts[_MODEL]
    yield f"Rows: {', '.join(f'{count:,} {part}' for part, count in data.rows.items())}"
    custom = "custom: your data, loss and metrics reach Keras untouched"
    yield f"Task: {custom if data.kind == 'custom' else data.kind}"
    yield f"Model: {facts.summary.parameters:,} parameters, in batches of {cell.batch_size:,}"
    yield f"Figures: {', '.join(facts.metrics)}"
    yield from (f"  {'WARNING: ' * each.serious}{each.text}" for each in data.findings)
    yield from (f"  {note}" for note in prepared.notes)
    yield f"Matrix: {cells} cells of {epochs} epochs"
