"""Signs that held-out rows are no fair test. Each looks at a sample, so that it stays cheap."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from harness.data.dataset import PART_WORDS, Array, Dataset, Encoding, Split
from harness.data.labels import listed
from harness.data.targets import Classes

_SAMPLE_ROWS = 5000
_SAMPLE_VALUES = 500_000
_FEWEST_ROWS = 20
_FACTOR_OF_SCALE = 8
_SHARE_OF_CHANCE = 0.02
_FEWEST_CHANGES = 15
_ROWS_OF_A_CODE = 8


def _sample(rows: Array, row_values: int) -> Array:
    count = int(np.clip(_SAMPLE_VALUES // row_values, _FEWEST_ROWS, _SAMPLE_ROWS))
    return np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False)


def shared_rows(dataset: Dataset, split: Split) -> Iterator[str]:
    if dataset.copies is None:
        return
    for (other, other_rows), (part, rows) in combinations(split.parts.items(), 2):
        if count := np.isin(dataset.copies[rows], dataset.copies[other_rows]).sum():
            yield (
                f"{count:,} of the {len(rows):,} {part} rows have the same inputs as "
                f"{PART_WORDS[other]} rows, which flatters the {part} scores."
            )


def other_scales(dataset: Dataset, split: Split) -> Iterator[str]:
    """Compares scales with rows that were not drawn: only those can be prepared another way."""
    if dataset.encoding.get("forecast"):
        return
    # Later rows have later dates and other seasons, however they were prepared.
    columns = Encoding(**dataset.encoding).columns
    dated = [column.type == "date" for column in columns for _ in column.feature_names]
    for part, rows in dataset.fixed_parts.items():
        if min(len(rows), len(split.train)) < _FEWEST_ROWS:
            continue
        for values in dataset.inputs:
            ours, theirs = _ranges(values, split.train), _ranges(values, rows)
            spreads = np.sort([ours[1] - ours[0], theirs[1] - theirs[0]], axis=0)
            apart = np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) > 2 * spreads[1]
            differing = (spreads[0] > 0) & (apart | (spreads[1] > _FACTOR_OF_SCALE * spreads[0]))
            differing[np.flatnonzero(dated)] = False
            if not differing.any():
                continue
            index = int(differing.argmax())
            what = f'"{dataset.feature_names[index]}"' if dataset.feature_names else "the input"
            # A value of the column could be one person's, so only proportions are given.
            times = np.ptp(theirs[:, index]) / np.ptp(ours[:, index])
            how = f"spreads {times:.2g} times as widely as in"
            if apart[index]:
                side = "above" if theirs[0, index] > ours[0, index] else "below"
                how = f"lies far {side} its values in"
            text = f"The {part} rows differ in scale: {what} {how} the training rows."
            if _proportional(values[:_FEWEST_ROWS], values[rows[:_FEWEST_ROWS]]):
                text += f" They are the training rows, rescaled: check how the {part} set is made."
            yield text


def _ranges(values: Array, rows: Array) -> Array:
    """Returns the usual least and greatest value: of each feature of a table, else of all."""
    sample = values[_sample(rows, values[0].size)].astype(np.float32)
    # Fewer rows reach less far into the tails, so a table's ranges leave the tails out.
    if sample.ndim > 2:
        return np.asarray(np.quantile(sample.reshape(-1, 1), [0.01, 0.99], axis=0))
    sample[:, np.isnan(sample).all(axis=0)] = 0
    return np.asarray(np.nanquantile(sample, [0.15, 0.85], axis=0))


def _proportional(first: Array, second: Array) -> bool:
    first, second = (np.nan_to_num(rows.astype(float)) for rows in (first, second))
    return np.allclose(first * np.abs(second).max(), second * np.abs(first).max(), rtol=1e-3)


def unknown_columns(dataset: Dataset, split: Split) -> Iterator[str]:
    """Names columns that tell nothing in rows that were not drawn, as when coded another way."""
    if not dataset.encoding.get("columns"):
        return

    def filled(rows: Array) -> dict[str, float]:
        sample = dataset.inputs[0][_sample(rows, dataset.inputs[0].shape[1])]
        return {name: 1 - np.isnan(column).mean() for name, column in _columns(dataset, sample)}

    for part, rows in dataset.fixed_parts.items():
        usual, theirs = filled(split.train), filled(rows)
        # A column that is seldom filled may be empty in a few rows by chance.
        lost = [n for n in usual if not theirs[n] and (1 - usual[n]) ** len(rows) < 0.001]
        if lost:
            yield (
                f"In the {part} rows, {listed(lost)} holds only gaps or categories that training "
                "lacks. Check that both are coded in the same way."
            )


def giveaways(dataset: Dataset, split: Split) -> Iterator[str]:
    """Names columns by which the target sorts itself, so that neighbours share theirs."""
    values, whole = dataset.inputs[0], dataset.only_target
    if values.ndim != 2 or whole.values.ndim != 1 or not 1 < values.shape[1] <= 10_000:
        return
    # The sample is shuffled, so rows that tie are neighbours by chance alone.
    rows = _sample(split.train, values.shape[1])
    of_classes = isinstance(whole, Classes)
    if of_classes and len(rows) < len(split.train):
        rows = _with_rarest_class(rows, split.train, whole.values)
    target = whole.values[rows]
    if of_classes:
        shares = np.bincount(target) / len(rows)
        by_chance, least = len(rows) * (1 - shares @ shares), len(np.unique(target)) - 1
    else:
        target = np.searchsorted(np.sort(target), target).astype(float)
        by_chance, least = 2 * len(rows) * target.var(), 0
    telling = by_chance - least >= _FEWEST_CHANGES or (
        of_classes and _seldom_sorted_by_chance(target, values.shape[1])
    )
    if len(rows) < _FEWEST_ROWS or not telling:
        return
    related = dataset.copies if dataset.groups is None else dataset.groups
    families = rows if related is None else related[rows]
    found = []
    for name, column in _columns(dataset, values[rows]):
        order = np.argsort(column, kind="stable")
        steps = np.diff(target[order])
        # A regression's steps are squared, so the same share would pass a merely good feature.
        changes = steps != 0 if of_classes else 10 * steps**2
        if changes.sum() - least <= _SHARE_OF_CHANCE * (by_chance - least) or _is_code_for_target(
            column[order], families[order], changes, float(by_chance) / len(rows)
        ):
            found.append(name)
    if found:
        yield (
            f"{listed(found)} alone gives the target away. If it is not known at the time of "
            "predicting, drop it."
        )


def _is_code_for_target(column: Array, families: Array, changes: Array, by_chance: float) -> bool:
    """Tells whether rows that share a value share their target, in any order of the values.

    The rows are sorted by `column`. `changes` is how far the target moves from each to the next,
    and `by_chance` is how far it would on average.
    """
    tied = (column[1:] == column[:-1]) | (np.isnan(column[1:]) & np.isnan(column[:-1]))
    if (~tied).sum() + 1 > len(column) / _ROWS_OF_A_CODE:
        return False
    # Copies of a row, and the rows of one group, agree whatever the column is.
    telling = tied & (families[1:] != families[:-1])
    expected = telling.sum() * by_chance
    # A value that occurs once shows nothing, so it counts against the column.
    alone = np.count_nonzero(~np.append(tied, False) & ~np.append(False, tied))
    seen = changes[telling].sum() + alone * max(1, by_chance)
    enough = expected >= _FEWEST_CHANGES and telling.mean() > 0.5
    return bool(enough and seen <= _SHARE_OF_CHANCE * expected)


def _with_rarest_class(sample: Array, train: Array, target: Array) -> Array:
    classes, counts = np.unique(target[train], return_counts=True)
    rarest = train[target[train] == classes[counts.argmin()]]
    return np.random.default_rng(0).permutation(np.union1d(sample, rarest[:_FEWEST_ROWS]))


def _seldom_sorted_by_chance(target: Array, columns: int) -> bool:
    """Tells whether under 1 in 10,000 tables of noise has a column that parts the classes."""
    counts = np.unique(target, return_counts=True)[1]
    log_sorted = math.lgamma(len(counts) + 1) + sum(math.lgamma(count + 1) for count in counts)
    return log_sorted - math.lgamma(len(target) + 1) + math.log(columns) < math.log(1e-4)


def _columns(dataset: Dataset, values: Array) -> Iterator[tuple[str, Array]]:
    known = Encoding(**dataset.encoding)
    if known.columns:
        return ((column.name, numbers) for column, numbers in known.by_column(values))
    return ((f"x[:, {index}]", numbers) for index, numbers in enumerate(values.T))
