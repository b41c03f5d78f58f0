"""A run's verdict as plain text."""

from harness.analysis.checks import judge_checks, passed
from harness.analysis.ranking import best_cell
from harness.results import Results

VERDICTS = {True: "holds", False: "does not hold", None: "not run"}


def verdict_lines(results: Results) -> list[str]:
    best = best_cell(results)
    errors = [trial for trial in results.trials if trial.error]
    return [
        f"{results.name}: {'PASS' if passed(results) else 'FAIL'}",
        f"  best cell: {best.id}" if best else "  every trial diverged or failed",
        *(f"  {finding.text}" for finding in results.data.findings if finding.serious),
        *(f"  {VERDICTS[v.holds]}: {v.check.name} ({v.evidence})" for v in judge_checks(results)),
        *(f"  {len(errors)} errors, as in {trial.cell}: {trial.error}" for trial in errors[:1]),
    ]
