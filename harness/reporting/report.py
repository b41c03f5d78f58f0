"""One suite's report."""

import itertools
from collections.abc import Iterable, Sequence
from importlib import import_module
from threading import Thread
from typing import NamedTuple

from harness.analysis.effects import OptimizerRates, Variation, rates_by_optimizer, variation
from harness.analysis.intervals import bootstrap_median
from harness.analysis.overview import Overview
from harness.analysis.ranking import Standing
from harness.reporting import sentences
from harness.reporting.figures import Picture
from harness.reporting.markdown import alerts, bullets, code, details, join, table, text
from harness.reporting.plain import count, counted, estimate, listed, number, percent_range
from harness.reporting.sentences import TASK_LOSS_MEANS, name_of, warnings_of
from harness.reporting.step_times import step_time_blocks, tuning_blocks
from harness.results.records import TASK_LOSS, ModelSummary, Results

_TOP_ROWS = 10
_MORE_TIED = 5
_MOST_ROWS = 200
_MOST_MODELS = 20


class Figures(NamedTuple):
    training: list[Picture]
    predictions: list[Picture]
    data: list[Picture]


def prepare_to_draw() -> None:
    """Imports matplotlib in the background."""
    Thread(target=import_module, args=("harness.reporting.figures.training",)).start()


def draw_figures(overview: Overview) -> Figures:
    """No figure shows the best cell's fresh seeds, so all can be drawn while those train."""
    # Late, since a run that draws nothing is spared the import of matplotlib.
    from harness.reporting.figures.data import data_figures, prediction_figures
    from harness.reporting.figures.training import training_figures

    return Figures(
        training_figures(overview),
        prediction_figures(overview),
        data_figures(overview.results.data),
    )


def render_for_notebook(results: Results) -> str:
    """Returns the report with its figures inside."""
    return render_report(results, inline=True)[0]


def verdict_word(overview: Overview) -> str:
    if not overview.passed:
        return "❌&nbsp;fail"
    return f"{'⚠️' if overview.needs_attention else '✅'}&nbsp;pass"


def first_screen(overview: Overview) -> list[str]:
    """Returns all that a reviewer needs to decide, as blocks of Markdown."""
    results = overview.results
    size = f"{counted(len(results.cells), 'cell')}, {counted(overview.seeds, 'seed')} each."
    said = [sentences.grounds(overview), size, *sentences.target(results)]
    points = [f"**{label}:** {text(said)}" for label, said in sentences.statements(overview)]
    points += (f"**Data:** {text(each.text)}" for each in results.data.findings if not each.serious)
    return [
        text(" ".join([*said, "Ranges are 95% intervals."])),
        *alerts(warnings_of(overview)),
        bullets(points),
        _checks_table(overview) if overview.verdicts else "",
    ]


def render_report(
    results: Results, figures: Figures | None = None, inline: bool = False
) -> tuple[str, list[Picture]]:
    """Returns the Markdown, and the figures that it expects beside it unless they are `inline`."""
    if not results.trials:
        return _render_timing(results), []
    overview = Overview(results)
    training, predictions, data = figures or draw_figures(overview)

    def shown(pictures: Sequence[Picture]) -> list[str]:
        return [
            join(text(each.heading), each.markdown(inline), text(each.key)) for each in pictures
        ]

    markdown = join(
        f"# {text(results.outline.title or results.name)}: {verdict_word(overview)}",
        *first_screen(overview),
        *_section("Ranking", _ranking(overview)),
        *_section("What mattered", _what_mattered(overview)),
        *_section("Training", shown(training)),
        *_section("Step times", step_time_blocks(results)),
        *_section("Models", [*_models(overview), *shown(predictions)]),
        *_section("Data and set-up", [*_set_up(results), *shown(data), _environment(results)]),
    )
    return markdown + "\n", [*training, *predictions, *data]


