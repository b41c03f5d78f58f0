"""A dated table as a forecasting task: its series in order of time, cut into windows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from harness.data.dataset import Array, ColumnEncoding, Dataset, Forecast, KeyNeededError
from harness.data.labels import figure, listed
from harness.data.sliding import SlidingWindows
from harness.data.splitting import latest_rows
from harness.data.tables.columns import ID_NAME, Files, Reader, categories_of
from harness.data.tables.related_rows import TIME_NAME, require_filled, times_of
from harness.data.targets import Labels, Target
from harness.errors import InputError, located
from harness.suite.task import Task

_LONGEST_STEP = 1.5
"""As a multiple of the usual step, so that months and years of any length are no gaps."""
_UNITS = {"year": 365, "month": 28, "week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
_PARTS = ("train", "validation", "test")


def find_order(reader: Reader, task: Task, roles: dict[str, str]) -> dict[str, str]:
    """Returns the columns of the time and of the series that the suite left open, by their keys."""
    table, keys = reader.table, {}
    if task.split_by_time is None:
        names = (name for name in table.columns if roles.get(name) in (None, "dates", "drop"))
        dated = [n for n in names if roles.get(n) == "dates" or reader.type_of(n) == "date"]
        dated = [name for name in dated if roles.get(name) != "drop"] or dated
        dated = dated or _numbered_times(reader, roles)
        if len(dated) > 1:
            raise KeyNeededError(
                f"has several columns of dates ({listed(dated)}). Set split_by_time to the one "
                "that orders the rows."
            )
        if not dated:
            return {}
        keys["split_by_time"] = dated[0]
    time = keys.get("split_by_time") or table.find(task.split_by_time or 0)
    times = pd.Series(times_of(reader, time)[0])
    if task.split_by_group is None and times.duplicated().any():
        others = (name for name in table.columns if name != time and roles.get(name) != "target")
        naming = [name for name in others if _names_series(reader, name, times)]
        # A shop's id and its name part the rows in the same way, and either serves.
        if len({pd.factorize(table.columns[name])[0].tobytes() for name in naming}) == 1:
            keys["split_by_group"] = naming[0]
    return keys


def _numbered_times(reader: Reader, roles: dict[str, str]) -> list[str]:
    """Returns the first column of numbers, such as years, that is named like a time and unique."""
    named = (n for n in reader.table.columns if TIME_NAME.search(n) and roles.get(n) != "target")
    numbers = (name for name in named if reader.type_of(name) == "number")
    return [name for name in numbers if reader.table.columns[name].is_unique][:1]


def _names_series(reader: Reader, name: str, times: pd.Series) -> bool:
    """Tells whether each of a column's values has a row at most of the times, and never two."""
    values = reader.table.columns[name]
    if values.hasnans or values.nunique() > 2 * times.value_counts().max():
        return False
    if reader.type_of(name) == "number" and not ID_NAME.fullmatch(name):
        # A number such as the hour tells the rows of a day apart too.
        return False
    unique = not pd.DataFrame({"time": times, "series": values.to_numpy()}).duplicated().any()
    return unique and not reader.text(name).str.contains(r"^\d\d?:\d\d").all()


