"""All suites on one page, and the short summary for a pull request."""

import html
import math
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from harness.analysis.overview import Overview
from harness.analysis.profiles import MAX_RATIO, Profile, profile, score
from harness.reporting.figures import Picture
from harness.reporting.markdown import COMMENT_BYTES, bullets, code, details, join, table, text
from harness.reporting.plain import counted, listed, number, shorten
from harness.reporting.report import first_screen, verdict_word
from harness.reporting.sentences import grounds, name_of, warnings_of
from harness.results.records import Conformance, Results


def _by_runner(suites: Iterable[Results]) -> dict[str, list[Conformance]]:
    """Returns one table for the suites of each run. A folder may hold those of several runs."""
    return {_runner(results): results.conformance for results in suites if results.conformance}


def _runner(results: Results) -> str:
    known = results.environment
    backend = known.get("backend", "")
    libraries = f"Keras {known.get('keras', '')} with {backend} {known.get(backend, '')}"
    return f"{libraries} on {known.get('device', '')}"


def _verdict(runner: str, rows: list[Conformance]) -> str:
    if departing := [row.formula for row in rows if not row.conforms]:
        return f"{runner} departs from the formulas of {listed(departing)}."
    return f"{runner} agrees with {counted(len(rows), 'formula')}."


def conforms(suites: Iterable[Results]) -> bool:
    return all(row.conforms for results in suites for row in results.conformance)


def conformance_lines(suites: Iterable[Results]) -> list[str]:
    return [_verdict(*pair) for pair in _by_runner(suites).items()]


def conformance_blocks(suites: Iterable[Results], folded: bool = False) -> list[str]:
    blocks = []
    for runner, rows in _by_runner(suites).items():
        agrees = all(row.conforms for row in rows)
        body = join(
            table(map(_formula_row, rows), left=["formula", "verdict"]),
            "Errors are relative to float64 NumPy. A loss's is the largest over its values, with "
            "sample weights and at the extremes, and its gradient.",
        )
        shown = details("Formula conformance", body) if folded and agrees else body
        blocks.append(join(f"{'✅' if agrees else '❌'} {text(_verdict(runner, rows))}", shown))
    return ["## Formula conformance", *blocks] if blocks and not folded else blocks


def _formula_row(row: Conformance) -> dict[str, str]:
    return {
        "formula": text(row.formula),
        "largest error": f"{row.error:.0e}" if row.error else "0",
        "allowed": f"{row.tolerance:.0e}",
        "verdict": "agrees" if row.conforms else "**departs**",
    }


def render_index(
    suites: Mapping[str, Results], not_run: Mapping[str, str]
) -> tuple[str, list[Picture]]:
    overviews = {name: Overview(results) for name, results in suites.items()}
    rows = [
        _row(name, overview) | {"suite": f"[{text(name)}]({quote(name)}/report.md)"}
        for name, overview in overviews.items()
    ]
    refuted = [
        f"**{text(name)}:** {text(verdict.check.name)}"
        for name, overview in overviews.items()
        for verdict in overview.verdicts
        if verdict.holds is False
    ]
    blocks = [
        f"# {_heading(overviews, not_run)}",
        table(rows) if rows else "",
        *_doubts(overviews, not_run),
        *(["## Checks that do not hold", bullets(refuted)] if refuted else []),
    ]
    pictures = []
    if found := profile(suites):
        from harness.reporting.figures.training import profile_figure

        pictures.append(picture := profile_figure(found))
        blocks += [*_optimizers(found), picture.markdown()]
    return join(*blocks, *conformance_blocks(suites.values())) + "\n", pictures


def render_short(suites: Mapping[str, Results], not_run: Mapping[str, str]) -> str:
    """Puts failures first, links to no file, and leaves out whole parts that would not fit."""
    overviews = {name: Overview(results) for name, results in suites.items()}
    ordered = sorted(overviews.items(), key=lambda pair: pair[1].passed)
    rows = table(_row(*pair) for pair in ordered).split("\n") if ordered else []
    parts = [f"## {_heading(overviews, not_run)}\n", *(f"\n{line}" for line in rows)]
    parts += (f"\n\n{line}" for line in _doubts(overviews if len(suites) > 1 else {}, not_run))
    parts += (f"\n\n{block}" for block in conformance_blocks(suites.values(), folded=True))
    for name, overview in ordered:
        body = join(f"### {text(name)}: {verdict_word(overview)}", *first_screen(overview))
        if overview.passed and len(ordered) > 1:
            body = details(f"Details of <code>{html.escape(shorten(name))}</code>", body)
        parts.append(f"\n\n{body}")
    notice = "\n\nSome details did not fit here. The reports have them all.\n"
    kept, room = [], COMMENT_BYTES - len(notice)
    for part in parts:
        if (size := len(part.encode())) <= room:
            kept.append(part)
            room -= size
    return "".join(kept) + ("\n" if len(kept) == len(parts) else notice)


def _heading(overviews: Mapping[str, Overview], not_run: Mapping[str, str]) -> str:
    failed = sum(not overview.passed for overview in overviews.values())
    mark = "⚠️" if any(overview.needs_attention for overview in overviews.values()) else "✅"
    mark, amount, verb = ("❌", failed, "failed") if failed else (mark, len(overviews), "passed")
    missing = f", {len(not_run)} not run" if not_run else ""
    if not conforms(overview.results for overview in overviews.values()):
        mark, missing = "❌", f"{missing}, and Keras departs from a formula"
    return f"Training: {mark} {amount} of {counted(len(overviews), 'suite')} {verb}{missing}"


def _doubts(overviews: Mapping[str, Overview], not_run: Mapping[str, str]) -> list[str]:
    missing = [f"**{text(name)} was not run.** {text(why)}" for name, why in not_run.items()]
    return missing + [
        f"⚠️ **{text(name)}:** {text(warning)}"
        for name, overview in overviews.items()
        for warning in warnings_of(overview)
    ]


def _row(name: str, overview: Overview) -> dict[str, str]:
    best = overview.best
    row = {
        "suite": text(shorten(name)),
        "verdict": verdict_word(overview),
        "best cell": code(shorten(name_of(overview, best.cell))) if best else "none",
        "tied with it": "",
        "held the target": "",
        "checks": grounds(overview),
    }
    if best and overview.rivals:
        tied = f"{overview.tied_rivals} of {counted(len(overview.rivals), 'cell')}"
        row["tied with it"] = tied if overview.has_enough_seeds else "too few seeds to tell"
    if best and overview.results.outline.criterion:
        shown = overview.confirmed or best
        seeds = counted(shown.seeds, "seed" if shown is best else "fresh seed")
        row["held the target"] = f"{shown.held} of {seeds}"
    return row


def _optimizers(found: Profile) -> list[str]:
    rows = [
        {"optimizer": code(optimizer), "**score**": f"**{score(ratios.values()):.2f}**"}
        | {text(task): number(r, 2) if math.isfinite(r) else "miss" for task, r in ratios.items()}
        for optimizer, ratios in found.ratios.items()
    ]
    budget = {text(task): str(cells) for task, cells in found.budgets.items()}
    return [
        "## Optimizers across tasks",
        table([*rows, {"optimizer": "cells tried by each"} | budget], left=["optimizer"]),
        "On each task, every optimizer is tuned over the same cells. An entry is its least median "
        "steps to target, over the least of any optimizer. The score is the area under the "
        f"performance profile from 1 to {MAX_RATIO}, over {MAX_RATIO - 1}, as in AlgoPerf: 1 is "
        f"the quickest on every task, and 0 is never within {MAX_RATIO} times the quickest.",
    ]