def _render_timing(results: Results) -> str:
    shapes = listed([" x ".join(map(str, shape)) for shape in results.data.input_shapes])
    rows = "random numbers" if results.outline.made_up_rows else "the suite's data"
    markdown = join(
        f"# {text(results.outline.title or results.name)}: step times",
        *alerts(finding.text for finding in results.data.findings if finding.serious),
        f"Nothing was trained. Rows are {rows}, of shape {shapes}. Ranges are 95% intervals.",
        *step_time_blocks(results),
        *_section("Tuning", tuning_blocks(results)),
        _environment(results),
    )
    return markdown + "\n"


def _section(title: str, blocks: list[str]) -> list[str]:
    return [f"## {title}", *blocks] if blocks else []


def _ranking(overview: Overview) -> list[str]:
    cells = len(overview.standings)
    top = list(range(min(cells, _TOP_ROWS)))
    if overview.has_enough_seeds:
        top += [place for place in range(_TOP_ROWS, cells) if overview.tied[place]][:_MORE_TIED]
    if overview.recipe and (place := overview.standings.index(overview.recipe)) not in top:
        top.append(place)
    main = overview.main_metrics
    blocks = [_ranking_table(overview, sorted(top), main), _legend(overview)]
    if cells > _TOP_ROWS or len(overview.metrics) > len(main):
        summary = "Every cell, with every validation metric"
        if cells > _MOST_ROWS:
            summary = f"The best {_MOST_ROWS} of {cells:,} cells; trials.csv has all"
        rows = range(min(cells, _MOST_ROWS))
        blocks.append(details(summary, _ranking_table(overview, rows, overview.metrics)))
    return blocks


def _legend(overview: Overview) -> str:
    objective, results = overview.objective, overview.results
    if not objective.is_cost:
        order = f"the fewest seeds that diverged, then the {objective.better} {text(objective.by)}"
    elif overview.stops_at_target:
        order = f"{objective.by} to target alone: trials stop there, so no final metric is compared"
    else:
        order = f"seeds that **held** the target at the last epoch, then {objective.by} to reach it"
    lines = [f"Ranked by {order}.", "Figures are medians over seeds."]
    if TASK_LOSS in overview.metrics and objective.is_cost and not overview.stops_at_target:
        lines.append(text(f"The lower {TASK_LOSS} breaks a tie. {TASK_LOSS_MEANS}"))
    if results.outline.criterion:
        lines.append(
            "A seed **converged** if it reached the target. A miss counts as infinite time, so the "
            "median is **never** unless more than half converged."
        )
    if overview.has_enough_seeds and any(overview.tied[1:]):
        lines.append("A **tied** cell cannot be told from the best with these seeds.")
    if results.timings:
        lines.append("Times are of plain `model.fit` steps, measured for a few cells.")
    return " ".join(lines)


def _what_mattered(overview: Overview) -> list[str]:
    results, blocks = overview.results, list[str]()
    if overview.is_guess:
        return blocks
    if found := variation(results, overview.standings):
        objective = overview.objective
        what = "reaching and holding the target" if objective.is_cost else objective.by
        blocks.append(f"Why the grid's trials differ in {text(what)}:")
        blocks.append(_variation_table(found, overview.seeds))
    optimizers = rates_by_optimizer(results, overview.standings, overview.tied, overview.dead_axes)
    criterion = results.outline.criterion
    if (criterion or overview.has_enough_seeds) and any(len(each.works) > 1 for each in optimizers):
        rule = "converges in half of the seeds" if criterion else "ties with the best"
        blocks.append(_rates_table(overview, optimizers))
        blocks.append(f"A rate works if some cell with it {rule}.")
    return blocks


def _models(overview: Overview) -> list[str]:
    labels = list(dict.fromkeys(each.cell.model.label for each in overview.standings))
    layers = []
    for label in labels[:_MOST_MODELS]:
        model = overview.results.models[label]
        layers.append(f"{code(label)}: {counted(model.parameters, 'parameter')}")
        layers.append(_layers_table(model) if model.layers else "")
    note = "Each model's best cell."
    if len(labels) > _MOST_MODELS:
        note = f"The best cell of the first {_MOST_MODELS} of {len(labels):,} models."
    if "test" in overview.results.data.rows:
        note += " Test data played no part in the ranking."
    return [note, _models_table(overview), details("Layers", *layers)]


