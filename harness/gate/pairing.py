"""Which cells of two runs of a suite are compared, on what, and what cannot be."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from harness.analysis.checks import judge_checks, nothing_trained
from harness.analysis.ranking import Standing, objective_of, rank
from harness.gate.loosening import loosened, with_the_same_loss
from harness.gate.measures import Measure, Pair, compared_metrics, step_time
from harness.reporting.plain import some
from harness.results.criteria import judge
from harness.results.records import TASK_LOSS, ModelSummary, Results, Status, Timing, TrialResult
from harness.suite.cells import Cell
from harness.suite.fields import OWN

HARDWARE = ("processor", "cores", "device")
_LOSSES = (TASK_LOSS, "val_loss", "train_loss", "loss")
_BOTH = "best: {} → {}"
_some = partial(some, joined=", ".join)


@dataclass
class Pairing:
    """All its text is plain, never Markdown."""

    measures: list[Measure] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """These say what could not be compared. Each makes the verdict inconclusive."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def pair_up(base: Results, head: Results) -> Pairing:
    found = Pairing(warnings=list(loosened(base.outline, head.outline, head.suite_cells)))
    found.warnings += _changed_compiles(base, head)
    best = None
    if base.trials and head.trials:
        best = _compare_quality(base, head, found)
    elif base.trials:
        found.doubts.append("The head has no trials, so quality was not compared. Use harness run.")
    _compare_times(base, head, best, found)
    software = [key for key in base.environment if key not in HARDWARE]
    if differing := _differences(base.environment, head.environment, software):
        found.notes.append(f"The environments differ: {differing}.")
    if (base.data.rows, base.data.class_counts) != (head.data.rows, head.data.class_counts):
        found.warnings.append("The data or its split changed, so the sides have different rows.")
    return found


def _changed_compiles(base: Results, head: Results) -> Iterator[str]:
    """Warns of a changed `compile()` in a builder: the suite overrides it, so no trial shows it."""

    own = {cell.model.label for cell in head.cells if {"optimizer", "learning_rate"} <= {*cell.own}}

    def replaced(label: str, model: ModelSummary) -> dict[str, str]:
        # In results that describe no loss, the suite replaced everything.
        kept = (
            {"loss", "loss_weights", "metrics"} - head.suite["task"].keys() if model.loss else set()
        )
        kept |= {"optimizer"} if label in own else set()
        return {key: each for key, each in (model.compiled_with or {}).items() if key not in kept}

    changes = {
        label: _differences(replaced(label, base.models[label]), replaced(label, model))
        for label, model in head.models.items()
        if label in base.models
    }
    if changed := [label for label, change in changes.items() if change]:
        unrecorded = base.models[changed[0]].compiled_with is None
        yield (
            f"The builder's compile() differs in {_some(changed)}, and that was not tested: the "
            "suite's own settings replace it. To test the change, "
            f"make it in [matrix] or [task]. In {changed[0]}, {changes[changed[0]]}."
        ) + (" Results of an earlier release record no compile() at all." if unrecorded else "")


def _differences(base: dict[str, str], head: dict[str, str], keys: Sequence[str] = ()) -> str:
    values = {key: [side.get(key, "unset") for side in (base, head)] for key in keys or base | head}
    return "; ".join(
        f"{key} was {old} and is {new}" for key, (old, new) in values.items() if old != new
    )


def _compare_quality(base: Results, head: Results, found: Pairing) -> tuple[Cell, Cell] | None:
    """Returns each side's best cell."""
    _note_cells(base, head, found)
    seeds = {trial.seed for trial in base.trials} & {trial.seed for trial in head.trials}
    if not seeds:
        found.doubts.append("The sides share no seed, so quality was not compared.")
        return None
    if any(trial.seed not in seeds for trial in base.trials):
        found.warnings.append(f"The head has fewer seeds. The {len(seeds)} shared are compared.")
    stops = base.outline.stops_at_target or head.outline.stops_at_target
    base, head, note = with_the_same_loss(base, head)
    found.notes += [note] if note else []
    metrics = _metrics(base, head, stops, found)
    base, head = (s.replace(trials=[t for t in s.trials if t.seed in seeds]) for s in (base, head))
    judged = _judged_as_base(base, head, found)
    head = judged or head
    convergence = base.outline.criterion is not None and judged is not None

    def measures(subject: str, old: Standing, new: Standing) -> Iterator[Measure]:
        pair = Pair(base.outline, subject, old, new)
        if old.broken or new.broken or not (convergence or metrics):
            yield pair.share("trained to the end", lambda trial: not trial.is_broken)
        if convergence:
            yield from pair.convergence(with_held=not stops)
        yield from filter(None, map(pair.final, metrics))

    found.doubts += _lost_values(base, head, metrics)
    before, after = rank(base), rank(head)
    olds, news = ({each.cell.id: each for each in side} for side in (before, after))
    for cell in base.cells:
        if cell.id in news:
            found.measures += measures(cell.id, olds[cell.id], news[cell.id])
    old, new = before[0], after[0]
    if old.cell.id == new.cell.id:
        found.notes.append(f"The best cell is {old.cell.id} on both sides.")
    else:
        found.notes.append(f"The best cell was {old.cell.id} and is now {new.cell.id}.")
        # Where the old best is still on offer, one lucky seed may put another cell before it. So
        # the new best need only be as good in what cells are ranked by first.
        between = list(measures(_BOTH.format(old.cell.id, new.cell.id), old, new))
        found.measures += _ranking_first(base, between) if old.cell.id in news else between
    return old.cell, new.cell


