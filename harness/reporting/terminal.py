"""A run's verdict as plain text."""

from harness.analysis.overview import Overview
from harness.reporting.caveats import warnings_of
from harness.reporting.plain import one_line
from harness.reporting.sentences import grounds, outcome, statements, target
from harness.reporting.step_times import timing_errors, timing_lines
from harness.results.records import Results


def verdict_lines(results: Results) -> list[str]:
    if not results.trials:
        return timing_lines(results)
    overview = Overview(results)
    goal = target(results)
    lines = [
        *(f"Warning: {warning}" for warning in warnings_of(overview)),
        *([f"Target: {goal}."] if goal else []),
        *(f"{label}: {said}" for label, said in statements(overview)),
        *(f"Warning: {error}" for error in timing_errors(results)),
        *(f"{outcome(each)}: {each.check.name} ({each.evidence})" for each in overview.verdicts),
    ]
    head = f"{results.name}: {'PASS' if overview.passed else 'FAIL'}. {grounds(overview)}"
    return [one_line(head), *(f"  {one_line(line)}" for line in lines)]
