"""From tables to a Dataset."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.data.dataset import (
    Array,
    ColumnEncoding,
    Dataset,
    Forecast,
    KeyNeededError,
    Restatement,
    describe_inputs,
)
from harness.data.labels import listed
from harness.data.readers.assembly import (
    allocate,
    assemble,
    pixel_columns,
    refuse_keys_for_other_data,
)
from harness.data.splitting import is_drawn
from harness.data.tables.columns import (
    ID_NAME,
    ROW_NUMBERS,
    SELDOM_REPEATS,
    Files,
    LeftOut,
    Reader,
    features,
    from_each,
    plan_column,
)
from harness.data.tables.files import RawTable, read_table
from harness.data.tables.forecasting import (
    Timeline,
    as_windows,
    describe_forecast,
    find_order,
    own_past,
)
from harness.data.tables.matching import matched, omitted
from harness.data.tables.related_rows import (
    date_order,
    doubts_of_numeric_times,
    related_test_rows,
    split_fields,
)
from harness.data.tables.target_columns import read_target, rows_with_targets, tasks_by_column
from harness.data.tables.text import DEFAULT_TERMS, mean_words, training_corpus
from harness.data.targets import Target
from harness.data.words import Corpus
from harness.errors import InputError, located
from harness.suite.task import Task

_TYPE_KEYS = {"numbers": "number", "categories": "category", "dates": "date", "text": "text"}
_SPLIT_KEYS = ("split_by_group", "split_by_time")
_TOO_LARGE = "Drop columns with many categories, or use fewer rows."


def dataset_from_tables(task: Task, sources: Mapping[str, Any], guess: bool) -> Dataset:
    """Reads a path or a DataFrame for "train", and perhaps for "validation" and "test"."""
    dataset = _read(task, sources, guess)
    # Arrow would keep the memory of the text for the whole run.
    pa.default_memory_pool().release_unused()
    return dataset


def frames_with_targets(
    parts: Mapping[str, tuple[Any, Any]],
) -> tuple[dict[str, Any], list[str]] | None:
    """Returns each `(DataFrame, y)` pair as one table, and the names of its targets.

    Numbers alone, with several values in each row of `y`, are arrays and give None.
    """
    x, y = parts["train"]
    given = list(y.values()) if isinstance(y, Mapping) else [y]
    if hasattr(y, "columns") and y.shape[1] > 1:
        given = [values for _, values in y.items()]
    if any(np.shape(values)[1:] not in ((), (1,)) for values in given):
        return None
    several = isinstance(y, Mapping) or len(given) > 1
    types = [*x.dtypes, *(np.asarray(values).dtype for values in given)]
    if several and all(each.kind in "biuf" for each in types):
        return None
    names = list(map(str, y)) if several else [str(getattr(y, "name", None) or "y")]
    if held := [name for name in names if name in x.columns]:
        raise InputError(f'x holds the target "{held[0]}" too. Drop it from x.')
    frames = {}
    for part, (x, y) in parts.items():
        columns = {str(name): values for name, values in y.items()} if several else {names[0]: y}
        if any(len(x) != len(each) for each in columns.values()) or not hasattr(x, "columns"):
            raise InputError(f"{part} data: x should be a DataFrame with a row for each label.")
        frames[part] = x.assign(**{n: np.asarray(v).reshape(len(x)) for n, v in columns.items()})
    return frames, names


def _read(task: Task, sources: Mapping[str, Any], guess: bool) -> Dataset:
    notes: list[str] = []
    files, tasks = _open(task, sources, guess, notes)
    (place, reader), parts = files[0], list(sources)
    if task.window:
        # What rises and falls in time is a quantity, even where it takes few values.
        counts = [n for n in tasks if not tasks[n].kind and _is_count(reader, n)]
        tasks |= {name: tasks[name].model_copy(update={"kind": "regression"}) for name in counts}
    targets = {name: read_target(files, name, own, guess, notes) for name, own in tasks.items()}
    if task.window:
        return _as_forecast(task, task.window, files, parts, targets, notes)
    with located(place):
        roles = _roles(task, reader.table, targets)
        fields = split_fields(reader, task, notes)
        if all(roles.get(n) in ("target", "drop", "split_by_time") for n in reader.table.columns):
            # The time is all that there is to learn from.
            roles = {name: role for name, role in roles.items() if role != "split_by_time"}
        columns, left_out = _plan(reader, roles, notes)
    described = _describe(task, files, roles, columns, left_out, notes)
    dated = [column.name for column in columns if column.type == "date"]
    dated += [n for n, role in roles.items() if role == "drop" and reader.type_of(n) == "date"]
    doubts: tuple[str, ...] = ()
    if "test" in parts:
        with located(files[-1][0]):
            doubts = tuple(related_test_rows(reader, files[-1][1], task))
    sizes = {part: len(each.table.lines) for part, (_, each) in zip(parts, files, strict=True)}
    described |= {**fields, "notes": tuple(notes), "dates": date_order(reader, dated)}
    dataset = assemble(task, targets=targets, counts=sizes, doubts=doubts, **described)
    if task.split is None and dataset.groups is None and is_drawn(task, dataset):
        return dataset.doubting(*doubts_of_numeric_times(reader, targets))
    return dataset


def _open(
    task: Task, sources: Mapping[str, Any], guess: bool, notes: list[str]
) -> tuple[Files, dict[str, Task]]:
    """Returns the rows of each source that have their targets, and each target's own task."""
    places = {p: s.name if isinstance(s, Path) else f"{p} data" for p, s in sources.items()}
    with located(places["train"]):
        refuse_keys_for_other_data(task, "a table")
        named = [column for column in task.target_columns if isinstance(column, str)]
        first = read_table(sources["train"], task, named)
        if not task.target_columns:
            # Only `init` guesses, and it has an option for the target.
            how, names = "with --target" if guess else "as the target", list(first.columns)
            raise InputError(f"name the column to predict {how}: {listed(names, 20)}.")
        notes += first.notes
        tasks = tasks_by_column(first, task, notes)
        roles = _roles(task, first, tasks)
    files = []
    for part, source in sources.items():
        with located(places[part]):
            table = first if part == "train" else _like(first, source, task, roles)
            files.append((places[part], Reader(rows_with_targets(table, task, tasks, notes), task)))
    return files, tasks