def _lost_values(base: Results, head: Results, metrics: list[str]) -> Iterator[str]:
    """Finds metrics that turn NaN under a finite loss, which would only shrink the sample."""
    known = {(trial.cell, trial.seed): trial.final for trial in base.trials if not trial.is_broken}
    for metric in metrics:
        cells = [
            trial.cell
            for trial in head.trials
            if not trial.is_broken
            and metric in trial.history | trial.test
            and not math.isfinite(trial.final_value(metric))
            and math.isfinite(known.get((trial.cell, trial.seed), {}).get(metric, math.nan))
        ]
        if cells:
            yield f"{metric} is no longer a finite number in {_some(list(dict.fromkeys(cells)))}."


def _ranking_first(results: Results, measures: list[Measure]) -> list[Measure]:
    objective = objective_of(results)
    if not objective.is_cost:
        return [measure for measure in measures if measure.name == objective.by]
    if objective.by == "seconds":
        # Noise in the timing can swap two cells, and each has been compared with itself.
        return []
    kind = "cost" if results.outline.stops_at_target else "converged"
    # Of the shares, the last is that of the seeds that held the target.
    return [measure for measure in measures if measure.kind == kind][-1:]


def _note_cells(base: Results, head: Results, found: Pairing) -> None:
    in_suite = {cell.id for cell in head.suite_cells}
    missing = [cell for cell in base.by_cell if cell not in head.by_cell]
    if skipped := [cell for cell in missing if cell in in_suite]:
        found.doubts.append(f"The head did not run {_some(skipped)}. Run the same cells.")
    if removed := [cell for cell in missing if cell not in in_suite]:
        found.warnings.append(f"Cells removed: {_some(removed)}.")
    if added := [cell for cell in head.by_cell if cell not in base.by_cell]:
        found.notes.append(f"Cells added: {_some(added)}.")
    known = {(trial.cell, trial.seed) for trial in base.trials if trial.status is Status.ERROR}
    failed = [t for t in head.trials if t.status is Status.ERROR and (t.cell, t.seed) not in known]
    if all(trial.status is Status.ERROR for trial in head.trials):
        found.doubts.append(f"Every trial of the head ends in an error: {head.trials[0].error}")
    elif failed:
        cells = _some(list(dict.fromkeys(trial.cell for trial in failed)))
        found.doubts.append(f"Trials of {cells} now end in an error: {failed[0].error}")
    elif nothing_trained(head):
        found.doubts.append("No trial of the head trained to the end.")
    found.warnings += (
        f'The required check "{verdict.check.name}" does not hold on the head: {verdict.evidence}.'
        for verdict in judge_checks(head)
        if verdict.fails_the_run
    )


def _metrics(base: Results, head: Results, stops: bool, found: Pairing) -> list[str]:
    if stops:
        if base.outline.stops_at_target:
            found.notes.append("Trials stop at the target, so final metrics are not compared.")
        else:
            found.doubts.append("Only the head stops at its target, so it has no final metrics.")
        return []
    metrics = compared_metrics(base)
    if unknown := [name for name in base.outline.thresholds.metrics if name not in metrics]:
        found.warnings.append(f"[compare] names {_some(unknown)}, which no trial records.")
    recorded = {name for trial in head.trials for name in trial.final}
    if recorded and (dropped := [name for name in metrics if name not in recorded]):
        found.warnings.append(f"The head no longer records {_some(dropped)}.")
    shared_models = base.models.keys() & head.models.keys()
    losses = (
        {side.models[label].loss for side in (base, head)} - {None} for label in shared_models
    )
    if base.outline.loss != head.outline.loss or any(len(each) > 1 for each in losses):
        metrics = [name for name in metrics if name not in _LOSSES]
        shared = recorded.intersection(metrics)
        (found.warnings if shared else found.doubts).append(
            "The loss function changed, so its values are not compared."
        )
    return metrics


