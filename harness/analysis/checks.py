"""The verdict on each check, and on the run."""

from dataclasses import dataclass

from harness.results import Results, Status
from harness.suite.cells import select
from harness.suite.checks import Check


@dataclass(frozen=True)
class Verdict:
    check: Check
    holds: bool | None
    """None where a filter left the check no cell."""
    evidence: str


def judge_checks(results: Results) -> list[Verdict]:
    return [_judge(results, check) for check in results.suite.check]


def passed(results: Results) -> bool:
    failed = any(v.check.required and v.holds is False for v in judge_checks(results))
    return not failed and all(trial.status is not Status.ERROR for trial in results.trials)


def _judge(results: Results, check: Check) -> Verdict:
    counts = {
        cell.id: sum(trial.status is Status.CONVERGED for trial in results.by_cell[cell.id])
        for cell in select(results.cells, check.where)
    }
    if not counts:
        return Verdict(check, None, "none of its cells was run")
    worst = min(counts, key=counts.__getitem__)
    seeds = len(results.by_cell[worst])
    evidence = f"{counts[worst]} of {seeds} seeds converged in {worst}"
    holds = counts[worst] / seeds >= check.min_converged
    return Verdict(check, holds, f"{evidence}; {check.min_converged:.0%} needed")
