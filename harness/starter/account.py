"""What `init` understood of the data, in words."""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.data.dataset import PART_WORDS, Dataset, Encoding, Split
from harness.data.labels import figure, listed
from harness.data.sliding import SlidingWindows
from harness.data.targets import Quantities, Target, about
from harness.results.records import Finding
from harness.starter.baseline import Baseline

_MOST_LINES = 60
_KINDS = {
    "binary": "two classes",
    "multiclass": "several classes",
    "multilabel": "any number of labels a row",
    "regression": "regression",
}


def account_of(
    dataset: Dataset, split: Split, findings: list[Finding], baselines: Mapping[str, Baseline]
) -> str:
    encoding = Encoding(**dataset.encoding)
    sizes = ", ".join(f"{len(rows):,} {PART_WORDS[part]}" for part, rows in split.parts.items())
    lines = [f"{'Windows' if encoding.forecast else 'Rows'}: {len(dataset):,} ({sizes})"]
    for name, target in dataset.targets.items():
        column = f'"{name}", ' if encoding.target or len(dataset.targets) > 1 else ""
        lines += [f"Target: {column}{_KINDS[target.kind]}", *_values(target)]
    if encoding.columns:
        lines += ["Columns:", *_aligned(list(_treatments(dataset, encoding)))]
    else:
        lines.append(f"Inputs: {encoding.dtypes[0]} of shape {tuple(encoding.shapes[0])}")
    if encoding.left_out:
        lines += ["Left out:", *_aligned(list(encoding.left_out.items()))]
    lines.append("Findings:")
    lines += [f"  {'WARNING: ' * finding.serious}{finding.text}" for finding in findings]
    for place, (name, baseline) in enumerate(baselines.items()):
        lines.append(f"  {about(name, baselines, _baseline(baseline, is_judged=place == 0))}")
    quantities = all(isinstance(target, Quantities) for target in dataset.targets.values())
    if quantities and "split_by_time" in dataset.split_keys and not encoding.forecast:
        lines.append("  To forecast from the rows before each, add --set window=N to init.")
    # A cell may hold a line break, or codes that a terminal would obey.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _values(target: Target) -> list[str]:
    if isinstance(target, Quantities):
        return [f"  from {figure(target.values.min())} to {figure(target.values.max())}"]
    counts = [f"{n:,}" for n in target.counts()]
    counts[1] += " (positive)" * (target.kind == "binary")
    return _aligned(list(zip(target.classes, counts, strict=True)))


def _baseline(baseline: Baseline, is_judged: bool) -> str:
    linear = f"A linear model scores a validation {baseline.metric} of {figure(baseline.score)}"
    asks = f"criterion asks for {figure(baseline.bound)}"
    if not is_judged:
        return f"{linear}."
    if baseline.repeating is None:
        return f"{linear}, so the {asks}."
    return f"{linear}. The {asks}, which beats both repeating the last value and guessing."


def _treatments(dataset: Dataset, encoding: Encoding) -> Iterator[tuple[str, str]]:
    rows: object = dataset.inputs[0]
    table = rows.table if isinstance(rows, SlidingWindows) else dataset.inputs[0]
    for column, numbers in encoding.by_column(table):
        form = listed(column.categories, 4) or column.date_format
        names = {"category": "categories", "text": f"free text, {column.terms:,} terms"}
        treatment = names.get(column.type, column.type) + (f" {form}" if form else "")
        gaps = np.count_nonzero(np.isnan(numbers))
        yield column.name, treatment + (f"; gaps: {gaps:,}" if gaps else "")


def _aligned(pairs: list[tuple[str, str]]) -> list[str]:
    shown = pairs[:_MOST_LINES]
    width = min(40, max(len(name) for name, _ in shown))
    more = [f"  and {len(pairs) - len(shown):,} more"] if len(pairs) > len(shown) else []
    return [f"  {name:{width}}  {text}" for name, text in shown] + more
