"""The verdict on each check, and on the run."""

import itertools
import math
import operator
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scipy import stats

from harness.analysis.intervals import ALPHA, MIN_SEEDS
from harness.analysis.ranking import Standing, figure_of
from harness.results.records import Results, Status, TrialResult
from harness.suite.cells import Cell, select
from harness.suite.checks import CELL_MEASURES, COSTS, TIMED_MEASURES, Check
from harness.suite.judging import subjects_of

_LOSSES = ("loss", "train_loss", "val_loss", "test_loss")
_TRENDS = {
    "falls": (operator.gt, "fell each epoch"),
    "rises": (operator.lt, "rose each epoch"),
    "never_falls": (operator.le, "never fell"),
    "never_rises": (operator.ge, "never rose"),
}


@dataclass(frozen=True)
class Verdict:
    check: Check
    holds: bool | None
    """It is None where the run cannot tell: a filter left cells out, or steps were not timed."""
    evidence: str

    @property
    def fails_the_run(self) -> bool:
        return self.check.required and self.holds is False


@dataclass(frozen=True)
class _Outcome:
    """Holds what one cell, or one pair of cells, says."""

    holds: bool | None
    evidence: str
    margin: float = 0
    """The least margin marks the weakest case, which is the one shown."""


def judge_checks(results: Results) -> list[Verdict]:
    return [_judge(results, check) for check in results.outline.checks]


def passed(results: Results) -> bool:
    failed = any(verdict.fails_the_run for verdict in judge_checks(results))
    errors = any(trial.status is Status.ERROR for trial in results.trials)
    return not (failed or errors or nothing_trained(results))


def nothing_trained(results: Results) -> bool:
    """Tells whether no trial trained to the end, where required checks do not expect just that."""
    if not all(trial.is_broken for trial in results.trials):
        return False
    expecting = (each for each in results.outline.checks if each.required and each.min_diverged)
    expected = {cell.id for check in expecting for cell in select(results.cells, check.where)}
    return not expected.issuperset(results.by_cell)


def _judge(results: Results, check: Check) -> Verdict:
    named = {"metric": check.metric, "divided_by": check.divided_by}
    read = {key: figure_of(results, name) for key, name in named.items() if name in check.metrics}
    as_read = check if check.running_mean else check.model_copy(update=read)
    subjects = subjects_of(check, results.suite_cells)
    outcomes = [_of_cell(results, as_read, *subject) for subject in subjects]
    total = len(outcomes)
    holding = sum(outcome.holds is True for outcome in outcomes)
    unknown = [outcome for outcome in outcomes if outcome.holds is None]
    needed = next(count for count in range(total + 1) if count / total >= check.share_of_cells)
    if holding < needed <= holding + len(unknown):
        partly = f"; it holds in {holding} of its {total} cells" if holding else ""
        return Verdict(check, None, unknown[0].evidence + partly)
    evidence = _weakest([outcome for outcome in outcomes if outcome.holds is not None]).evidence
    if total > 1:
        evidence = f"true of {holding} of {total} cells ({needed} needed). Weakest: {evidence}"
    return Verdict(check, holding >= needed, evidence)


def _weakest(outcomes: Sequence[_Outcome]) -> _Outcome:
    return min(outcomes, key=lambda each: ([False, None, True].index(each.holds), each.margin))


def _of_cell(results: Results, check: Check, cell: Cell, rivals: Sequence[Cell]) -> _Outcome:
    standings = []
    for each in (cell, *rivals):
        if each.id not in results.by_cell:
            return _Outcome(None, f"{each.id} was not run")
        standings.append(Standing(results, each))
        if check.metric in TIMED_MEASURES and standings[-1].step_time_ms is None:
            return _Outcome(None, f"the steps of {each.id} were not timed")
    own, *others = standings
    needed = check.epoch or (2 if check.trend else 0)
    if any(_stopped_before(standing, needed) for standing in standings):
        return _Outcome(None, f"trials stopped before epoch {needed}")
    if others:
        return _weakest([_compared(results, check, own, other) for other in others])
    if check.shares:
        return _weakest([_counted(own, outcome, *pair) for outcome, pair in check.shares.items()])
    return _trending(check, own) if check.trend else _bounded(results, check, own)


def _stopped_before(standing: Standing, epoch: int) -> bool:
    """Tells whether a trial stopped before that epoch, at the target or by a callback."""
    lengths = (max(map(len, t.history.values())) for t in standing.trials if not t.is_broken)
    return any(length < min(epoch, standing.cell.epochs) for length in lengths)


def _counted(standing: Standing, outcome: str, low: float | None, high: float | None) -> _Outcome:
    verb = "held the target" if outcome == "held" else outcome
    return _enough(standing, getattr(standing, outcome), f"{verb} in", low, high)


def _enough(
    standing: Standing, count: int, did: str, low: float | None, high: float | None = None
) -> _Outcome:
    share = count / standing.seeds
    margin = min(
        math.inf if low is None else share - low, math.inf if high is None else high - share
    )
    needed = _limits(low, high, lambda bound: f"{bound * 100:.3g}%")
    evidence = f"{standing.cell.id} {did} {count} of {standing.seeds} seeds; {needed} needed"
    return _Outcome(margin >= 0, evidence, margin)


