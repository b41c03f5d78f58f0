"""From new rows to the features that an exported model was trained on."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.data.dataset import Array, Encoding, Forecast
from harness.data.labels import listed
from harness.data.tables.columns import Reader, features, with_gaps
from harness.data.tables.files import RawTable, read_table
from harness.data.tables.forecasting import Timeline
from harness.data.tables.matching import matched, omitted
from harness.data.tables.parsing import GAPS_AMONG_NUMBERS, without
from harness.data.tables.text import weighted_like
from harness.errors import InputError
from harness.suite.task import Task


def new_rows(source: Any, known: Encoding) -> tuple[tuple[Any, ...], list[str] | None]:
    """Returns new rows' features, followed by the words of each text, and any ids of the rows.

    For a forecast, the rows are the last window of each series.
    """
    spelling = known.model_dump(include={"separator", "missing", "match_case"})
    header = None if known.header else False
    task = Task(data="", header=header, encoding=known.text_encoding, **spelling)
    reader = Reader(with_gaps(_under_known_names(source, task, known), task), task)
    names = known.name_column
    if known.forecast:
        reader, windows = _last_windows(reader, known, known.forecast)
    blocks = [features(reader, column.name, column) for column in known.columns]
    for column, block in zip(known.columns, blocks, strict=True):
        if column.type == "category":
            _warn_of_unseen(reader.text(column.name), block, column.name, known)
    inputs, rows = np.hstack(blocks, dtype=known.dtypes[0]), np.arange(len(blocks[0]))
    if known.forecast:
        inputs, rows = inputs[windows], windows[:, -1]
        names = next(iter(known.forecast.order), None)
    texts = (column for column in known.columns if column.type == "text")
    words = (weighted_like(reader.text(column.name), column) for column in texts)
    ids = (
        reader.text(names).iloc[rows].fillna("")
        if names and names in reader.table.columns
        else None
    )
    return (inputs, *words), None if ids is None else ids.tolist()


def _under_known_names(source: Any, task: Task, known: Encoding) -> RawTable:
    """Reads the table, and names its columns as the training data does."""
    wanted = [column.name for column in known.columns]
    if known.forecast:
        wanted += [name for name in known.forecast.order if name not in wanted]
    table = read_table(source, task, wanted if known.header else [])
    if lacking := omitted(table, wanted):
        warnings.warn(f"No row has {listed(lacking)}, which is read as a gap.", stacklevel=1)
        table = table.with_empty(lacking)
    without_targets = [name for name in known.all_columns if name not in known.target_names]
    orders = (known.all_columns, wanted if known.forecast else without_targets, wanted)
    order = next((names for names in orders if len(names) == len(table.columns)), orders[1])
    by_name = known.header or (not isinstance(source, Path) and set(wanted) <= set(table.columns))
    found = matched(
        table, wanted, known.all_columns if by_name and table.header else order, by_name
    )
    return replace(table, columns={name: table.columns[own] for name, own in found.items()})


def _last_windows(reader: Reader, known: Encoding, forecast: Forecast) -> tuple[Reader, Array]:
    """Returns the rows that have their targets, and those of each series' last window."""
    past = (without(reader.text(name), GAPS_AMONG_NUMBERS) for name in known.target_names)
    filled = np.all([values.notna() for values in past], axis=0)
    if not filled.any():
        raise InputError(f"no row has {listed(known.target_names)}, whose past the model needs.")
    reader = Reader(reader.table.rows(filled), reader.task)
    timeline = Timeline.of([("the new rows", reader)], forecast)
    for sentence in timeline.gaps():
        warnings.warn(sentence, stacklevel=1)
    return reader, timeline.last_windows()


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
