"""The verdict in plain sentences. The report, the short summary and the terminal all say these."""

import math

from harness.analysis.checks import Verdict, nothing_trained
from harness.analysis.effects import Edge, edges_of
from harness.analysis.intervals import MIN_SEEDS, bootstrap_median, median_with_misses
from harness.analysis.overview import Overview
from harness.analysis.ranking import Standing
from harness.reporting.caveats import Statement, about_the_figures, name_of
from harness.reporting.plain import count, counted, estimate, listed, number, percent_range
from harness.results.records import Results, Status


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


def target(results: Results) -> str | None:
    criterion = results.outline.criterion
    if criterion is None:
        return None
    bound = f"{criterion.bound:,.10g}"
    if criterion.relative_to:
        bound += " times that of least squares"
    words = [criterion.metric, "at most" if criterion.at_least is None else "at least", bound]
    if criterion.sustained_epochs > 1:
        words.append(f"for {criterion.sustained_epochs} epochs in a row")
    if criterion.within_epochs:
        words.append(f"within {counted(criterion.within_epochs, 'epoch')}")
    return " ".join(words)


def statements(overview: Overview) -> list[Statement]:
    """Says which cell to take, how surely, and what to do next."""
    best, recipe = overview.best, overview.recipe
    said = [_recommendation(overview)]
    if best and overview.rivals and overview.has_enough_seeds:
        said.append(_confirmation(overview))
    if recipe and recipe is not best:
        place = overview.standings.index(recipe)
        tie = ", tied with the best" if overview.has_enough_seeds and overview.tied[place] else ""
        where = f"{recipe.cell.id} ranks {place + 1} of {len(overview.standings)}{tie}."
        said.append(("The recipe", f"{where} It {figures(overview, recipe)}."))
    said += about_the_figures(overview)
    if best is None or overview.objection:
        if remedies := _against_divergence(overview):
            said.append(("Try next", f"{', or '.join(remedies)}."))
    elif edges := edges_of(overview.results, best.cell, overview.dead_axes):
        advice = (_beyond(edge, edge.axis in best.cell.model.arguments) for edge in edges)
        said.append(("Try next", f"the best cell is at the grid's edge: {'; '.join(advice)}."))
    if failed := [trial for trial in overview.results.trials if trial.status is Status.ERROR]:
        first = failed[0]
        said.append(("First error", f"{first.cell}, seed {first.seed}: {first.error}"))
    return said


def _against_divergence(overview: Overview) -> list[str]:
    """Gives the remedies that can apply. None of them mends an error."""
    first = overview.standings[0]
    suspects = [first] if overview.best else overview.standings
    if first.is_unstable and not any(standing.diverged for standing in suspects):
        return []
    dead = (each.axis for each in overview.dead_axes_of(first.cell) if each.whole)
    remedies = [] if "learning_rate" in dead else ["lower learning rates"]
    if overview.results.data.scale == "none":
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
    if overview.results.outline.criterion and not any(
        standing.held for standing in overview.standings
    ):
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
