"""The verdict and its caveats in plain sentences, for reports, summaries and the terminal."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from harness.analysis.checks import Verdict, nothing_trained
from harness.analysis.effects import DeadAxis, Edge, edges_of
from harness.analysis.intervals import MIN_SEEDS, bootstrap_median, median_with_misses
from harness.analysis.overview import Overview
from harness.analysis.ranking import (
    Standing,
    common_figure,
    judging_metrics,
    losses_differ,
    restored_epoch,
    running_means,
    unlike_losses,
)
from harness.reporting.forecasts import against_repeating
from harness.reporting.plain import (
    MOST_LISTED,
    count,
    counted,
    estimate,
    listed,
    number,
    one_line,
    percent_range,
    some,
)
from harness.reporting.step_times import timing_errors, timing_lines
from harness.results.records import TASK_LOSS, Results, Status
from harness.suite.cells import Cell, Variant
from harness.suite.fields import Spec

Statement = tuple[str, str]
"""A statement is a label, and what is said under it."""

TASK_LOSS_MEANS = (
    f"{TASK_LOSS} is the loss on the validation rows, and means the same in every cell. "
    "Keras's val_loss may also hold a model's penalties or loss weights, or depend on the batch "
    "size."
)


def verdict_lines(results: Results) -> list[str]:
    if not results.trials:
        return timing_lines(results)
    overview = Overview(results)
    lines = [
        *(f"Warning: {warning}" for warning in warnings_of(overview)),
        *target(results),
        *(f"{label}: {said}" for label, said in statements(overview)),
        *(f"Warning: {error}" for error in timing_errors(results)),
        *(f"{outcome(each)}: {each.check.name} ({each.evidence})" for each in overview.verdicts),
    ]
    head = f"{results.name}: {'PASS' if overview.passed else 'FAIL'}. {grounds(overview)}"
    return [one_line(head), *(f"  {one_line(line)}" for line in lines)]


def outcome(verdict: Verdict) -> str:
    word = {True: "holds", False: "does not hold", None: "not judged"}[verdict.holds]
    return word if verdict.check.required else f"{word} (optional)"


def grounds(overview: Overview) -> str:
    """Says why the run passes or fails."""
    parts = []
    for kind in ("required", "optional"):
        holds = [v.holds for v in overview.verdicts if v.check.required == (kind == "required")]
        if holds:
            verb = "holds" if len(holds) == 1 else "hold"
            unjudged = f" ({holds.count(None)} not judged)" if None in holds else ""
            parts.append(
                f"{holds.count(True)} of {counted(len(holds), f'{kind} check')} {verb}{unjudged}"
            )
    parts = parts or ["the suite has no checks"]
    if errors := sum(standing.errors for standing in overview.standings):
        parts.insert(0, f"{counted(errors, 'trial')} ended in an error")
    if nothing_trained(overview.results):
        parts.insert(0, "no trial trained to the end")
    said = "; ".join(parts)
    return f"{said[0].upper()}{said[1:]}."


def target(results: Results) -> list[str]:
    """States the criterion in one sentence, or in none where the suite has no criterion."""
    criterion = results.outline.criterion
    if criterion is None:
        return []
    bound = f"{criterion.bound:,.10g}"
    if criterion.relative_to:
        bound += " times that of least squares"
    words = [criterion.metric, "at most" if criterion.at_least is None else "at least", bound]
    if criterion.sustained_epochs > 1:
        words.append(f"for {criterion.sustained_epochs} epochs in a row")
    if criterion.within_epochs:
        words.append(f"within {counted(criterion.within_epochs, 'epoch')}")
    return [f"Target: {' '.join(words)}."]


def statements(overview: Overview) -> list[Statement]:
    """Says which cell to take, how surely, and what to do next."""
    best, recipe = overview.best, overview.recipe
    said = [_recommendation(overview)]
    if best and overview.rivals and overview.has_enough_seeds and not overview.is_guess:
        said.append(_confirmation(overview))
    if recipe and len(overview.standings) > 1:
        said.append(("The recipe", _against_recipe(overview, recipe)))
    said += against_repeating(overview)
    said += about_the_figures(overview)
    if best is None or overview.objection:
        if not overview.is_guess and (remedies := _against_divergence(overview)):
            said.append(("Try next", f"{', or '.join(remedies)}."))
    elif edges := edges_of(overview.results, best.cell, overview.dead_axes):
        advice = (_beyond(edge, edge.axis in best.cell.model.arguments) for edge in edges)
        said.append(("Try next", f"the best cell is at the grid's edge: {'; '.join(advice)}."))
    if failed := [trial for trial in overview.results.trials if trial.status is Status.ERROR]:
        first = failed[0]
        said.append(("First error", f"{first.cell}, seed {first.seed}: {first.error}"))
    return said


def _against_recipe(overview: Overview, recipe: Standing) -> str:
    """Says whether any cell beats what the user has now."""
    if recipe is overview.best and not overview.is_guess:
        return f"no cell beats {recipe.cell.id}."
    place = overview.standings.index(recipe)
    where = f"{recipe.cell.id} ranks {place + 1} of {len(overview.standings)}"
    if overview.objection or not (overview.best and overview.has_enough_seeds):
        where += ", and no cell is shown to beat it"
    elif overview.tied[place]:
        where += ", tied with the best, so no cell is shown to beat it"
    else:
        where += ", and the best cell beats it"
    return f"{where}. It {figures(overview, recipe)}."


def _against_divergence(overview: Overview) -> list[str]:
    """Gives the remedies that can apply. None of them mends an error."""
    first = overview.standings[0]
    suspects = [first] if overview.best else overview.standings
    if first.is_unstable and not any(standing.diverged for standing in suspects):
        return []
    dead = (each.axis for each in overview.dead_axes_of(first.cell) if each.whole)
    remedies = [] if "learning_rate" in dead else ["lower learning rates"]
    if overview.results.data.scale == "none" and overview.results.data.kind != "custom":
        remedies.append("scaled inputs, unless the model scales them itself")
    return remedies


def _beyond(edge: Edge, of_builder: bool) -> str:
    end = "largest" if edge.try_next[0] > edge.value else "smallest"
    values = listed([str(value) for value in edge.try_next])
    caution = ", if the builder allows that" if of_builder else ""
    return f"{edge.axis} {edge.value} is the {end} tried, so add {values}{caution}"


def _recommendation(overview: Overview) -> Statement:
    best, cells = overview.best, len(overview.standings)
    if best is None:
        return "No cell to recommend", "every trial diverged or failed."
    sentence = f"{name_of(overview, best.cell)} {figures(overview, best)}."
    rivals = len(overview.rivals)
    if overview.is_guess:
        return "No cell to recommend", f"{overview.objection}."
    label = "Recommended" if rivals else "All cells are alike" if cells > 1 else "The only cell"
    if not overview.has_enough_seeds:
        label = "Leading, but no winner" if rivals else label
        sentence += (
            f" With {counted(overview.seeds, 'seed')}, there are too few to "
            f"{'tell cells apart' if rivals else 'say how much this varies'}: "
            f"run at least {MIN_SEEDS}."
        )
    elif others := overview.tied_rivals:
        sentence += f" Tied with it: {others:,} of the {counted(rivals, 'other cell')}."
    elif rivals:
        sentence += " It is clearly ahead of every other cell."
    chosen = overview.results.outline.rank
    if overview.all_missed:
        label = "No cell holds the target"
        sentence = f"ranked by {overview.objective.by}, {sentence}"
    elif chosen and chosen != overview.objective and chosen.by == "seconds":
        sentence += " Steps were not timed, so cells are ranked by steps instead of seconds."
    if overview.objection:
        return "No cell to recommend", f"{sentence} But {overview.objection}."
    return label, sentence


def _confirmation(overview: Overview) -> Statement:
    confirmed = overview.confirmed
    if confirmed is None:
        return "Not confirmed", (
            "its figures are optimistic, since it was picked for them, and it was not trained "
            "again on fresh seeds."
        )
    return "On fresh seeds", (
        f"it {figures(overview, confirmed)}. Expect these figures: the first are optimistic, "
        "since it was picked for them."
    )


def figures(overview: Overview, standing: Standing) -> str:
    """Says what a cell did, to follow its name."""
    if not standing.is_usable:
        verb = "failed" if standing.errors else "diverged"
        return f"{verb} in {standing.broken} of {counted(standing.seeds, 'seed')}"
    parts = [_reaching(overview, standing)] if overview.results.outline.criterion else []
    if standing.diverged:
        parts.append(f"diverged in {standing.diverged}" + ("" if parts else " of its seeds"))
    if not overview.stops_at_target:
        shown = dict.fromkeys([*overview.main_metrics, tested(overview.metrics[0])])
        finals = [
            f"{name} {estimate(bootstrap_median(standing.finals(name)))}"
            for name in shown
            if name in standing.final
        ]
        parts += [f"ended at {listed(finals)}"] if finals else []
    return ", and ".join(parts) or "has no final figures"


def tested(metric: str) -> str:
    """Names the same metric on the test rows."""
    return "test_" + metric.removeprefix("val_").removeprefix("train_")


def _reaching(overview: Overview, standing: Standing) -> str:
    said = (
        f"reached the target in {standing.converged} of {counted(standing.seeds, 'seed')} "
        f"({percent_range(standing.converged, standing.seeds)})"
    )
    if math.isfinite(standing.steps_to_target):
        epochs = median_with_misses(standing.costs("epochs"))
        spread = ""
        if epochs.interval and epochs.interval[0] != epochs.interval[1]:
            spread = f"{' to '.join(map(count, epochs.interval))}; "
        seconds = standing.seconds_to_target
        said += (
            f" after a median of {count(epochs.value)} epoch{'' if epochs.value == 1 else 's'} "
            f"({spread}{count(standing.steps_to_target)} steps"
            f"{f', {number(seconds, 2)} s' if seconds else ''})"
        )
    if standing.converged and not overview.stops_at_target:
        said += f", held it to the last epoch in {standing.held}"
    return said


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
    if losses := unlike_losses(results):
        which = some([f"{loss} in {label}" for loss, label in losses.items()])
        said.append(f"The models train with different losses ({which}), which cannot be compared.")
        if common := common_figure(results):
            said[-1] += f" {common.by} takes the place of the loss wherever the suite names none."
        else:
            said[-1] += " Name one loss, or metrics for all models, in [task]."
    return said


def _dead(found: DeadAxis) -> str:
    first = found.twins[0]
    where = in_some = f" in some cells, such as {first[0].id} and {first[1].id}"
    if found.scope is not None:
        places = [" with ".join(map(" ".join, place.items())) for place in found.scope]
        where = f" for {some(places)}" if places else ""
    identical = "are identical in every epoch of every seed"
    if found.whole:
        return f"{found.axis} has no effect{where}: cells that differ only in it {identical}."
    if all(found.values(line) == found.values(first) for line in found.twins):
        values = f"{found.axis} {some(found.values(first))}"
    else:
        values, where = f"Some values of {found.axis}", in_some
    return f"{values} have the same effect{where}: their cells {identical}."


def name_of(overview: Overview, cell: Cell) -> str:
    """Gives the cell's id without the values that made no difference, as in `lr=any`."""
    shown = cell
    for found in overview.dead_axes_of(cell):
        values = found.values(found.twins_of[cell.id])
        label: Any = f"{{{','.join(values[:MOST_LISTED])}{',…' if values[MOST_LISTED:] else ''}}}"
        if found.axis == "model":
            shown = replace(shown, model=Variant(label, shown.model.arguments))
        elif found.axis == "optimizer":
            shown = replace(shown, optimizer=Spec(type=label))
        else:
            change: dict[str, Any] = {found.axis: "any" if found.whole else label}
            if found.axis in cell.model.arguments:
                change = {"model": Variant(shown.model.name, shown.model.arguments | change)}
            own = tuple(axis for axis in shown.own if axis != found.axis)
            shown = replace(shown, own=own, **change)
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
    if len(distinct) > MOST_LISTED:
        return f"epochs {distinct[0]} to {distinct[-1]}"
    return f"epoch{'s' if distinct[1:] else ''} {listed(distinct)}"
