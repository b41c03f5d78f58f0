"""The gate's verdict as Markdown that fits a pull-request comment, with regressions first."""

import math
from collections.abc import Sequence

from harness.gate.differences import Counted
from harness.gate.measures import Measure
from harness.gate.verdict import Change, Comparison, Outcome
from harness.reporting.markdown import COMMENT_BYTES, bullets, code, details, join, table, text
from harness.reporting.plain import count, counted, number, shorten

_MOST_ROWS = 400
_LONGEST_LINE = 1000


def render_comparison(comparison: Comparison, base: str, head: str) -> str:
    """Leaves out rows, the least important first, to fit. `base` and `head` name the sides."""
    rows = _MOST_ROWS
    while len((page := _page(comparison, base, head, rows)).encode()) > COMMENT_BYTES and rows > 1:
        rows = rows * 2 // 3
    return page


def _page(comparison: Comparison, base: str, head: str, most: int) -> str:
    def lines(sentences: Sequence[str], mark: str = "") -> str:
        shown = [mark + text(shorten(line, _LONGEST_LINE)) for line in sentences[:most]]
        return join(bullets(shown), _left_out(len(sentences) - len(shown)))

    several = len({change.suite for change in comparison.changes}) > 1
    tables, room = {}, most
    for outcome in Outcome:
        changes = comparison.having(outcome)
        changes.sort(key=lambda each: -each.measure.difference.effect / each.measure.large)
        rows = [_row(change, several) for change in changes[:room]]
        shown = table(rows, left=["suite", "cell", "measure"]) if rows else ""
        tables[outcome] = join(shown, _left_out(len(changes) - len(rows)))
        room -= len(rows)

    def section(title: str, *blocks: str) -> str:
        return join(f"### {title}", *blocks) if any(blocks) else ""

    doubts = lines([*comparison.doubts, *_remedies(comparison)])
    sides = (code(shorten(side)) for side in (base, head))
    blocks = [
        f"## Training gate: {_verdict(comparison)}",
        "Base {}, head {}.".format(*sides),
        section(Outcome.REGRESSION.value, tables[Outcome.REGRESSION]),
        section("Warnings", lines(comparison.warnings, "⚠️ ")),
        section(Outcome.INCONCLUSIVE.value, doubts, tables[Outcome.INCONCLUSIVE]),
        section(Outcome.IMPROVEMENT.value, tables[Outcome.IMPROVEMENT]),
        *(
            details(f"{each.value}: {counted(amount, 'measure')}", tables[each])
            for each in (Outcome.NO_CHANGE, Outcome.IDENTICAL)
            if (amount := len(comparison.having(each)))
        ),
        lines(comparison.notes),
        "A change counts if it is significant, corrected over all cells, and over its threshold. "
        "Base and head are counts or medians. A change is a mean, with its 95% interval.",
    ]
    return join(*blocks) + "\n"


def _left_out(amount: int) -> str:
    return f"{amount:,} more did not fit here." if amount else ""


def _verdict(comparison: Comparison) -> str:
    if regressions := comparison.having(Outcome.REGRESSION):
        return f"❌ {counted(len(regressions), 'regression')}"
    if comparison.exit_status:
        return "❔ inconclusive"
    warnings = len(comparison.warnings)
    return f"⚠️ pass, with {counted(warnings, 'warning')}" if warnings else "✅ pass"


def _remedies(comparison: Comparison) -> list[str]:
    return [
        f"The data cannot rule out a large regression in {what}. "
        f"About {needed} {units} a side would do: --{units} {needed}"
        for time, what, units in [(False, "quality", "seeds"), (True, "step time", "processes")]
        if (needed := comparison.needed(time))
    ]


def _row(change: Change, with_suite: bool) -> dict[str, str]:
    measure = change.measure
    changed = not measure.identical
    worse = -1 if measure.kind in ("converged", "score") else 1
    return {
        "suite": text(shorten(change.suite)) if with_suite else "",
        "cell": code(shorten(measure.subject)),
        "measure": text(shorten(measure.name)),
        "base": _value(measure, measure.base),
        "head": _value(measure, measure.head),
        "change": _change(measure) if changed else "",
        "threshold": _amount(measure, worse * measure.threshold) if changed else "",
        "from": _units(measure, measure.difference.size),
        "needs": _units(measure, change.needed) if change.needed else "",
    }


def _units(measure: Measure, amount: int) -> str:
    if not measure.is_time:
        return counted(amount, "seed")
    return "1 process" if amount == 1 else f"{amount:,} processes"


def _value(measure: Measure, value: float) -> str:
    if measure.kind == "converged":
        return f"{count(value)} of {measure.difference.size:,}"
    if measure.kind == "cost":
        return count(value)
    return number(value) + (" ms" if measure.is_time else "")


def _change(measure: Measure) -> str:
    difference = measure.difference
    if isinstance(difference, Counted):
        amount = _amount(measure, -difference.effect)
        return f"{amount} ({difference.lost} lost, {difference.gained} gained)"
    effects = [difference.effect, *(difference.interval or ())]
    if measure.in_logarithms:
        effects = [math.expm1(min(effect, 100)) for effect in effects]
    value, *ends = (-effect if measure.kind == "score" else effect for effect in effects)
    interval = " to ".join(_amount(measure, end) for end in sorted(ends))
    return _amount(measure, value) + (f" ({interval})" if ends else "")


def _amount(measure: Measure, change: float) -> str:
    change += 0.0  # Not -0.
    if measure.kind == "converged":
        return f"{100 * change:+.0f} points"
    if measure.kind == "score":
        return f"{change:+.3f}"
    return f"{change:+.0%}" if change < 9 else f"×{number(1 + change, 2)}"  # noqa: RUF001
