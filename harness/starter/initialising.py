"""From a data file to a suite on disk, and an account of what was understood."""

import os
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.dataset import PART_WORDS, Dataset, Encoding, KeyNeededError, Restatement, Split
from harness.data.findings.general import find
from harness.data.labels import figure, listed
from harness.data.readers.assembly import are_pixels, with_positive_second
from harness.data.readers.loading import BUILT_IN, load_dataset
from harness.data.splitting import is_drawn, make_split
from harness.data.targets import Classes
from harness.errors import InputError
from harness.results.records import Finding
from harness.starter.proposal import Baseline, measure_baseline, propose_matrix, suite_text
from harness.suite.loading import suite_from_tables
from harness.suite.task import Task

_PATH_KEYS = ("data", "validation_data", "test_data")
_LIST_KEYS = ("drop", "numbers", "categories", "dates", "missing", "metrics")
_TEXT_KEYS = (*_PATH_KEYS, "sheet", "positive", "separator", "date_format", "decimal", "encoding")


def initialise(data: Path, target: str | None, out: Path, settings: list[str], force: bool) -> str:
    """Writes the suite, and returns what to tell the user."""
    if out.suffix != ".toml":
        raise InputError(f"--out: {out} should end in .toml.")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Choose another --out, or replace it with --force.")
    given: dict[str, Any] = {"data": str(data)} | ({} if target is None else {"target": target})
    chosen = _parsed(settings)
    for key, option in (("data", "init's first argument"), ("target", "--target")):
        if key in given and key in chosen:
            raise InputError(f"--set: {key} is given by {option} too, and takes one. Keep one.")
    given |= chosen
    for key in _PATH_KEYS:
        if key in given:
            if not Path(given[key]).exists():
                raise InputError(f"{given[key]}: no such file or folder.")
            given[key] = str(Path(given[key]).absolute())
    task = _validated(given)
    try:
        dataset = load_dataset(task, Path(), offline=True, guess=True)
    except KeyNeededError as error:
        raise InputError(f"{error} Give init a key as --set KEY=VALUE.") from None
    as_read = dataset.only_target
    if as_read.kind == "binary" and task.positive is None and as_read.is_imbalanced:
        rarer = as_read.classes[np.bincount(as_read.values).argmin()]
        dataset = with_positive_second(dataset, rarer)
    keys = _task_keys(given, task, dataset)
    for key in _PATH_KEYS:
        if key in keys:
            keys[key] = _relative(Path(keys[key]), out)
    task = _validated(keys)
    first = make_split(task, dataset, 0)
    matrix = propose_matrix(dataset, len(first.train))
    others = range(1, matrix["seeds"] if is_drawn(task, dataset) else 1)
    splits = [first, *(make_split(task, dataset, seed) for seed in others)]
    baseline = measure_baseline(dataset, splits)
    if baseline.metric not in (spec.label for spec in as_read.metrics(task)):
        keys["metrics"] = [
            baseline.metric,
            *(spec.model_dump() for spec in task.metrics_for("custom")),
        ]
    text = suite_text(data.resolve().name, keys, dataset, matrix, baseline)
    suite = suite_from_tables(str(out), tomllib.loads(text), None).suite
    notes = (note for note in dataset.notes if not isinstance(note, Restatement))
    findings = find(suite, replace(dataset, notes=tuple(notes)), splits)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}.") from None
    account = _account(dataset, first, findings, baseline)
    return f"{account}\n\nWrote {out}. Next: harness run {shlex.quote(str(out))}"


def _parsed(settings: list[str]) -> dict[str, Any]:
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
        if key in _LIST_KEYS:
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


def _relative(path: Path, out: Path) -> str:
    # `run` starts from the suite's real folder. The file's own name may be a link, and stays.
    real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    relative = Path(os.path.relpath(real, out.resolve().parent)).as_posix()
    return f"./{relative}" if relative in BUILT_IN or relative.startswith(("<", "~")) else relative