def _is_count(reader: Reader, name: str) -> bool:
    numeric = reader.type_of(name) == "number" and reader.table.columns[name].nunique() > 2
    return numeric and name not in map(reader.table.find, reader.task.categories)


def _as_forecast(
    task: Task,
    window: int,
    files: Files,
    parts: list[str],
    targets: dict[str, Target],
    notes: list[str],
) -> Dataset:
    place, reader = files[0]
    with located(place):
        found = find_order(reader, task, _roles(task, reader.table, targets))
        task = task.model_copy(update=found)
        roles, forecast = (
            _roles(task, reader.table, targets),
            describe_forecast(reader, task, window),
        )
        past = {name: own_past(reader, name, target) for name, target in targets.items()}
        columns, left_out = _plan(reader, roles, notes, past)
    timeline = Timeline.of(files, forecast)
    described = _describe(task, files, roles, columns, left_out, notes, forecast)
    # The rows are split only once they are windows.
    unsplit = task.model_copy(update={"split": "tail"})
    counts = {"train": len(timeline.order)}
    rows = assemble(unsplit, targets=targets, counts=counts, notes=tuple(notes), **described)
    return replace(as_windows(task, rows, timeline, parts), split_keys=found)


def _describe(
    task: Task,
    files: Files,
    roles: dict[str, str],
    columns: list[ColumnEncoding],
    left_out: dict[str, LeftOut],
    notes: list[str],
    forecast: Forecast | None = None,
) -> dict[str, Any]:
    """Returns the inputs, and all else that a Dataset says of them, as `assemble` takes it."""
    table, inputs = files[0][1].table, _encode(files, columns, notes)
    texts, identities = _texts(files, columns, task)
    terms = {name: {"terms": corpus.width} for name, corpus in texts.items()}
    columns = [column.model_copy(update=terms.get(column.name)) for column in columns]
    indicators = np.array([c.type == "category" for c in columns for _ in c.feature_names])
    pixels = pixel_columns(inputs, indicators) & (forecast is None)
    if pixels.all() and task.scale is None:
        notes.append("The columns are read as pixels from 0 to 255. Set scale if they are not.")
    elif pixels.any() and task.scale is None:
        others = np.array([c.name for c in columns for _ in c.feature_names])[~pixels]
        notes.append(
            f"{pixels.sum():,} columns look like pixels, but are standardised, since the table has "
            f"others too. To divide them by 255, drop {listed(list(dict.fromkeys(others)))}."
        )
    # `init` lists the ids that it found under drop, so the name counts as well as the reason.
    ids = (n for n, why in left_out.items() if ID_NAME.fullmatch(n) or why is ROW_NUMBERS)
    targets = [name for name, role in roles.items() if role == "target"]
    encoding = describe_inputs(
        "table",
        (inputs,),
        target=targets[0] if len(targets) == 1 else None,
        targets=targets if len(targets) > 1 else [],
        columns=columns,
        left_out={name: why.reason for name, why in left_out.items()},
        all_columns=list(table.columns),
        header=table.header,
        name_column=(forecast.series or "after") if forecast else next(ids, None),
        # A few new rows of text, with no header, would show commas and spaces as well.
        separator=table.separator if texts and not table.header else task.separator,
        text_encoding=task.encoding,
        missing=task.missing,
        match_case=bool(task.match_case),
        forecast=forecast,
    )
    return {
        "inputs": (inputs,),
        "form": "table",
        "identities": identities,
        "texts": tuple(texts.values()),
        "pixel_table": bool(pixels.all()),
        "split_columns": tuple(name for name in left_out if roles.get(name) in _SPLIT_KEYS),
        "feature_names": tuple(name for column in columns for name in column.feature_names),
        "indicators": indicators,
        "encoding": encoding,
    }


