"""From a data file to a suite on disk."""

import os
import shlex
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import Dataset, Encoding, KeyNeededError, Restatement
from harness.data.findings.general import find
from harness.data.readers.assembly import are_pixels, with_positive_second
from harness.data.readers.loading import BUILT_IN, load_dataset
from harness.data.splitting import is_drawn, make_split
from harness.data.target_tasks import tasks_of
from harness.errors import InputError
from harness.starter.account import account_of
from harness.starter.baseline import measure_baseline
from harness.starter.proposal import propose_matrix, suite_text
from harness.suite.loading import suite_from_tables
from harness.suite.task import SOURCE_KEYS, Task

_LIST_KEYS = ("drop", "numbers", "categories", "dates", "text", "missing", "metrics")
_TEXT_KEYS = (*SOURCE_KEYS, "sheet", "positive", "separator", "date_format", "decimal", "encoding")


def initialise(
    data: Path, target: str | list[str] | None, out: Path, settings: list[str], force: bool
) -> str:
    """Writes the suite, and returns what to tell the user."""
    require_new_suite(out, force)
    given: dict[str, Any] = {"data": str(data)} | ({} if target is None else {"target": target})
    chosen = parsed_settings(settings)
    for key, option in (("data", "init's first argument"), ("target", "--target")):
        if key in given and key in chosen:
            raise InputError(f"--set: {key} is given by {option} too. Keep one.")
    given |= chosen
    for key in SOURCE_KEYS:
        if key in given:
            if not Path(given[key]).exists():
                raise InputError(f"{given[key]}: no such file or folder.")
            given[key] = str(Path(given[key]).absolute())
    task = _validated(given)
    try:
        dataset = load_dataset(task, Path(), offline=True, guess=True)
    except KeyNeededError as error:
        raise InputError(f"{error} Give init a key as --set KEY=VALUE.") from None
    for name, own in tasks_of(task, dataset.targets).items():
        as_read = dataset.targets[name]
        if as_read.kind == "binary" and own.positive is None and as_read.is_imbalanced:
            rarer = as_read.classes[np.bincount(as_read.values).argmin()]
            dataset = with_positive_second(dataset, rarer, name=name)
    keys = _task_keys(given, task, dataset)
    for key in SOURCE_KEYS:
        if key in keys:
            keys[key] = relative_to_suite(Path(keys[key]), out)
    task = _validated(keys)
    first = make_split(task, dataset, 0)
    matrix = propose_matrix(dataset, len(first.train))
    others = range(1, matrix["seeds"] if is_drawn(task, dataset) else 1)
    splits = [first, *(make_split(task, dataset, seed) for seed in others)]
    baselines = {name: measure_baseline(dataset, name, splits) for name in dataset.targets}
    baseline = next(iter(baselines.values()))
    keys |= _with_metric(task, dataset, baseline.metric)
    text = suite_text(data.resolve().name, keys, dataset, matrix, baseline)
    suite = suite_from_tables(str(out), tomllib.loads(text), None).suite
    notes = (note for note in dataset.notes if not isinstance(note, Restatement))
    findings = find(suite, replace(dataset, notes=tuple(notes)), splits)
    return f"{account_of(dataset, first, findings, baselines)}\n\n{write_suite(out, text)}"


def require_new_suite(out: Path, force: bool) -> None:
    if out.suffix != ".toml":
        raise InputError(f"--out: {out} should end in .toml.")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Choose another --out, or replace it with --force.")


