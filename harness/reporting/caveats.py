"""What a reader must know before taking a run's figures at their word, in plain sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from harness.analysis.effects import DeadAxis
from harness.analysis.metrics import judging_metrics, losses_differ, restored_epoch, running_means
from harness.analysis.overview import Overview
from harness.reporting.plain import counted, listed
from harness.results.records import TASK_LOSS
from harness.suite.cells import Cell, Variant
from harness.suite.fields import Spec

Statement = tuple[str, str]
"""A statement is a label, and what is said under it."""

TASK_LOSS_MEANS = (
    f"{TASK_LOSS} is the suite's loss on the validation rows, and means the same in every cell. "
    "Keras's val_loss may also hold a model's penalties or loss weights, or depend on the batch "
    "size."
)
_MOST_LISTED = 5


def warnings_of(overview: Overview) -> list[str]:
    """Lists what casts doubt on the ranking. It stands above the recommendation."""
    results = overview.results
    said = [finding.text for finding in results.data.findings if finding.serious]
    said += map(_dead, overview.dead_axes)
    judged = judging_metrics(results, results.outline.checks)
    judged += [results.outline.criterion.metric] if results.outline.criterion else []
    if "val_loss" in judged and any(map(losses_differ, results.trials)):
        said.append(
            "The suite judges cells by val_loss, which here includes penalties or loss weights, "
            f"or depends on the batch size. {TASK_LOSS} is the loss without those, and means the "
            "same in every cell."
        )
    return said


def _dead(found: DeadAxis) -> str:
    first = found.twins[0]
    if found.scope is None:
        where = f" in some cells, such as {first[0].id} and {first[1].id}"
    else:
        places = [" with ".join(map(" ".join, place.items())) for place in found.scope]
        where = f" for {_some(places)}" if places else ""
    identical = "are identical in every epoch of every seed"
    if found.whole:
        return f"{found.axis} has no effect{where}: cells that differ only in it {identical}."
    if all(found.values(line) == found.values(first) for line in found.twins):
        values = f"{found.axis} {_some(found.values(first))}"
    else:
        values = f"Some values of {found.axis}"
        where = f" in some cells, such as {first[0].id} and {first[1].id}"
    return f"{values} have the same effect{where}: their cells {identical}."


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return listed([*items[:_MOST_LISTED], *([f"{more:,} more"] if more > 0 else [])])


def name_of(overview: Overview, cell: Cell) -> str:
    """Gives the cell's id without the values that made no difference, as in `lr=any`."""
    shown = cell
    for found in overview.dead_axes_of(cell):
        values = found.values(found.twins_of[cell.id])
        label: Any = f"{{{','.join(values[:_MOST_LISTED])}{',…' if values[_MOST_LISTED:] else ''}}}"
        if found.axis == "model":
            shown = replace(shown, model=Variant(label, shown.model.arguments))
        elif found.axis == "optimizer":
            shown = replace(shown, optimizer=Spec(type=label))
        else:
            change: dict[str, Any] = {found.axis: "any" if found.whole else label}
            if found.axis in cell.model.arguments:
                change = {"model": Variant(shown.model.name, shown.model.arguments | change)}
            shown = replace(shown, **change)
    return shown.id


def about_the_figures(overview: Overview) -> Iterator[Statement]:
    """Says where a figure is not the one that its name suggests."""
    results = overview.results
    if overview.objective.by == TASK_LOSS:
        yield "Ranked by the task's loss", TASK_LOSS_MEANS
    yield from _final_weights(overview)
    if metrics := running_means(results):
        said = (
            f"these results hold {listed(metrics)} only as Keras's running mean over each epoch, "
            "in training mode. Run the suite again to judge the training rows in inference mode."
        )
        yield "Running means", said


def _final_weights(overview: Overview) -> Iterator[Statement]:
    results = overview.results
    changed = [(t, restored_epoch(results, t)) for t in results.trials if t.restored]
    trials = counted(len(results.trials), "trial")
    if restored := [(trial.cell, epoch) for trial, epoch in changed if epoch]:
        best = [epoch for cell, epoch in restored if cell == overview.standings[0].cell.id]
        said = (
            f"in {len(restored):,} of {trials}, final figures are those of the weights that a "
            f"callback restored, from {_epochs([epoch for _, epoch in restored])}."
        )
        if len(overview.standings) > 1:
            seeds = f"{len(best)} of {counted(overview.seeds, 'seed')}"
            said += f" In the best cell that is {seeds}"
            said += f", from {_epochs(best)}." if best else "."
        yield "Restored weights", said
    if averaged := len(changed) - len(restored):
        how = "use_ema averaged" + (" or a callback set" if results.outline.has_callbacks else "")
        said = f"final figures are those of weights that {how}, and not the last epoch's."
        yield "Averaged weights", f"in {averaged:,} of {trials}, {said}"


def _epochs(epochs: Sequence[int]) -> str:
    distinct = [str(epoch) for epoch in sorted(set(epochs))]
    if len(distinct) > _MOST_LISTED:
        return f"epochs {distinct[0]} to {distinct[-1]}"
    return f"epoch{'s' if distinct[1:] else ''} {listed(distinct)}"
