"""What `init` understood of the data, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.data.dataset import Dataset, Split
from harness.data.encoding import Encoding
from harness.data.labels import figure, listed
from harness.data.targets import Classes
from harness.results.records import Finding
from harness.starter.baseline import Baseline

_MOST_LINES = 60
_KINDS = {"binary": "two classes", "multiclass": "several classes", "regression": "regression"}


def account(
    dataset: Dataset, split: Split, findings: Sequence[Finding], baseline: Baseline
) -> list[str]:
    encoding, target = Encoding(**dataset.encoding), dataset.only_target
    parts = {"training": split.train, "validation": split.validation, "test": split.test}
    sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in parts.items() if rows is not None)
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
    return ["".join(c if c.isprintable() else " " for c in line) for line in lines]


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
