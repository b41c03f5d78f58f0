"""The table of how far Keras is from each formula."""

from collections.abc import Iterable

from harness.reporting.markdown import details, join, table, text
from harness.reporting.plain import counted, listed
from harness.results import Conformance, Results


def _by_runner(suites: Iterable[Results]) -> dict[str, list[Conformance]]:
    """The suites of one run share a table. A folder may hold those of several runs."""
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
            table(map(_row, rows), left=["formula", "verdict"]),
            "Errors are relative to float64 NumPy. A loss's is the largest over its values, with "
            "sample weights and at the extremes, and its gradient.",
        )
        shown = details("Formula conformance", body) if folded and agrees else body
        blocks.append(join(f"{'✅' if agrees else '❌'} {text(_verdict(runner, rows))}", shown))
    return ["## Formula conformance", *blocks] if blocks and not folded else blocks


def _row(row: Conformance) -> dict[str, str]:
    return {
        "formula": text(row.formula),
        "largest error": f"{row.error:.0e}" if row.error else "0",
        "allowed": f"{row.tolerance:.0e}",
        "verdict": "agrees" if row.conforms else "**departs**",
    }
