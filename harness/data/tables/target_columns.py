"""The columns that a model is to predict: which rows have them, and what they hold."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.data.dataset import Array, KeyNeededError, Restatement
from harness.data.labels import listed, spelling_key
from harness.data.readers.assembly import from_classes, from_flags, from_numbers
from harness.data.tables import parsing
from harness.data.tables.columns import Files, Reader, categories_of, from_each, with_gaps
from harness.data.tables.files import RawTable
from harness.data.tables.label_lists import are_lists, flags_of, look_like_labels
from harness.data.tables.parsing import sample_of, without
from harness.data.targets import Target
from harness.errors import InputError, located
from harness.suite.task import Task

_SHARE_OF_A_CLASS = 0.1


def tasks_by_column(table: RawTable, task: Task, notes: list[str]) -> dict[str, Task]:
    """Returns the task as each target sees it, in which a column of lists is multi-label."""
    with located("target"):
        names = [table.find(column) for column in task.target_columns]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f'names "{twice[0]}" twice. Keep one.')
    tasks, reader = task.for_targets(names), Reader(table, task)
    for name, own in tasks.items():
        if own.kind == "multilabel" and len(tasks) > 1 and _are_flags(reader.text(name)):
            tasks[name] = own.model_copy(update={"kind": "binary"})
        if own.kind or name in map(table.find, task.categories) or not reader.is_text(name):
            continue
        if look_like_labels(without(sample_of(reader.text(name)), (*parsing.GAPS, *task.missing))):
            tasks[name] = own.model_copy(update={"kind": "multilabel"})
            note = f'The cells of "{name}" are read as lists of labels. Set kind to change that.'
            notes.append(Restatement(note))
    return tasks


def _are_flags(text: pd.Series) -> bool:
    """Tells whether a column says yes or no to one label, and so is a binary target."""
    cells = without(text, parsing.GAPS).dropna().unique()
    return set(map(spelling_key, cells)) in ({"0", "1"}, {"false", "true"}, {"no", "yes"})


def rows_with_targets(
    table: RawTable, task: Task, tasks: Mapping[str, Task], notes: list[str]
) -> RawTable:
    """Returns the table with its gaps marked, less the rows where any target has one."""
    as_written = tasks.keys() & map(table.find, task.categories)
    reader = Reader(with_gaps(table, task, as_written), task)
    written = {name: Reader(table, task).text(name) for name in tasks}
    has = {
        name: _has_target(reader, name, written[name], own, name in as_written, notes)
        for name, own in tasks.items()
    }
    known = np.all(list(has.values()), axis=0)
    if known.all():
        return reader.table
    if not known.any():
        raise InputError(f"no row has all the targets {listed(list(tasks))}.")
    gaps = pd.concat([written[name][~has[name]] for name in tasks])
    spelt = listed(list(gaps.dropna().unique()), 3)
    notes.append(
        f"Left out {(~known).sum():,} of {len(known):,} rows, which "
        f"{'lack a' if len(tasks) > 1 else 'have no'} target "
        f"(the first is {table.place(int(known.argmin()))})."
        + (f" Read as a gap there: {spelt}." if spelt else "")
    )
    return reader.table.rows(known)


def _has_target(
    reader: Reader, name: str, written: pd.Series, task: Task, as_written: bool, notes: list[str]
) -> Array:
    known = reader.table.columns[name].notna().to_numpy()
    if not known.any():
        raise InputError(f'the target "{name}" is empty in every row.')
    if as_written:
        words = written[known & without(written, parsing.GAPS).isna()].unique()
        notes += [
            f'"{word}" is read as a class, since the target is listed in categories. '
            "List the word in missing if it marks a gap."
            for word in words
        ]
    if task.kind == "multilabel":
        # Where lists have brackets, "[]" says that a row has no label, and an empty cell is a gap.
        if written.hasnans and not are_lists(written):
            notes.append(f'Empty cells of "{name}", read as no label: {written.isna().sum():,}.')
            return known | written.isna().to_numpy()
    elif reader.is_text(name) and reader.type_of(name) == "number":
        return known & reader.filled_among_numbers(name)
    elif reader.is_text(name):
        _refuse_a_lost_class(without(written[~known], task.missing), len(known), name)
    return known


def _refuse_a_lost_class(gaps: pd.Series, rows: int, name: str) -> None:
    """Refuses a common "NA" among words, which may well be North America."""
    for word, count in gaps.value_counts().items():
        if str(word).isalpha() and count > max(2, _SHARE_OF_A_CLASS * rows):
            raise KeyNeededError(
                f'the target "{name}" is "{word}" in {count:,} of {rows:,} rows. If that is a '
                "class, list the column in categories; if a gap, list the word in missing."
            )


def read_target(files: Files, name: str, task: Task, guess: bool, notes: list[str]) -> Target:
    """Reads the column `name` of all the files. `task` is this target's own."""
    place, first = files[0]
    text = pd.concat([reader.text(name) for _, reader in files], ignore_index=True)
    if task.kind == "multilabel":
        with located(f'{place}: the target "{name}"'):
            return from_flags(*flags_of(text, task))
    as_words = name in map(first.table.find, task.categories) or first.type_of(name) != "number"
    if task.kind == "regression" or not as_words:
        numbers = from_each(files, lambda reader: reader.numbers(name))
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
