"""Whether a forecast's cells beat repeating the last value."""

from collections.abc import Iterator

from harness.analysis.overview import Overview
from harness.reporting.plain import counted, number


def against_repeating(overview: Overview) -> Iterator[tuple[str, str]]:
    """Yields a statement for each target, by the first of its baseline's metrics that was kept."""
    best, standings = overview.best, overview.standings
    for scores in overview.results.data.repeating or []:
        metric = next((name for name in scores if best and name in best.final), None)
        if best is None or metric is None:
            continue
        score, sign = scores[metric], 1 if metric.endswith("accuracy") else -1
        ahead = sum(sign * (each.final.get(metric, score) - score) > 0 for each in standings)
        seeds = sum(sign * (value - score) > 0 for value in best.finals(metric))
        said = (
            f"it scores {metric} {number(score, 4)}, which {ahead:,} of "
            f"{counted(len(standings), 'cell')} beat at the median seed. The first cell ends at "
            f"{number(best.final[metric], 4)}, and beats it in {seeds:,} of "
            f"{counted(best.seeds, 'seed')}."
        )
        yield "Repeating the last value", said