def _set_up(results: Results) -> list[str]:
    data = results.data
    rows = listed([f"{count:,} {part}" for part, count in data.rows.items()])
    split = "the same for every seed" if data.fixed_validation else "drawn anew for each seed"
    split = "those of each trial's call of the loader" if data.from_loader else split
    validation = f" The validation rows are {split}." * ("validation" in data.rows)
    scaling = (
        "They reach Keras untouched" if data.kind == "custom" else f"Input scaling: {data.scale}"
    )
    lines = [
        *results.outline.notes,
        f"Rows: {rows}.{validation} {scaling}.",
        *results.notes,
        *([data.credit] if data.credit else []),
    ]
    return [bullets(map(text, lines))]


def _environment(results: Results) -> str:
    settings = results.environment | ({"runner": results.label} if results.label else {})
    rows = [{"setting": text(key), "value": text(value)} for key, value in settings.items()]
    return details("Environment", table(rows)) if rows else ""


def _checks_table(overview: Overview) -> str:
    def mark(holds: bool | None, required: bool) -> str:
        return {True: "✅", False: "❌" if required else "🔸", None: "❔"}[holds]

    return table(
        {
            "verdict": f"{mark(each.holds, each.check.required)}&nbsp;{sentences.outcome(each)}",
            "check": text(each.check.name),
            "evidence": text(each.evidence),
        }
        # What fails the run comes first.
        for each in sorted(overview.verdicts, key=lambda verdict: not verdict.fails_the_run)
    )


def _ranking_table(overview: Overview, places: Iterable[int], metrics: Sequence[str]) -> str:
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


def _variation_table(found: Variation, seeds: int) -> str:
    axes = sorted(found.axes.items(), key=lambda pair: -pair[1])
    shares = [
        *((text(axis), part) for axis, part in axes),
        *([("axes in combination", found.interactions)] if len(axes) > 1 else []),
        *([("seeds", found.seeds)] if seeds > 1 else []),
    ]
    rows = (
        {"source": name, "share of the variation": f"{part:.0%}", "": "█" * round(20 * part)}
        for name, part in shares
    )
    return table(rows, left=["source", ""])


def _rates_table(overview: Overview, optimizers: Sequence[OptimizerRates]) -> str:
    rows = []
    for found in optimizers:
        grouped = itertools.groupby(found.works, found.works.get)
        runs = [list(run) for works, run in grouped if works]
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


def _models_table(overview: Overview) -> str:
    """Lists each model's best cell and the recipe. No other table has test figures."""
    best_of = {each.cell.model.label: each for each in reversed(overview.standings)}
    shown = [
        standing
        for standing in overview.standings
        if standing is best_of[standing.cell.model.label] or standing is overview.recipe
    ]
    metrics = [*overview.main_metrics, *map(sentences.tested, overview.metrics)]
    rows = []
    for index, each in enumerate(shown):
        is_recipe, cell = each is overview.recipe, each.cell
        if index < _MOST_MODELS or is_recipe:
            name = f"{code(cell.id)} (recipe)" if is_recipe else code(name_of(overview, cell))
            size = f"{overview.results.models[cell.model.label].parameters:,}"
            rows.append({"cell": name, "parameters": size} | _finals(overview, each, metrics))
    return table(rows, left=["cell"])


def _layers_table(model: ModelSummary) -> str:
    rows = (
        {
            "layer": text(layer.type),
            "output shape": " x ".join(str(size or "?") for size in layer.output_shape or []),
            "parameters": f"{layer.parameters:,}",
        }
        for layer in model.layers
    )
    return table(rows, left=["layer"])