def _task_keys(given: dict[str, Any], task: Task, dataset: Dataset) -> dict[str, Any]:
    """Returns what the user gave, and every guess that was made."""
    encoding, target = Encoding(**dataset.encoding), dataset.only_target
    keys: dict[str, Any] = {}
    if encoding.source == "table":
        keys["target"] = _column(encoding, str(encoding.target))
    keys["kind"] = target.kind
    if target.kind == "binary":
        keys["positive"] = target.classes[1]
    if target.is_imbalanced:
        keys |= {"metrics": ["pr_auc", "auc", "accuracy"], "class_weight": "balanced"}
    if dataset.validation_rows is None or task.split_by_time is not None or dataset.split_keys:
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
    merged = ("target", "drop", "numbers", "categories", "dates")
    own = {key: value for key, value in given.items() if key not in merged}
    if target.classes and set(task.categories) & {task.target, encoding.target}:
        keys["categories"] = [*keys.get("categories", []), keys["target"]]
    return {key: given[key] for key in _PATH_KEYS if key in given} | keys | own


def _table_keys(encoding: Encoding, split_by: tuple[str, ...], task: Task) -> dict[str, Any]:
    keys: dict[str, Any] = {} if encoding.header else {"header": False}
    named = {
        "drop": [name for name in encoding.left_out if name not in split_by],
        "numbers": [c.name for c in encoding.columns if c.type == "number" and task.numbers],
        "categories": [column.name for column in encoding.columns if column.type == "category"],
        "dates": [column.name for column in encoding.columns if column.type == "date"],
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


_MOST_LINES = 60
_KINDS = {"binary": "two classes", "multiclass": "several classes", "regression": "regression"}


def _account(dataset: Dataset, split: Split, findings: list[Finding], baseline: Baseline) -> str:
    """Returns what `init` understood of the data, in words."""
    encoding, target = Encoding(**dataset.encoding), dataset.only_target
    sizes = ", ".join(f"{len(rows):,} {PART_WORDS[part]}" for part, rows in split.parts.items())
    column = f'"{encoding.target}", ' if encoding.target else ""
    lines = [f"Rows: {len(dataset):,} ({sizes})", f"Target: {column}{_KINDS[target.kind]}"]
    if isinstance(target, Classes):
        counts = [f"{n:,}" for n in target.counts()]
        counts[1] += " (positive)" * (target.kind == "binary")
        lines += _aligned(list(zip(target.classes, counts, strict=True)))
    else:
        lines.append(f"  from {figure(target.values.min())} to {figure(target.values.max())}")
    if encoding.columns:
        lines += ["Columns:", *_aligned(list(_treatments(dataset, encoding)))]
    else:
        lines.append(f"Inputs: {encoding.dtypes[0]} of shape {tuple(encoding.shapes[0])}")
    if encoding.left_out:
        lines += ["Left out:", *_aligned(list(encoding.left_out.items()))]
    lines.append("Findings:")
    lines += [f"  {'WARNING: ' * finding.serious}{finding.text}" for finding in findings]
    lines.append(
        f"  A linear model scores a validation {baseline.metric} of {figure(baseline.score)}, "
        f"so the criterion asks for {figure(baseline.bound)}."
    )
    # A cell may hold a line break, or codes that a terminal would obey.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _treatments(dataset: Dataset, encoding: Encoding) -> Iterator[tuple[str, str]]:
    for column, numbers in encoding.by_column(dataset.inputs[0]):
        form = listed(column.categories, 4) or column.date_format
        treatment: str = "categories" if column.type == "category" else column.type
        treatment += f" {form}" if form else ""
        gaps = np.count_nonzero(np.isnan(numbers))
        yield column.name, treatment + (f"; gaps: {gaps:,}" if gaps else "")


def _aligned(pairs: list[tuple[str, str]]) -> list[str]:
    shown = pairs[:_MOST_LINES]
    width = min(40, max(len(name) for name, _ in shown))
    more = [f"  and {len(pairs) - len(shown):,} more"] if len(pairs) > len(shown) else []
    return [f"  {name:{width}}  {text}" for name, text in shown] + more