def _judged_as_base(base: Results, head: Results, found: Pairing) -> Results | None:
    """Judges the head by the base's criterion and ranking. Returns None where it cannot."""
    criterion, own = base.outline.criterion, head.outline.criterion
    outline = head.outline.model_copy(update={"criterion": criterion, "rank": base.outline.rank})
    epochs = {cell.id: cell.epochs for cell in head.cells}
    budgets = dict.fromkeys(epochs, base.outline.epochs)
    budgets |= {cell.id: cell.epochs for cell in [*head.cells, *base.cells] if cell.own_epochs}
    if longer := [cell for cell in epochs if criterion and epochs[cell] > budgets[cell]]:
        found.warnings.append(
            f"The head trains {_some(longer)} for more epochs. Reaching the target after the "
            "base's last epoch counts as a miss."
        )
    if criterion == own and not longer:
        return head.replace(outline=outline)
    targets = {trial.seed: trial.target for trial in base.trials if trial.target is not None}
    trials: list[TrialResult] = []
    for trial in head.trials:
        if not trial.is_broken:
            if criterion and criterion.judged_metric not in trial.history:
                found.doubts.append(
                    f"The head does not record {criterion.judged_metric}, so it cannot be judged "
                    "by the base's criterion."
                )
                return None
            target = targets.get(trial.seed)
            status, reached = judge(criterion, target, trial.history)
            if reached and reached > budgets[trial.cell]:
                status, reached = Status.MISSED, None
            cut_short = len(trial.history["loss"]) < min(epochs[trial.cell], budgets[trial.cell])
            if status is Status.MISSED and cut_short and head.outline.stops_at_target:
                found.doubts.append(
                    "The head's trials stop at their own target, before they meet the base's."
                )
                return None
            changes = {"status": status, "epochs_to_target": reached, "target": target}
            trial = trial.model_copy(update=changes)
        trials.append(trial)
    return head.replace(outline=outline, trials=trials)


def _compare_times(
    base: Results, head: Results, best: tuple[Cell, Cell] | None, found: Pairing
) -> None:
    before, after = ({t.step_id: t for t in s.timings} for s in (base, head))
    found.warnings += (
        f"The base could not time {s}: {why}" for s, why in base.timing_errors.items()
    )
    if not before:
        found.notes.append("The base was not timed, so step times are not compared.")
        return
    if hardware := _differences(base.environment, head.environment, HARDWARE):
        found.warnings.append(
            f"Step times are not comparable, as the hardware differs: {hardware}."
        )
        return
    compared = [step for step in before if step in after]
    found.measures += (_time_of_step(base, before[step], after[step]) for step in compared)
    if best and all(cell.step_id != best[0].step_id for cell in head.cells):
        old, new = (cell.step_id for cell in best)
        if old in before and new in after:
            compared.append(old)
            found.measures.append(_time_of_best(base, head, best, before[old], after[new]))
    failed = {step: why for step, why in head.timing_errors.items() if step in before}
    found.doubts += (f"The head could not time {step}: {why}" for step, why in failed.items())
    if not compared:
        found.doubts.append("The head timed none of the base's steps. Time the same cells.")
    elif untimed := [step for step in before if step not in [*compared, *failed]]:
        found.warnings.append(f"Timed on the base alone: {_some(untimed)}.")
    steps = {cell.step_id for cell in base.cells}
    if others := len(steps - before.keys()):
        found.notes.append(f"{others} of {len(steps)} kinds of step were not timed on the base.")
    changed = (_differences(before.get(t.step_id, t).settings, t.settings) for t in head.timings)
    found.notes += (f"Steps were timed differently: {c}." for c in dict.fromkeys(changed) if c)


def _time_of_step(base: Results, before: Timing, after: Timing) -> Measure:
    step, old, new = before.step_id, before.batch_rows, after.batch_rows
    if not (old and new and old != new and step.endswith(f"/bs={OWN}")):
        return step_time(base.outline, step, before, after)
    # The project has changed its own batch size, and with that the work of a step.
    rows = base.data.rows["train"]
    return step_time(
        base.outline, step, before.scaled(rows / old), after.scaled(rows / new), "epoch"
    )


def _time_of_best(
    base: Results, head: Results, best: tuple[Cell, Cell], before: Timing, after: Timing
) -> Measure:
    old, new = best
    subject = _BOTH.format(old.step_id, new.step_id)
    if old.batch_size == new.batch_size:
        return step_time(base.outline, subject, before, after)
    # A step of another batch size does another amount of work. An epoch does the same.
    before = before.scaled(base.by_cell[old.id][0].steps_per_epoch)
    after = after.scaled(head.by_cell[new.id][0].steps_per_epoch)
    return step_time(base.outline, subject, before, after, of="epoch")
