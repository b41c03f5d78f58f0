"""From tables to a Dataset, and from new rows to the same features."""

import warnings
from collections.abc import Callable, Mapping, Sequence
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
    Encoding,
    KeyNeededError,
    Restatement,
    describe_inputs,
)
from harness.data.labels import listed
from harness.data.readers.assembly import (
    allocate,
    assemble,
    from_classes,
    from_numbers,
    pixel_columns,
    refuse_keys_for_other_data,
)
from harness.data.splitting import is_drawn
from harness.data.tables.columns import (
    ID_NAME,
    ROW_NUMBERS,
    SELDOM_REPEATS,
    LeftOut,
    Reader,
    categories_of,
    features,
    plan_column,
    rows_with_targets,
    with_gaps,
)
from harness.data.tables.files import RawTable, read_table
from harness.data.tables.related_rows import (
    date_order,
    doubts_of_numeric_times,
    related_test_rows,
    split_fields,
)
from harness.data.tables.text import DEFAULT_TERMS, mean_words, training_corpus, weighted_like
from harness.data.targets import Target
from harness.data.words import Corpus
from harness.errors import InputError, located
from harness.suite.task import Task

Files = Sequence[tuple[str, Reader]]
"""Each table with what messages call it, the training table first."""

_TYPE_KEYS = {"numbers": "number", "categories": "category", "dates": "date", "text": "text"}
_SPLIT_KEYS = ("split_by_group", "split_by_time")
_TOO_LARGE = "Drop columns with many categories, or use fewer rows."


def dataset_from_tables(task: Task, sources: Mapping[str, Any], guess: bool) -> Dataset:
    """Reads a path or a DataFrame for "train", and perhaps for "validation" and "test"."""
    dataset = _read(task, sources, guess)
    # Arrow would keep the memory of the text for the whole run.
    pa.default_memory_pool().release_unused()
    return dataset


def frames_with_targets(parts: Mapping[str, tuple[Any, Any]]) -> tuple[dict[str, Any], str]:
    """Returns each `(DataFrame, y)` pair as one table, and the name of its target."""
    x, y = parts["train"]
    name = str(getattr(y, "name", None) or "y")
    if name in x.columns:
        raise InputError(f'x holds the target "{name}" too. Drop it from x.')
    frames = {}
    for part, (x, y) in parts.items():
        if len(x) != len(y) or not hasattr(x, "columns"):
            raise InputError(f"{part} data: x should be a DataFrame with a row for each label.")
        frames[part] = x.assign(**{name: np.asarray(y).reshape(len(y))})
    return frames, name


