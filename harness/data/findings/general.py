"""What a reader must know about the data before trusting a score."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.data.dataset import Array, Dataset, Split
from harness.data.findings import leaks
from harness.data.findings.least_squares import stable_rate_bound
from harness.data.labels import listed
from harness.data.splitting import is_drawn
from harness.results.records import Finding
from harness.suite.schema import Suite

_ERRORS_OF_QUANTITIES = (
    *("mae", "mse", "mape", "msle", "meanabsoluteerror", "meansquarederror", "r2score"),
    *("rootmeansquarederror", "meanabsolutepercentageerror", "meansquaredlogarithmicerror"),
)
_LOPSIDED = 0.9
_SEEDS_FOR_BASELINE = 20


def find(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> list[Finding]:
    """The serious findings first."""
    doubts = [
        *_missing_classes(dataset, splits, suite.matrix.seeds),
        *leaks.shared_rows(dataset, splits[0]),
        *dataset.doubts,
        *leaks.other_scales(dataset, splits[0]),
        *leaks.unknown_columns(dataset, splits[0]),
        *leaks.giveaways(dataset, splits[0]),
    ]
    findings = [
        *(Finding(text=text, serious=True) for text in doubts),
        *_meaningless_metrics(suite, dataset, splits[0]),
        *_baseline(suite, dataset, splits[:_SEEDS_FOR_BASELINE]),
        *(Finding(text=text) for text in (*_grouped_copies(suite, dataset), *dataset.notes)),
    ]
    if suite.criterion and suite.criterion.relative_to == "least_squares":
        bound = stable_rate_bound(dataset, splits[0])
        text = (
            "For a linear model on these features, gradient descent on MSE is stable below a "
            f"learning rate of 1/λmax(XᵀX/n) = {bound:.2g}."
        )
        findings.append(Finding(text=text))
    return sorted(findings, key=lambda finding: not finding.serious)


def _counts(dataset: Dataset, rows: Array) -> Array:
    return np.bincount(dataset.target[rows], minlength=len(dataset.classes))


def _missing_classes(dataset: Dataset, splits: Sequence[Split], all_seeds: int) -> Iterator[str]:
    if not dataset.classes:
        return
    first = splits[0]
    parts = {
        "training": [split.train for split in splits],
        "validation": [split.validation for split in splits],
        "test": [] if first.test is None else [first.test],
    }
    for part, draws in parts.items():
        absent = np.array([_counts(dataset, rows) == 0 for rows in draws])
        if not absent.any():
            continue
        seeds = int(absent.any(axis=1).sum())
        of = f"the first {len(draws)}" if len(splits) < all_seeds else len(draws)
        when = "" if seeds == len(draws) else f" for {seeds} of {of} seeds"
        if part != "training" and (~absent.all(axis=0)).sum() == 1:
            name = dataset.classes[absent[0].argmin()]
            yield (
                f'All {len(draws[0]):,} {part} rows are one class, "{name}": '
                f'always answering "{name}" scores 100%.'
            )
            continue
        names = listed([dataset.classes[index] for index in np.flatnonzero(absent.any(axis=0))])
        effect = "no model can learn" if part == "training" else "the scores say nothing of"
        yield f"The {part} rows lack {names}{when}: {effect} a class that is missing there."


def _grouped_copies(suite: Suite, dataset: Dataset) -> Iterator[str]:
    if dataset.copies is not None and dataset.groups is None and is_drawn(suite.task, dataset):
        originals = len(dataset) if dataset.test_rows is None else dataset.test_rows[0]
        if count := np.count_nonzero(dataset.copies[:originals] != np.arange(originals)):
            yield (
                f"{count:,} of {originals:,} rows repeat the inputs of an earlier row. Copies stay "
                "on one side of each split, so that no model is scored on rows that it trained on."
            )


def _meaningless_metrics(suite: Suite, dataset: Dataset, split: Split) -> Iterator[Finding]:
    judged = [metric for _, metric in suite.metrics_read()]
    judged += [suite.criterion.metric] if suite.criterion else []
    judged = [name.removeprefix("val_").removeprefix("test_").replace("_", "") for name in judged]
    loss = suite.task.loss_for(dataset.kind)
    one_hot = dataset.one_hot if suite.task.one_hot is None else suite.task.one_hot
    numbered = not one_hot if loss.is_custom else "sparse" in loss.name
    target = dataset.target[split.validation]
    for spec in suite.task.metrics_for(dataset.kind):
        name = spec.name.replace("_", "")
        if spec.is_custom:
            continue
        if dataset.kind == "multiclass" and numbered and name in _ERRORS_OF_QUANTITIES:
            text = f"{spec.name} means nothing here: it compares a class number with probabilities"
            if name in ("mae", "meanabsoluteerror"):
                # Probabilities sum to 1, so their mean distance from a number from 1 up is fixed.
                constant = np.abs(target - 1 / len(dataset.classes)).mean()
                text += f", and stays near {constant:.2f} whatever the model learns"
            yield Finding(text=f"{text}.", serious=name in judged)
        elif name in ("mape", "meanabsolutepercentageerror") and not target.all():
            text = f"{spec.name} means nothing here: it divides by the target, which can be 0."
            yield Finding(text=text, serious=name in judged)
        elif not dataset.classes and name.endswith(("accuracy", "precision", "recall", "auc")):
            text = f"{spec.name} means nothing here: it is for classes, and this is a regression."
            yield Finding(text=text, serious=name in judged)


def _baseline(suite: Suite, dataset: Dataset, splits: Sequence[Split]) -> Iterator[Finding]:
    """What a model scores that ignores its inputs, as a mean over seeds."""
    if dataset.classes:
        guesses = [int(_counts(dataset, split.train).argmax()) for split in splits]
        pairs = zip(guesses, splits, strict=True)
        share = float(np.mean([np.mean(dataset.target[s.validation] == c) for c, s in pairs]))
        named = f', "{dataset.classes[guesses[0]]}",' if len(set(guesses)) == 1 else ""
        text = (
            f"Always answering the most common training class{named} scores {share:.1%} "
            "validation accuracy."
        )
        scores = {"val_accuracy": share, "val_auc": 0.5}
        if dataset.kind == "binary":
            scores["val_pr_auc"] = float(
                np.mean([dataset.target[split.validation].mean() for split in splits])
            )
        metrics = [spec.name for spec in suite.task.metrics_for(dataset.kind)]
        if "pr_auc" in metrics and "val_pr_auc" in scores:
            text += f" Guessing scores a pr_auc of {scores['val_pr_auc']:.3f}."
        misleading = share >= _LOPSIDED and metrics == ["accuracy"]
        if misleading:
            text += ' Accuracy says little here. Add "pr_auc" to the metrics.'
    else:
        errors = [
            dataset.target[split.validation] - dataset.target[split.train].mean(axis=0, dtype=float)
            for split in splits
        ]
        mae, mse = (float(np.mean([np.mean(np.abs(e) ** p) for e in errors])) for p in (1, 2))
        text = (
            f"Always answering the training mean gives a validation MAE of {figure(mae)} "
            f"and an MSE of {figure(mse)}."
        )
        scores, misleading = {"val_mae": mae, "val_mse": mse}, False
    criterion = suite.criterion
    if criterion and criterion.relative_to is None and criterion.metric in scores:
        margin = scores[criterion.metric] - criterion.bound
        if margin >= 0 if criterion.at_least is not None else margin <= 0:
            text += " That alone meets the criterion, so meeting it shows nothing."
            misleading = True
    yield Finding(text=text, serious=misleading)


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