@dataclass(frozen=True)
class Timeline:
    """Holds the rows of some tables, sorted by series and then by time."""

    forecast: Forecast
    order: Array
    """Where each row stands in the tables, taken one after another."""
    series: Array
    times: Array
    files: Files

    @classmethod
    def of(cls, files: Files, forecast: Forecast) -> "Timeline":
        """Takes the rows in their own order where `forecast` names no time."""
        times, names = [], []
        for place, reader in files:
            with located(place):
                if forecast.time:
                    times.append(times_of(reader, forecast.time.name, forecast.time)[0])
                    require_filled(reader, forecast.time.name, np.isnan(times[-1]))
                if forecast.series:
                    names.append(reader.text(forecast.series))
                    require_filled(reader, forecast.series, names[-1].isna().to_numpy())
        series = np.zeros(sum(len(reader.table.lines) for _, reader in files), np.int64)
        if names:
            series = pd.factorize(categories_of(pd.concat(names), files[0][1].task)[0])[0]
        from_end = -pd.Series(series).groupby(series).cumcount(ascending=False).to_numpy(float)
        moments = np.concatenate(times) if times else from_end
        order = np.lexsort((moments, series))
        timeline = cls(forecast, order, series[order], moments[order], files)
        timeline._refuse_repeats()
        return timeline

    def place(self, position: int) -> str:
        row = self.order[position]
        for place, reader in self.files:
            if row < len(reader.table.lines):
                return f"{reader.table.place(row)} of {place}"
            row -= len(reader.table.lines)
        raise IndexError(position)

    @property
    def _continues(self) -> Array:
        """Returns for each row but the first whether it is of the series of the row before."""
        return np.asarray(np.diff(self.series) == 0)

    def _refuse_repeats(self) -> None:
        repeats = np.flatnonzero(self._continues & (np.diff(self.times) == 0))
        if len(repeats) and self.forecast.time:
            raise KeyNeededError(
                f"{self.place(repeats[0])} and {self.place(repeats[0] + 1)} have the same "
                f"{listed(self.forecast.order)} "
                f"(rows that repeat a time: {len(repeats):,}). If the table holds several "
                "series, split_by_group must name one column that tells them all apart. Otherwise "
                "keep one row for each time, such as their sum or mean."
            )

    def gaps(self) -> Iterator[str]:
        """Yields a sentence if some steps are longer than the others."""
        time, steps = self.forecast.time, np.diff(self.times)
        if time is None or not self._continues.any():
            return
        usual = float(np.median(steps[self._continues]))
        step = _in_words(usual) if time.type == "date" else figure(usual)
        if time.type == "date" and usual == 1:
            days = np.floor(self.times).astype("datetime64[D]")
            if np.is_busday(days).all():
                steps, step = np.busday_count(days[:-1], days[1:]), "1 weekday"
        if len(gaps := np.flatnonzero(self._continues & (steps > _LONGEST_STEP * usual))):
            yield (
                f'The usual step of "{time.name}" is {step}, and {len(gaps):,} of '
                f"{self._continues.sum():,} steps are longer (the first ends in "
                f"{self.place(gaps[0] + 1)}). Windows and horizons count rows, so they run across "
                "these gaps. Add the missing rows to keep the steps even."
            )

    def last_windows(self) -> Array:
        """Returns the rows of each series' last window, of shape (series, window)."""
        sizes, window = np.bincount(self.series), self.forecast.window
        ends = np.cumsum(sizes)
        if (short := sizes < window).any():
            first = int(short.argmax())
            what = f"the series in {self.place(ends[first] - 1)} " * bool(self.forecast.series)
            raise InputError(
                f"{what}has {sizes[first]:,} rows with a target, and the model forecasts from the "
                f"last {window:,}. Give more of the past."
            )
        return np.asarray(self.order[np.add.outer(ends, np.arange(-window, 0))])


def _in_words(days: float) -> str:
    unit, length = next((u for u in _UNITS.items() if days > 0.999 * u[1]), ("second", 1 / 86400))
    count = figure(round(days / {"month": 30.44}.get(unit, length), 0 if length >= 28 else 2))
    return f"{count} {unit}{'s' * (count != '1')}"


def describe_forecast(reader: Reader, task: Task, window: int) -> Forecast:
    time, series = (
        None if column is None else reader.table.find(column)
        for column in (task.split_by_time, task.split_by_group)
    )
    read = times_of(reader, time)[1] if time else None
    return Forecast(window=window, horizon=task.horizon or 1, time=read, series=series)


def own_past(reader: Reader, name: str, target: Target) -> ColumnEncoding:
    """Returns how a target's own past is given to the model."""
    if isinstance(target, Labels):
        raise InputError(f'window: "{name}" is multi-label, which is not forecast. Remove window.')
    if target.classes:
        return ColumnEncoding(name=name, type="category", categories=list(target.classes))
    return ColumnEncoding(name=name, type="number", decimal=reader.decimal(name))