def _read(task: Task, sources: Mapping[str, Any], guess: bool) -> Dataset:
    places = {p: s.name if isinstance(s, Path) else f"{p} data" for p, s in sources.items()}
    with located(places["train"]):
        refuse_keys_for_other_data(task, "a table")
        named = [task.target] if isinstance(task.target, str) else []
        first = read_table(sources["train"], task, named)
        if task.target is None:
            # Only `init` guesses, and it has an option for the target.
            how, names = "with --target" if guess else "as the target", list(first.columns)
            raise InputError(f"name the column to predict {how}: {listed(names, 20)}.")
        with located("target"):
            if isinstance(task.target, list):
                raise InputError("several targets at once are not supported. Name one column.")
            target_name = first.find(task.target)
        roles = _roles(task, first, target_name)
    notes = list(first.notes)
    readers = {}
    for part, source in sources.items():
        with located(places[part]):
            table = first if part == "train" else _like(first, source, task, roles)
            readers[part] = Reader(rows_with_targets(table, target_name, task, notes), task)
    del first, table
    reader = readers["train"]
    counts = {part: len(each.table.lines) for part, each in readers.items()}
    files = [(places[part], each) for part, each in readers.items()]
    target = _target(files, target_name, task, guess, notes)
    with located(places["train"]):
        fields = split_fields(reader, task, notes)
        if all(roles.get(n) in ("target", "drop", "split_by_time") for n in reader.table.columns):
            # The time is all that there is to learn from.
            roles = {name: role for name, role in roles.items() if role != "split_by_time"}
        columns, left_out = _plan(reader, roles, notes)
    inputs = _encode(files, columns, notes)
    texts, identities = _texts(files, columns, task)
    terms = {name: {"terms": corpus.width} for name, corpus in texts.items()}
    columns = [column.model_copy(update=terms.get(column.name)) for column in columns]
    indicators = np.array([c.type == "category" for c in columns for _ in c.feature_names])
    pixels = pixel_columns(inputs, indicators)
    if pixels.all() and task.scale is None:
        notes.append("The columns are read as pixels from 0 to 255. Set scale if they are not.")
    elif pixels.any() and task.scale is None:
        others = np.array([c.name for c in columns for _ in c.feature_names])[~pixels]
        notes.append(
            f"{pixels.sum():,} columns look like pixels, but are standardised, since the table has "
            f"others too. To divide them by 255, drop {listed(list(dict.fromkeys(others)))}."
        )
    dated = [column.name for column in columns if column.type == "date"]
    dated += [n for n, role in roles.items() if role == "drop" and reader.type_of(n) == "date"]
    doubts: tuple[str, ...] = ()
    if "test" in readers:
        with located(places["test"]):
            doubts = tuple(related_test_rows(reader, readers["test"], task))
    # `init` lists the ids that it found under drop, so the name counts as well as the reason.
    ids = (n for n, why in left_out.items() if ID_NAME.fullmatch(n) or why is ROW_NUMBERS)
    encoding = describe_inputs(
        "table",
        (inputs,),
        target=target_name,
        columns=columns,
        left_out={name: why.reason for name, why in left_out.items()},
        all_columns=list(reader.table.columns),
        header=reader.table.header,
        name_column=next(ids, None),
        # A few new rows of text, with no header, would show commas and spaces as well.
        separator=reader.table.separator if texts and not reader.table.header else task.separator,
        text_encoding=task.encoding,
        missing=task.missing,
        match_case=bool(task.match_case),
    )
    dataset = assemble(
        task,
        (inputs,),
        target,
        counts,
        "table",
        tuple(notes),
        doubts,
        date_order(reader, dated),
        identities=identities,
        texts=tuple(texts.values()),
        pixel_table=bool(pixels.all()),
        split_columns=tuple(name for name in left_out if roles.get(name) in _SPLIT_KEYS),
        feature_names=tuple(name for column in columns for name in column.feature_names),
        indicators=indicators,
        encoding=encoding,
        **fields,
    )
    if task.split is None and dataset.groups is None and is_drawn(task, dataset):
        return dataset.doubting(*doubts_of_numeric_times(reader, target_name))
    return dataset


def _roles(task: Task, table: RawTable, target: str) -> dict[str, str]:
    """Returns, for each column that the suite names, the key that names it."""
    roles = {target: "target"}
    for key in ("drop", *_TYPE_KEYS):
        with located(key):
            for name in map(table.find, getattr(task, key)):
                if roles.setdefault(name, key) != key and (name, key) != (target, "categories"):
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
    table = table.with_empty(_omitted(table, names))
    optional = [name for name in names if roles.get(name) == "drop" or name.startswith("Unnamed")]
    found = _matched(table, [name for name in names if name not in optional], names, first.header)
    table = table.with_empty([name for name in names if name not in found])
    return replace(table, columns={name: table.columns[found.get(name, name)] for name in names})


def _omitted(table: RawTable, names: Sequence[str]) -> list[str]:
    """Returns the columns that JSON Lines lacks, unless it lacks all and so is other data."""
    lacking = [name for name in names if table.omits_gaps and table.named(name) is None]
    return lacking if len(lacking) < len(names) else []


def _matched(
    table: RawTable, wanted: Sequence[str], in_order: Sequence[str], header: bool
) -> dict[str, str]:
    """Returns each wanted column's name in `table`: by name, or with no header by position."""
    if header and table.header:
        found = {name: table.named(name) for name in in_order}
        if lacking := [name for name in wanted if found[name] is None]:
            raise InputError(f"lacks the column{'s' * (len(lacking) > 1)} {listed(lacking)}.")
        return {name: own for name, own in found.items() if own is not None}
    if len(table.columns) != len(in_order):
        raise InputError(
            f"has {len(table.columns)} columns, and the training data has {len(in_order)}. "
            "With no header, they must be the same, in the same order."
        )
    return dict(zip(in_order, table.columns, strict=True))


