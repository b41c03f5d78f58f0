"""One suite's report, and the summary of all."""

from collections.abc import Mapping
from urllib.parse import quote

from harness.analysis.checks import judge_checks, passed
from harness.analysis.ranking import Standing, best_cell, rank
from harness.reporting.markdown import number, table, text
from harness.reporting.terminal import VERDICTS
from harness.results import Results


def render_report(results: Results) -> str:
    best = best_cell(results)
    verdicts = [
        {"check": text(v.check.name), "verdict": VERDICTS[v.holds], "evidence": text(v.evidence)}
        for v in judge_checks(results)
    ]
    environment = results.environment | ({"runner": results.label} if results.label else {})
    blocks = [
        f"# {text(results.suite.title or results.name)}: {_verdict(results)}",
        f"Best cell: {text(best.id)}." if best else "Every trial diverged or failed.",
        *(f"> {text(finding.text)}" for finding in results.data.findings),
        *map(text, [*results.suite.notes, *results.notes]),
        *(["## Checks", table(verdicts)] if verdicts else []),
        "## Cells, the best first",
        "Medians over seeds. A miss counts as infinite time. Steps are timed in `model.fit`.",
        table(_row(results, standing) for standing in rank(results)),
        "## Models",
        table(
            {"model": text(label), "parameters": f"{model.parameters:,}"}
            for label, model in results.models.items()
        ),
        "## Environment",
        table({"setting": key, "value": text(value)} for key, value in environment.items()),
        text(results.data.credit),
    ]
    return "\n\n".join(blocks) + "\n"


def render_for_notebook(results: Results) -> str:
    return render_report(results)


def render_summary(suites: Mapping[str, Results], not_run: Mapping[str, str]) -> str:
    rows = [
        {
            "suite": f"[{text(folder)}]({quote(folder)}/report.md)",
            "verdict": _verdict(results),
            "best cell": text(best.id) if (best := best_cell(results)) else "none",
            "trials": f"{len(results.trials):,}",
        }
        for folder, results in suites.items()
    ]
    missing = (f"**{text(name)} was not run.** {text(why)}" for name, why in not_run.items())
    return "\n\n".join(["# Training reports", table(rows), *missing]) + "\n"


def _verdict(results: Results) -> str:
    return "pass" if passed(results) else "fail"


def _row(results: Results, standing: Standing) -> dict[str, str]:
    criterion = results.suite.criterion
    row = {"cell": text(standing.cell.id)}
    if criterion:
        row["held"] = f"{standing.held}/{standing.seeds}"
        row["converged"] = f"{standing.converged}/{standing.seeds}"
        row["epochs"] = number(standing.epochs_to_target)
        row["steps"] = number(standing.steps_to_target)
        row["seconds"] = number(standing.seconds_to_target)
    row["step ms"] = number(standing.step_time_ms)
    row["diverged"] = str(standing.diverged or "")
    if not (criterion and criterion.stop):
        shown = (name for name in standing.final if name.startswith(("val_", "test_")))
        row |= {text(name): number(standing.final[name]) for name in shown}
    return row
