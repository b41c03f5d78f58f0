"""One suite's report."""

import base64
from collections.abc import Callable, Sequence
from importlib import import_module
from threading import Thread
from typing import NamedTuple

from harness.analysis.effects import rates_by_optimizer, variation
from harness.analysis.overview import Overview
from harness.reporting import sentences, tables
from harness.reporting.caveats import TASK_LOSS_MEANS, warnings_of
from harness.reporting.figures import Picture
from harness.reporting.markdown import alerts, bullets, code, details, join, table, text
from harness.reporting.plain import counted, listed
from harness.reporting.step_times import step_time_blocks, tuning_blocks
from harness.results.records import TASK_LOSS, Results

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


def render_report(results: Results, figures: Figures | None = None) -> tuple[str, list[Picture]]:
    """Returns the Markdown, and the figures that it expects beside it."""
    return _render(results, lambda picture: picture.file, figures)


def render_for_notebook(results: Results) -> str:
    """Returns the report with its figures inside."""

    def inline(picture: Picture) -> str:
        return f"data:image/png;base64,{base64.b64encode(picture.png).decode()}"

    return _render(results, inline)[0]


def verdict_word(overview: Overview) -> str:
    if not overview.passed:
        return "❌&nbsp;fail"
    return f"{'⚠️' if overview.needs_attention else '✅'}&nbsp;pass"


def first_screen(overview: Overview) -> list[str]:
    """Returns all that a reviewer needs to decide, as blocks of Markdown."""
    results = overview.results
    goal = sentences.target(results)
    size = f"{counted(len(results.cells), 'cell')}, {counted(overview.seeds, 'seed')} each."
    size += f" Target: {goal}." if goal else ""
    findings = results.data.findings
    return [
        text(f"{sentences.grounds(overview)} {size} Ranges are 95% intervals."),
        *alerts(warnings_of(overview)),
        bullets(
            [
                *(f"**{label}:** {text(said)}" for label, said in sentences.statements(overview)),
                *(f"**Data:** {text(finding.text)}" for finding in findings if not finding.serious),
            ]
        ),
        tables.checks_table(overview) if overview.verdicts else "",
    ]


def _render(
    results: Results, address: Callable[[Picture], str], figures: Figures | None = None
) -> tuple[str, list[Picture]]:
    if not results.trials:
        return _render_timing(results), []
    overview = Overview(results)
    training, predictions, data = figures or draw_figures(overview)

    def shown(pictures: Sequence[Picture]) -> list[str]:
        return [join(f"![{each.alt}]({address(each)})", text(each.key)) for each in pictures]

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
    blocks = [tables.ranking_table(overview, sorted(top), main), _legend(overview)]
    if cells > _TOP_ROWS or len(overview.metrics) > len(main):
        summary = "Every cell, with every validation metric"
        if cells > _MOST_ROWS:
            summary = f"The best {_MOST_ROWS} of {cells:,} cells; trials.csv has all"
        rows = range(min(cells, _MOST_ROWS))
        blocks.append(details(summary, tables.ranking_table(overview, rows, overview.metrics)))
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
    results, blocks = overview.results, []
    if found := variation(results, overview.standings):
        objective = overview.objective
        what = "reaching and holding the target" if objective.is_cost else objective.by
        blocks.append(f"Why the grid's trials differ in {text(what)}:")
        blocks.append(tables.variation_table(found, overview.seeds))
    optimizers = rates_by_optimizer(results, overview.standings, overview.tied, overview.dead_axes)
    judged = results.outline.criterion or overview.has_enough_seeds
    if judged and any(len(each.works) > 1 for each in optimizers):
        rule = (
            "converges in half of the seeds" if results.outline.criterion else "ties with the best"
        )
        blocks.append(tables.rates_table(overview, optimizers))
        blocks.append(f"A rate works if some cell with it {rule}.")
    return blocks


def _models(overview: Overview) -> list[str]:
    labels = list(dict.fromkeys(each.cell.model.label for each in overview.standings))
    layers = []
    for label in labels[:_MOST_MODELS]:
        model = overview.results.models[label]
        layers.append(f"{code(label)}: {counted(model.parameters, 'parameter')}")
        layers.append(tables.layers_table(model) if model.layers else "")
    note = "Each model's best cell."
    if len(labels) > _MOST_MODELS:
        note = f"The best cell of the first {_MOST_MODELS} of {len(labels):,} models."
    if "test" in overview.results.data.rows:
        note += " Test data played no part in the ranking."
    return [note, tables.models_table(overview, _MOST_MODELS), details("Layers", *layers)]


def _set_up(results: Results) -> list[str]:
    data = results.data
    rows = listed([f"{count:,} {part}" for part, count in data.rows.items()])
    split = "the same for every seed" if data.fixed_validation else "drawn anew for each seed"
    lines = [
        *results.outline.notes,
        f"Rows: {rows}. The validation rows are {split}. Input scaling: {data.scale}.",
        *results.notes,
        *([data.credit] if data.credit else []),
    ]
    return [bullets(map(text, lines))]


def _environment(results: Results) -> str:
    settings = results.environment | ({"runner": results.label} if results.label else {})
    rows = [{"setting": text(key), "value": text(value)} for key, value in settings.items()]
    return details("Environment", table(rows)) if rows else ""