def write_suite(out: Path, text: str) -> str:
    """Returns what to tell the user."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}.") from None
    return f"Wrote {out}. Next: harness run {shlex.quote(str(out))}"


def parsed_settings(settings: list[str]) -> dict[str, Any]:
    """Reads each value as TOML, or else as text. A key that takes a list may be repeated."""
    keys: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f'--set: "{setting}" should look like kind=regression.')
        key = key.strip()
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip() or text
        if key in _TEXT_KEYS and not isinstance(value, str):
            value = text.strip()
        if key in _LIST_KEYS and not (
            key == "metrics" and isinstance(value, dict) and "type" not in value
        ):
            value = keys.get(key, []) + (value if isinstance(value, list) else [value])
        elif key in keys:
            raise InputError(f"--set: {key} is given twice, and takes one value. Keep one.")
        keys[key] = value
    return keys


def _validated(keys: dict[str, Any]) -> Task:
    """Validates the keys by way of a whole suite, for the same messages as `run` gives."""
    tables = {
        "task": keys,
        "models": {"any": {"layers": "Dense"}},
        "matrix": {"optimizer": "adam", "learning_rate": 1.0, "batch_size": 1, "epochs": 1},
    }
    return suite_from_tables("--set", tables, None).suite.task


def relative_to_suite(path: Path, out: Path) -> str:
    # `run` starts from the suite's real folder. The file's own name may be a link, and stays.
    real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    relative = Path(os.path.relpath(real, out.resolve().parent)).as_posix()
    return f"./{relative}" if relative in BUILT_IN or relative.startswith(("<", "~")) else relative


def _task_keys(given: dict[str, Any], task: Task, dataset: Dataset) -> dict[str, Any]:
    """Returns what the user gave, and every guess that was made."""
    encoding, keys = Encoding(**dataset.encoding), dict[str, Any]()
    columns = [_column(encoding, name) for name in encoding.target_names]
    if columns:
        keys["target"] = columns if len(columns) > 1 else columns[0]
    keys |= _target_keys(task, dataset)
    if encoding.forecast:
        keys |= encoding.forecast.model_dump(include={"window", "horizon"})
    timed = task.split_by_time is not None or dataset.split_keys or encoding.forecast
    if dataset.validation_rows is None or (timed and task.validation_data is None):
        keys["validation"] = task.validation
    if task.split is None:
        keys |= dataset.split_keys
    # With no `scale`, a model that scales its own inputs gets them raw, so a default stays unsaid.
    if dataset.pixel_table:
        keys["scale"] = "pixels"
    elif dataset.form == "arrays" and not _is_near_unit_scale(dataset):
        keys["scale"] = "pixels" if are_pixels(dataset.inputs[0]) else "standard"
    if encoding.source == "images":
        keys |= {"image_size": encoding.shapes[0][:2], "channels": encoding.shapes[0][2]}
    if encoding.source == "table":
        keys |= _table_keys(encoding, dataset.split_columns, task)
    # These hold what the user gave already, in the file's own spelling.
    merged = ("target", "kind", "positive", "drop", "numbers", "categories", "dates", "text")
    own = {key: value for key, value in given.items() if key not in merged}
    for given_as, name in zip(task.target_columns, encoding.target_names, strict=False):
        if dataset.targets[name].classes and set(task.categories) & {given_as, name}:
            keys["categories"] = [*keys.get("categories", []), _column(encoding, name)]
    return {key: given[key] for key in SOURCE_KEYS if key in given} | keys | own


def _target_keys(task: Task, dataset: Dataset) -> dict[str, Any]:
    """Returns the guesses about one target, or about several in tables by target."""
    tables: dict[str, dict[str, Any]] = {}
    for name, target in dataset.targets.items():
        keys: dict[str, Any] = {"kind": target.kind}
        if target.kind == "binary":
            keys["positive"] = target.classes[1]
        # A forecast is judged by its accuracy, which weighting the classes would lower.
        if target.is_imbalanced and not task.window:
            keys |= {"metrics": ["pr_auc", "auc", "accuracy"], "class_weight": "balanced"}
        for key, value in keys.items():
            tables.setdefault(key, {})[name] = value
    return {key: _by_target(dataset, table) for key, table in tables.items()}


def _by_target(dataset: Dataset, table: dict[str, Any]) -> Any:
    return table if len(dataset.targets) > 1 else next(iter(table.values()))


def _with_metric(task: Task, dataset: Dataset, metric: str) -> dict[str, Any]:
    """Returns the key that adds a metric to those of the first target, if they lack it."""
    tasks = tasks_of(task, dataset.targets)
    first = next(iter(tasks))
    if metric in (spec.label for spec in dataset.targets[first].metrics(tasks[first])):
        return {}
    named: dict[str, list[Any]] = {
        name: [spec.model_dump() for spec in own.metrics_for("custom")]
        for name, own in tasks.items()
    }
    named[first] = [metric, *named[first]]
    return {"metrics": _by_target(dataset, {name: each for name, each in named.items() if each})}


def _table_keys(encoding: Encoding, split_by: tuple[str, ...], task: Task) -> dict[str, Any]:
    keys: dict[str, Any] = {} if encoding.header else {"header": False}
    columns = [column for column in encoding.columns if column.name not in encoding.target_names]
    named = {
        "drop": [name for name in encoding.left_out if name not in split_by],
        "numbers": [column.name for column in columns if column.type == "number" and task.numbers],
        "categories": [column.name for column in columns if column.type == "category"],
        "dates": [column.name for column in columns if column.type == "date"],
        "text": [column.name for column in columns if column.type == "text"],
    }
    keys |= {key: [_column(encoding, n) for n in names] for key, names in named.items() if names}
    if {column.decimal for column in encoding.columns} - {None} == {","}:
        keys["decimal"] = ","
    return keys


def _column(encoding: Encoding, name: str) -> str | int:
    return name if encoding.header else int(name)


def _is_near_unit_scale(dataset: Dataset) -> bool:
    values = dataset.inputs[0]
    sample = values[:: max(1, values.size // 1_000_000)]
    return values.ndim > 2 and bool(0.5 < np.abs(sample).max() <= 1)