def _roles(task: Task, table: RawTable, targets: Collection[str]) -> dict[str, str]:
    """Returns, for each column that the suite names, the key that names it."""
    roles = dict.fromkeys(targets, "target")
    for key in ("drop", *_TYPE_KEYS):
        with located(key):
            for name in map(table.find, getattr(task, key)):
                if roles.setdefault(name, key) != key and (roles[name], key) != (
                    "target",
                    "categories",
                ):
                    raise InputError(f'"{name}" is named in {roles[name]} too. Keep one.')
    for key in _SPLIT_KEYS:
        if (column := getattr(task, key)) is not None:
            with located(key):
                if roles.setdefault(table.find(column), key) == "target":
                    raise InputError("names the target. Name another column.")
    return roles


def _like(first: RawTable, source: Any, task: Task, roles: dict[str, str]) -> RawTable:
    """Reads a further table, and gives it the columns of the first."""
    names = list(first.columns)
    if not first.header:
        task = task.model_copy(update={"header": False})
    table = read_table(source, task, names if first.header else [])
    table = table.with_empty(omitted(table, names))
    optional = [name for name in names if roles.get(name) == "drop" or name.startswith("Unnamed")]
    found = matched(table, [name for name in names if name not in optional], names, first.header)
    table = table.with_empty([name for name in names if name not in found])
    return replace(table, columns={name: table.columns[found.get(name, name)] for name in names})