def as_windows(task: Task, rows: Dataset, timeline: Timeline, parts: Collection[str]) -> Dataset:
    """Returns a Dataset of windows, each with the values that follow it as its target."""
    window, horizon = timeline.forecast.window, timeline.forecast.horizon
    starts = np.arange(max(0, len(rows) - window - horizon + 1))
    starts = starts[timeline.series[starts] == timeline.series[starts + window + horizon - 1]]
    part = _parts(task, timeline, parts, starts + window)
    # A window whose horizon runs from one part into the next would share targets with both.
    starts = starts[part[starts + window] == part[starts + window + horizon - 1]]
    owners = part[starts + window]
    for name in {*parts, "validation"}:
        if _PARTS.index(name) not in owners:
            raise KeyNeededError(
                f"{timeline.files[0][0]}: with window = {window} and horizon = {horizon}, its "
                f"{len(rows):,} rows are too few for training, validation and any test windows. "
                "Lower window or horizon, or bring longer series."
            )
    following = timeline.order[np.add.outer(starts + window, np.arange(horizon))]
    targets = {}
    for name, target in rows.targets.items():
        if horizon > 1 and target.classes:
            raise KeyNeededError(
                f'"{name}" is read as classes, of which a window forecasts one, a step ahead. '
                'Remove horizon or, for numbers, set kind = "regression".'
            )
        values = target.values[following]
        targets[name] = replace(target, values=values[:, 0] if horizon == 1 else values)
    windows: Any = SlidingWindows(rows.inputs[0][timeline.order], starts, window)
    fixed = (np.flatnonzero(owners == number).astype(np.int32) for number in (1, 2))
    return replace(
        rows,
        inputs=(windows,),
        targets=targets,
        validation_rows=next(fixed),
        test_rows=next(fixed) if "test" in parts else None,
        encoding=rows.encoding | {"shapes": [list(windows.shape[1:])]},
        copies=None,
        doubts=(),
        notes=(*rows.notes, *_notes(timeline, starts), *timeline.gaps()),
    )


def _parts(task: Task, timeline: Timeline, parts: Collection[str], firsts: Array) -> Array:
    """Returns each row's position in `_PARTS`. `firsts` are the rows that start a horizon."""
    sizes = [len(reader.table.lines) for _, reader in timeline.files]
    part = np.repeat(list(map(_PARTS.index, parts)), sizes)[timeline.order]
    if len(early := np.flatnonzero((np.diff(part) < 0) & (np.diff(timeline.series) == 0))):
        raise InputError(
            f"{timeline.place(early[0])} is earlier than {timeline.place(early[0] + 1)}, so a "
            "window would show a model what it is scored on. In each series, validation rows must "
            "come after the training rows, and test rows after both."
        )
    times = timeline.times[firsts[part[firsts] == 0]]
    if "validation" not in parts and len(times) and np.ptp(times):
        first_to_validate = times[latest_rows(times, task.validation)].min()
        part[(part == 0) & (timeline.times >= first_to_validate)] = 1
    return part


def _notes(timeline: Timeline, starts: Array) -> Iterator[str]:
    forecast, count = timeline.forecast, timeline.series[-1] + 1
    order = f'by "{forecast.time.name}"' if forecast.time else "in the table's own order"
    within = f', within each of the {count:,} series of "{forecast.series}"' * bool(forecast.series)
    yield (
        f"Each row is a window of {forecast.window:,} of the table's rows {order}{within}, and "
        f"forecasts the next {forecast.horizon:,}. The latest windows validate, for every seed."
    )
    if forecast.time is None:
        yield "No column holds dates. Unless the oldest row comes first, set split_by_time."
    if unused := count - len(np.unique(timeline.series[starts])):
        yield f"Series that are too short to give a window, and are not used: {unused:,}."
