"""The tables of a suite's report."""

import itertools
from collections.abc import Iterable, Sequence

from harness.analysis.effects import OptimizerRates, Variation
from harness.analysis.intervals import bootstrap_median
from harness.analysis.overview import Overview
from harness.analysis.ranking import Standing
from harness.reporting.caveats import name_of
from harness.reporting.markdown import code, table, text
from harness.reporting.plain import count, estimate, number, percent_range
from harness.reporting.sentences import outcome, tested
from harness.results.records import ModelSummary


def checks_table(overview: Overview) -> str:
    def mark(holds: bool | None, required: bool) -> str:
        return {True: "✅", False: "❌" if required else "🔸", None: "❔"}[holds]

    return table(
        {
            "verdict": f"{mark(each.holds, each.check.required)}&nbsp;{outcome(each)}",
            "check": text(each.check.name),
            "evidence": text(each.evidence),
        }
        # What fails the run comes first.
        for each in sorted(overview.verdicts, key=lambda verdict: not verdict.fails_the_run)
    )


def ranking_table(overview: Overview, places: Iterable[int], metrics: Sequence[str]) -> str:
    return table((_ranked(overview, place, metrics) for place in places), left=["rank", "cell"])


def _ranked(overview: Overview, place: int, metrics: Sequence[str]) -> dict[str, str]:
    standing = overview.standings[place]
    tied = place > 0 and overview.has_enough_seeds and overview.tied[place]
    row = {
        "rank": f"{place + 1}{'&nbsp;tied' if tied else ''}",
        "cell": code(standing.cell.id) + (" (recipe)" if standing is overview.recipe else ""),
    }
    step = number(standing.step_time_ms, 2)
    if overview.results.outline.criterion:
        if not overview.stops_at_target:
            row["held"] = f"{standing.held}/{standing.seeds}"
        spread = percent_range(standing.converged, standing.seeds)
        row["converged"] = _with_note(f"{standing.converged}/{standing.seeds} ({spread})")
        row["epochs"] = count(standing.epochs_to_target)
        row["steps"] = count(standing.steps_to_target)
        seconds = number(standing.seconds_to_target, 2)
        row["seconds"] = _with_note(f"{seconds} ({step} ms/step)") if step else ""
    else:
        row["step ms"] = step
    row |= _finals(overview, standing, metrics)
    row["diverged"] = str(standing.diverged or "")
    row["errors"] = str(standing.errors or "")
    return row


def _with_note(figure: str) -> str:
    """Moves what stands in brackets below the figure, in small print and in one piece."""
    value, _, note = figure.removesuffix(")").partition(" (")
    return f"{value}<br><sup>{note.replace(' ', '&nbsp;')}</sup>" if note else value


def _finals(overview: Overview, standing: Standing, metrics: Sequence[str]) -> dict[str, str]:
    if overview.stops_at_target:
        return {}
    return {
        text(name): _with_note(estimate(bootstrap_median(standing.finals(name))))
        if name in standing.final
        else ""
        for name in metrics
    }


def variation_table(found: Variation, seeds: int) -> str:
    axes = sorted(found.axes.items(), key=lambda pair: -pair[1])
    shares = [
        *((text(axis), part) for axis, part in axes),
        *([("axes in combination", found.interactions)] if len(axes) > 1 else []),
        *([("seeds", found.seeds)] if seeds > 1 else []),
    ]
    return table(
        (
            {"source": name, "share of the variation": f"{part:.0%}", "": "█" * round(20 * part)}
            for name, part in shares
        ),
        left=["source", ""],
    )


def rates_table(overview: Overview, optimizers: Sequence[OptimizerRates]) -> str:
    rows = []
    for found in optimizers:
        runs = [
            list(run) for works, run in itertools.groupby(found.works, found.works.get) if works
        ]
        ranges = (f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        diverging = ", ".join(map(str, found.diverges[:3])) + (", …" if found.diverges[3:] else "")
        working = ", ".join(ranges) or ("none" if found.works else "the rate has no effect")
        best = code(name_of(overview, found.best.cell)) if found.best.is_usable else ""
        rows.append(
            {
                "optimizer": code(found.best.cell.optimizer.label),
                "learning rates that work": working,
                "diverges at": diverging,
                "its best cell": best,
                "rank": str(overview.standings.index(found.best) + 1),
                "rates to try next": ", ".join(map(str, found.edge.try_next)) if found.edge else "",
            }
        )
    return table(rows)


def models_table(overview: Overview, most: int) -> str:
    """Lists each model's best cell and the recipe. No other table has test figures."""
    best_of = {each.cell.model.label: each for each in reversed(overview.standings)}
    shown = [
        standing
        for standing in overview.standings
        if standing is best_of[standing.cell.model.label] or standing is overview.recipe
    ]
    metrics = [*overview.main_metrics, *map(tested, overview.metrics)]
    return table(
        (
            {
                "cell": f"{code(each.cell.id)} (recipe)"
                if each is overview.recipe
                else code(name_of(overview, each.cell)),
                "parameters": f"{overview.results.models[each.cell.model.label].parameters:,}",
            }
            | _finals(overview, each, metrics)
            for index, each in enumerate(shown)
            if index < most or each is overview.recipe
        ),
        left=["cell"],
    )


def layers_table(model: ModelSummary) -> str:
    return table(
        (
            {
                "layer": text(layer.type),
                "output shape": " x ".join(str(size or "?") for size in layer.output_shape or []),
                "parameters": f"{layer.parameters:,}",
            }
            for layer in model.layers
        ),
        left=["layer"],
    )