def _plan(
    reader: Reader,
    roles: dict[str, str],
    notes: list[str],
    past: Mapping[str, ColumnEncoding] | None = None,
) -> tuple[list[ColumnEncoding], dict[str, LeftOut]]:
    """Returns the columns that give features, and why each of the others gives none.

    In a forecast, the targets give features too, as `past` says.
    """
    columns, left_out = [], {}
    for name in reader.table.columns:
        role = roles.get(name)
        if role is None or role in _TYPE_KEYS:
            plan = plan_column(reader, name, _TYPE_KEYS.get(role or ""), notes)
            if past and isinstance(plan, ColumnEncoding) and plan.type == "text":
                if role:
                    raise InputError(f'text: a window holds no free text. Move "{name}" to drop.')
                plan = LeftOut("it is free text, which a window does not hold")
            if isinstance(plan, LeftOut):
                left_out[name] = plan
            else:
                columns.append(plan)
        elif role == "split_by_time":
            key = "numbers" if reader.type_of(name) == "number" else "dates"
            remedy = f"To give it to the model too, list it in {key}"
            left_out[name] = LeftOut(f"it is named in {role}. {remedy}", usable=True)
        elif role != "target":
            left_out[name] = LeftOut(f"it is named in {role}")
        elif past:
            columns.append(past[name])
    if not columns:
        # Phrases too short to pass for free text are all that there is to learn from.
        short = [name for name, why in left_out.items() if why is SELDOM_REPEATS]
        for name in (name for name in short if mean_words(reader.text(name)) > 1):
            columns.append(ColumnEncoding(name=name, type="text"))
            del left_out[name]
    guessed = dict[str, list[str]]()
    for name, why in left_out.items():
        if roles.get(name) in (None, *_TYPE_KEYS):
            guessed.setdefault(why.reason, []).append(name)
    notes += [Restatement(f"Left out {listed(names)}: {why}.") for why, names in guessed.items()]
    if not columns:
        shown = list(left_out.items())[:2]
        error = KeyNeededError if any(why.usable for _, why in shown) else InputError
        reasons = "".join(f' "{name}": {why.reason}.' for name, why in shown)
        raise error(f"has no column to learn from, beside the target.{reasons}")
    for kind, reading in (("category", "categories"), ("date", "dates"), ("text", "free text")):
        if names := [c.name for c in columns if c.type == kind and c.name not in roles]:
            notes.append(Restatement(f"Read as {reading}: {listed(names)}."))
    return columns, left_out


def _texts(
    files: Files, columns: list[ColumnEncoding], task: Task
) -> tuple[dict[str, Corpus], tuple[Array, ...]]:
    """Returns each text column's terms, and a number for each row that equal texts share."""
    corpora, identities = {}, []
    rows, most = len(files[0][1].table.lines), task.vocabulary or DEFAULT_TERMS
    for name in (column.name for column in columns if column.type == "text"):
        text = pd.concat([reader.text(name) for _, reader in files], ignore_index=True)
        corpora[name] = training_corpus(text, rows, most)
        identities.append(pd.factorize(text.str.lower())[0][:, np.newaxis])
    return corpora, tuple(identities)


def _encode(files: Files, columns: list[ColumnEncoding], notes: list[str]) -> Array:
    rows = sum(len(reader.table.lines) for _, reader in files)
    shape = rows, sum(len(column.feature_names) for column in columns)
    with located(files[0][0]):
        inputs = allocate(shape, "float32", _TOO_LARGE)
    gaps, start = [], 0
    for column in columns:
        block = from_each(files, partial(features, name=column.name, column=column))
        if column.type != "category":
            values = block[:, 0][~np.isnan(block[:, 0])]
            if len(values) < len(block):
                gaps.append(column.name)
            if len(values) and _needs_double_precision(values):
                inputs = inputs.astype(np.float64, copy=False)
        inputs[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    if gaps:
        notes.append(f"Gaps in {listed(gaps)} are filled with the mean of the training rows.")
    return inputs


def _needs_double_precision(values: Array) -> bool:
    """Tells whether float32 would flatten values that lie close together, far from zero."""
    if np.abs(values).max() > 1e15:
        return True
    return bool(np.abs(values.astype(np.float32) - values).max() > 1e-4 * np.ptp(values) > 0)
