"""What a reader must know about the data before trusting a score."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from harness.data.dataset import PART_WORDS, Dataset, Split
from harness.data.findings import leaks
from harness.data.findings.least_squares import stable_rate_bound
from harness.data.findings.repeating import repeated_answer
from harness.data.labels import listed
from harness.data.splitting import is_drawn
from harness.data.target_tasks import tasks_of
from harness.data.targets import (
    ERRORS_OF_QUANTITIES,
    SCORES_OF_CLASSES,
    Classes,
    ConstantAnswer,
    Quantities,
    Target,
    about,
)
from harness.results.records import Finding
from harness.suite.schema import Suite
from harness.suite.target_names import figure_prefixes, without_prefix
from harness.suite.task import Task

_SEEDS_FOR_BASELINE = 20


def find(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> list[Finding]:
    """Returns the findings, the serious ones first."""
    tasks, prefixes = tasks_of(suite.task, dataset.targets), figure_prefixes(dataset.targets)
    doubts = [
        *_of_each(dataset, lambda t: _missing_classes(t.only_target, splits, suite.matrix.seeds)),
        *leaks.shared_rows(dataset, splits[0]),
        *dataset.doubts,
        *leaks.other_scales(dataset, splits[0]),
        *leaks.unknown_columns(dataset, splits[0]),
        *_of_each(dataset, lambda alone: leaks.giveaways(alone, splits[0])),
    ]
    findings = [Finding(text=text, serious=True) for text in doubts]
    for name, target in dataset.targets.items():
        constant = target.constant_answer(tasks[name], splits[:_SEEDS_FOR_BASELINE])
        answers = [repeated_answer(dataset, name, splits[0].validation), constant]
        found = [
            *_meaningless_metrics(suite, tasks[name], prefixes[name], target, splits[0]),
            *(_baseline(suite, prefixes[name], answer) for answer in answers if answer),
        ]
        findings += (
            Finding(text=about(name, tasks, each.text), serious=each.serious) for each in found
        )
    findings += (Finding(text=text) for text in (*_grouped_copies(suite, dataset), *dataset.notes))
    if suite.criterion and suite.criterion.relative_to == "least_squares":
        bound = stable_rate_bound(dataset, splits[0])
        text = (
            "For a linear model on these features, gradient descent on MSE is stable below a "
            f"learning rate of 1/λmax(XᵀX/n) = {bound:.2g}."
        )
        findings.append(Finding(text=text))
    return sorted(findings, key=lambda finding: not finding.serious)


def _of_each(dataset: Dataset, look: Callable[[Dataset], Iterable[str]]) -> Iterator[str]:
    for name in dataset.targets:
        yield from (about(name, dataset.targets, text) for text in look(dataset.with_only(name)))


def _missing_classes(target: Target, splits: Sequence[Split], all_seeds: int) -> Iterator[str]:
    if isinstance(target, Quantities):
        return
    for key in splits[0].parts:
        part, draws = PART_WORDS[key], [split.parts[key] for split in splits]
        absent = np.array([target.counts(rows) == 0 for rows in draws])
        if not absent.any():
            continue
        seeds = int(absent.any(axis=1).sum())
        of = f"the first {len(draws)}" if len(splits) < all_seeds else len(draws)
        when = "" if seeds == len(draws) else f" for {seeds} of {of} seeds"
        if isinstance(target, Classes) and part != "training" and (~absent.all(axis=0)).sum() == 1:
            name = target.classes[absent[0].argmin()]
            yield (
                f'All {len(draws[0]):,} {part} rows are one class, "{name}": '
                f'always answering "{name}" scores 100%.'
            )
            continue
        names = listed([target.classes[index] for index in np.flatnonzero(absent.any(axis=0))])
        effect = "no model can learn" if part == "training" else "the scores say nothing of"
        what = "class" if isinstance(target, Classes) else "label"
        yield f"The {part} rows lack {names}{when}: {effect} a {what} that is missing there."


def _grouped_copies(suite: Suite, dataset: Dataset) -> Iterator[str]:
    if dataset.copies is not None and dataset.groups is None and is_drawn(suite.task, dataset):
        originals = len(dataset) if dataset.test_rows is None else dataset.test_rows[0]
        if count := np.count_nonzero(dataset.copies[:originals] != np.arange(originals)):
            yield (
                f"{count:,} of {originals:,} rows repeat the inputs of an earlier row. Copies stay "
                "on one side of each split, so that no model is scored on rows that it trained on."
            )


def _meaningless_metrics(
    suite: Suite, task: Task, prefix: str, target: Target, split: Split
) -> Iterator[Finding]:
    judged = [metric for _, metric in suite.metrics_read()]
    judged += [suite.criterion.metric] if suite.criterion else []
    judged = [own for name in judged if (own := without_prefix(name, prefix))]
    judged = [name.removeprefix("val_").removeprefix("test_").replace("_", "") for name in judged]
    numbered = target.kind == "multiclass" and not target.takes_one_hot(task, target.units)
    true = target.values[split.validation]
    for spec in (spec for spec in target.metrics(task) if not spec.is_custom):
        name = spec.name.replace("_", "")
        if numbered and name in ERRORS_OF_QUANTITIES:
            text = f"{spec.name} means nothing here: it compares a class number with probabilities"
            if name in ("mae", "meanabsoluteerror"):
                # Probabilities sum to 1, so their mean distance from a number from 1 up is fixed.
                constant = np.abs(true - 1 / target.units).mean()
                text += f", and stays near {constant:.2f} whatever the model learns"
        elif name in ("mape", "meanabsolutepercentageerror") and not true.all():
            text = f"{spec.name} means nothing here: it divides by the target, which can be 0"
        elif isinstance(target, Quantities) and name in SCORES_OF_CLASSES:
            text = f"{spec.name} means nothing here: it is for classes, and this is a regression"
        else:
            continue
        yield Finding(text=f"{text}.", serious=name in judged)


def _baseline(suite: Suite, prefix: str, constant: ConstantAnswer) -> Finding:
    criterion = suite.criterion
    metric = criterion and without_prefix(criterion.metric, prefix)
    if criterion and criterion.relative_to is None and metric in constant.scores:
        margin = constant.scores[metric] - criterion.bound
        if margin >= 0 if criterion.at_least is not None else margin <= 0:
            text = f"{constant.text} That alone meets the criterion, so meeting it shows nothing."
            return Finding(text=text, serious=True)
    return Finding(text=constant.text, serious=constant.misleading)