def _target(files: Files, name: str, task: Task, guess: bool, notes: list[str]) -> Target:
    place, first = files[0]
    text = pd.concat([reader.text(name) for _, reader in files], ignore_index=True)
    as_words = name in map(first.table.find, task.categories) or first.type_of(name) != "number"
    if task.kind == "regression" or not as_words:
        numbers = _from_each(files, lambda reader: reader.numbers(name))
        with located(f'{place}: the target "{name}"'):
            target = from_numbers(task, numbers, name, guess)
        if not (target.classes and first.is_text(name)):
            return target
        for place, reader in files:
            with located(f'{place}: the target "{name}"'):
                _refuse_merged_labels(reader, name)
        # The commonest spelling of each number, such as "01", is the user's label.
        groups = text.groupby(target.values)
        return replace(target, classes=tuple(group.mode().iloc[0] for _, group in groups))
    codes, names, variants = categories_of(text, task)
    with located(f'{place}: the target "{name}"'):
        for spellings in variants:
            if task.match_case is None and spellings.max() < 0.8 * spellings.sum():
                raise KeyNeededError(
                    f"has {listed(list(spellings.index))}. Set match_case = true if they are "
                    "different classes, or match_case = false if they are one."
                )
            notes.append(f"In the target, {len(spellings)} spellings are read as one class.")
        return from_classes(task, codes, names)


def _refuse_merged_labels(reader: Reader, name: str) -> None:
    """As versions or sections, 1.1 and 1.10 differ. 1 and 1.0 never do."""
    numbers = reader.numbers(name)
    fractions = numbers % 1 != 0
    for _, spellings in reader.text(name)[fractions].groupby(numbers[fractions]):
        if spellings.nunique() > 1:
            raise KeyNeededError(
                f"has {listed(sorted(spellings.unique()))}. If they are different classes, "
                "list the column in categories; if they are one, spell them alike."
            )


def _from_each(files: Files, read: Callable[[Reader], Array]) -> Array:
    blocks = []
    for place, reader in files:
        with located(place):
            blocks.append(read(reader))
    return np.concatenate(blocks)


def _plan(
    reader: Reader, roles: dict[str, str], notes: list[str]
) -> tuple[list[ColumnEncoding], dict[str, LeftOut]]:
    """Returns the columns that give features, and why each of the others gives none."""
    columns, left_out = [], {}
    for name in reader.table.columns:
        role = roles.get(name)
        if role is None or role in _TYPE_KEYS:
            plan = plan_column(reader, name, _TYPE_KEYS.get(role or ""), notes)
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
        block = _from_each(files, partial(features, name=column.name, column=column))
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


def new_rows(source: Any, known: Encoding) -> tuple[tuple[Any, ...], list[str] | None]:
    """Returns new rows' features, followed by the words of each text, and any ids of the rows."""
    wanted = [column.name for column in known.columns]
    spelling = known.model_dump(include={"separator", "missing", "match_case"})
    header = None if known.header else False
    task = Task(data="", header=header, encoding=known.text_encoding, **spelling)
    table = read_table(source, task, wanted if known.header else [])
    if omitted := _omitted(table, wanted):
        warnings.warn(f"No row has {listed(omitted)}, which is read as a gap.", stacklevel=1)
        table = table.with_empty(omitted)
    without_target = [name for name in known.all_columns if name != known.target]
    orders = (known.all_columns, without_target, wanted)
    order = next((names for names in orders if len(names) == len(table.columns)), without_target)
    by_name = known.header or (not isinstance(source, Path) and set(wanted) <= set(table.columns))
    found = _matched(
        table, wanted, known.all_columns if by_name and table.header else order, by_name
    )
    reader = Reader(with_gaps(table, task), task)
    blocks = [features(reader, found[c.name], c) for c in known.columns]
    for column, block in zip(known.columns, blocks, strict=True):
        if column.type == "category":
            _warn_of_unseen(reader.text(found[column.name]), block, column.name, known)
    names = None
    if known.name_column in found:
        names = reader.text(found[known.name_column]).fillna("").tolist()
    texts = (column for column in known.columns if column.type == "text")
    words = (weighted_like(reader.text(found[column.name]), column) for column in texts)
    return (np.hstack(blocks, dtype=known.dtypes[0]), *words), names


def _warn_of_unseen(text: pd.Series, indicators: Array, name: str, known: Encoding) -> None:
    unseen = text.iloc[np.flatnonzero(~indicators.any(axis=1))].dropna()
    if len(unseen) > text.count() / 2:
        saved = f", and that a file is saved as {known.text_encoding}" * bool(known.text_encoding)
        warnings.warn(
            f'{len(unseen):,} of the {text.count():,} values of "{name}" are categories that the '
            f"model does not know ({listed(list(unseen.unique()), 3)}), so it predicts those rows "
            f"without them. Check that they are spelt as in training{saved}.",
            stacklevel=1,
        )