def _limits(least: float | None, most: float | None, spell: Callable[[float], str]) -> str:
    low, high = (None if bound is None else spell(bound) for bound in (least, most))
    if low and high:
        return f"exactly {low}" if low == high else f"from {low} to {high}"
    return f"at least {low}" if low else f"at most {high}"


def _trending(check: Check, standing: Standing) -> _Outcome:
    in_order, did = _TRENDS[str(check.trend)]
    curves = [t.history[str(check.metric)] for t in standing.trials if not t.is_broken]
    count = sum(
        len(curve) > 1 and all(itertools.starmap(in_order, itertools.pairwise(curve)))
        for curve in curves
    )
    return _enough(
        standing, count, f"has a {check.metric} that {did} in", check.share_of_seeds or 1
    )


def _bounded(results: Results, check: Check, standing: Standing) -> _Outcome:
    low = -math.inf if check.at_least is None else check.at_least
    high = math.inf if check.at_most is None else check.at_most
    values = _values(results, check, standing)
    count = sum(low <= value <= high for value in values)
    limits = _limits(check.at_least, check.at_most, "{:,.10g}".format)
    if check.metric in CELL_MEASURES:
        evidence = f"{check.metric} is {_median(values)} in {standing.cell.id}; {limits} needed"
        return _Outcome(count > 0, evidence, min(values[0] - low, high - values[0]))
    did = f"has a median {_measured(check)} of {_median(values)}. It is {limits} in"
    majority = (standing.seeds // 2 + 1) / standing.seeds
    return _enough(standing, count, did, check.share_of_seeds or majority)


def _compared(results: Results, check: Check, standing: Standing, rival: Standing) -> _Outcome:
    """Compares by the sign test, seed against seed, which takes infinite costs as they are."""
    word, beats = ("lower", operator.lt) if check.lower_than else ("higher", operator.gt)
    ours, theirs = _values(results, check, standing), _values(results, check, rival)
    evidence = (
        f"{_measured(check)} is {_median(ours)} in {standing.cell.id} "
        f"and {_median(theirs)} in {rival.cell.id}"
    )
    if check.metric in CELL_MEASURES:
        return _Outcome(beats(ours[0], theirs[0]), evidence)
    if standing.seeds < MIN_SEEDS:
        return _Outcome(None, f"{evidence}, but a comparison needs {MIN_SEEDS} seeds")
    pairs = list(zip(ours, theirs, strict=True))
    # A seed with no figure because it diverged loses to one that has a figure.
    wins = sum(
        beats(our, their)
        or (math.isfinite(our) and math.isnan(their) and trial.status is Status.DIVERGED)
        for (our, their), trial in zip(pairs, rival.trials, strict=True)
    )
    losses = sum(math.isnan(our) or beats(their, our) for our, their in pairs)
    chance = float(stats.binom.sf(wins - 1, wins + losses, 0.5))
    evidence += f"; {word} in {wins} of {len(pairs)} seeds (p = {chance:.1g})"
    return _Outcome(chance <= ALPHA, evidence, -chance)


def _values(results: Results, check: Check, standing: Standing) -> list[float]:
    """Returns what the check measures in each seed, or once for the cell; NaN if unknown."""
    if check.metric == "parameters":
        return [results.models[standing.cell.model.label].parameters]
    if check.metric in CELL_MEASURES:
        steps = standing.trials[0].steps_per_epoch if check.metric == "epoch_time_ms" else 1
        return [float(f"{steps * (standing.step_time_ms or math.nan):.4g}")]
    if check.metric in COSTS:
        return standing.costs(check.metric.removesuffix("_to_target"))
    values = [_value(trial, str(check.metric), check.epoch) for trial in standing.trials]
    if check.divided_by is None:
        return values
    divisors = (_value(trial, check.divided_by, check.epoch) for trial in standing.trials)
    return [value / (by or math.nan) for value, by in zip(values, divisors, strict=True)]


def _value(trial: TrialResult, metric: str, epoch: int | None) -> float:
    curve = trial.history.get(metric, [])
    # A trial that diverges ends at that epoch: the ones before it stand.
    if epoch and epoch <= len(curve) - trial.is_broken:
        return curve[epoch - 1]
    if trial.status is Status.DIVERGED and metric in _LOSSES:
        return math.inf
    return math.nan if trial.is_broken or epoch else trial.final_value(metric)


def _measured(check: Check) -> str:
    ratio = f" / {check.divided_by}" if check.divided_by else ""
    return f"{check.metric}{ratio}" + (f" at epoch {check.epoch}" if check.epoch else "")


def _median(values: Sequence[float]) -> str:
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return "unknown"
    median = statistics.median(known)
    if math.isinf(median):
        return "infinite"
    if abs(median) < 1e9 and median % 0.5 == 0:
        # A count, or the middle of two.
        return f"{median:,.10g}"
    return f"{median:,.0f}" if 100 <= abs(median) < 1e9 else f"{median:.3g}"
