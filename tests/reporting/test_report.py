import re

import pytest
from handmade import DIVERGES, FAILS, TARGET, by_rate, losses, made, reaches
from markdown_it import MarkdownIt
from support import dense

from harness.reporting.figures import canvas
from harness.reporting.report import render_for_notebook, render_report
from harness.reporting.sentences import verdict_lines
from harness.reporting.summary import render_index, render_short
from harness.results.records import Finding, TableSample

CLEAR = {0.01: [reaches(9)] * 5, 0.1: [reaches(2)] * 5, 1.0: [DIVERGES] * 5}
HOSTILE = "_a|b `c` <script> $\\x$ @name #12 ../\n\x1b[31m"


def said(results):
    return "\n".join(verdict_lines(results))


def test_the_first_screen_has_the_verdict_the_cell_the_findings_and_the_checks():
    check = {"name": "All get there", "min_converged": 1.0}
    results = by_rate(CLEAR, check=[check], recipe={"learning_rate": 0.01}, step_ms=lambda c: 2.0)
    finding = Finding(text="Rows leak.", serious=True)
    results = results.replace(data=results.data.model_copy(update={"findings": [finding]}))
    markdown, _ = render_report(results)
    first_screen = markdown[: markdown.index("## Ranking")].replace("`", "")
    assert "fail" in first_screen.splitlines()[0] and "FAIL" in verdict_lines(results)[0]
    for words in (
        "net/adam/lr=0.1/bs=16 reached the target in 5 of 5 seeds (57% to 100%)",
        "2 epochs (20 steps, 0.040 s)",
        "clearly ahead",
        "optimistic",
        "net/adam/lr=0.01/bs=16 ranks 2 of 3",
        "Rows leak.",
        "All get there",
        "net/adam/lr=1.0/bs=16 converged in 0 of 5 seeds",
    ):
        assert words in first_screen and words in said(results)


def test_with_too_few_seeds_no_winner_is_named():
    words = said(by_rate({rate: curves[:2] for rate, curves in CLEAR.items()}))
    assert "too few" in words and "Recommended" not in words


def test_a_cell_that_misses_the_target_is_not_recommended():
    words = said(by_rate({0.1: [reaches(None)] * 5, 0.2: [[0.95, 0.2]] * 5}))
    assert "No cell holds the target: ranked by val_loss, net/adam/lr=0.1/" in words


def test_fresh_seeds_stand_beside_the_figures_that_won():
    fresh = by_rate({0.1: [reaches(2)] * 3 + [reaches(None)] * 2}).trials
    results = by_rate(CLEAR, extra={"confirmation": fresh})
    assert "On fresh seeds: it reached the target in 3 of 5" in said(results)
    assert "3 of 5 fresh seeds" in render_short({"made": results}, {})


def test_trials_that_stop_show_no_final_metrics():
    results = by_rate(
        {0.1: [[0.5, 0.91]] * 5, 0.2: [[0.92]] * 5}, criterion=TARGET | {"stop": True}
    )
    markdown, _ = render_report(results)
    assert "0.91" not in markdown and "0.92" not in markdown
    assert "steps to target alone" in markdown


def test_the_recipe_is_shown_with_its_test_figures_however_it_ranks():
    curves = {
        rate / 100: [{"val_accuracy": [rate / 100], "test_accuracy": 0.123 * rate}]
        for rate in range(1, 13)
    }
    markdown, _ = render_report(by_rate(curves, recipe={"learning_rate": 0.01}, criterion=None))
    unfolded = re.sub("<details>.*?</details>", "", markdown, flags=re.DOTALL)
    assert "| 12 | `net/adam/lr=0.01/bs=16` (recipe) |" in unfolded
    assert "test_accuracy 0.123" in unfolded
    assert "| 11 |" in markdown and "| 11 |" not in unfolded


@pytest.mark.parametrize("criterion", [TARGET, None])
def test_a_suite_where_every_trial_diverges_or_fails_says_so(criterion):
    results = by_rate({1.0: [DIVERGES] * 5, 2.0: [FAILS] * 5}, criterion=criterion)
    markdown, pictures = render_report(results)
    assert "every trial diverged or failed" in markdown and "out of memory" in markdown
    assert not re.search(r"\b(nan|inf|tied|Recommended)\b", markdown)
    assert pictures == []
    assert "✅" not in render_report(by_rate({1.0: [DIVERGES]}, criterion=criterion))[0]


def test_one_cell_and_one_seed_give_a_report_without_comparisons():
    markdown, pictures = render_report(by_rate({0.1: [reaches(3)]}))
    assert "The only cell" in markdown and "too few" in markdown
    assert "What mattered" not in markdown and "optimistic" not in markdown
    assert [picture.file for picture in pictures] == ["curves.png", "convergence.png"]


def test_ten_thousand_trials_give_a_report_that_github_will_show():
    matrix = {
        "optimizer": ["sgd", "adam"],
        "learning_rate": {"min": 1e-5, "max": 1.0, "count": 100},
        "batch_size": list(range(1, 11)),
    }
    results = made(lambda cell, seed: reaches(1 + (seed + cell.batch_size) % 3, 3), matrix)
    markdown, pictures = render_report(results)
    assert len(results.trials) == 10_000
    assert "The best 200 of 2,000 cells" in markdown and len(markdown) < 100_000
    assert "heat-maps.png" in [picture.file for picture in pictures]


def test_names_stay_text_in_markdown_figures_and_the_terminal(monkeypatch):
    results = made(
        lambda cell, seed: {"val_accuracy": reaches(2), f"val_{HOSTILE}": [1.0] * 10},
        {"learning_rate": [0.1, 0.2], "optimizer": ["sgd", "adam"]},
        title=HOSTILE,
        notes=[HOSTILE],
        models={HOSTILE: {"layers": [dense(3)]}},
        check=[{"name": HOSTILE, "min_converged": 0.5}],
        extra={"label": HOSTILE},
    )
    data = {
        "classes": [HOSTILE, "$\\y$"],
        "class_counts": {"train": [1, 2]},
        "findings": [Finding(text=HOSTILE, serious=True), Finding(text=HOSTILE)],
        "sample": TableSample(columns={HOSTILE: [1, 2], "$\\z$": [2, 1]}, target=[0, 1]),
    }
    results = results.replace(data=results.data.model_copy(update=data))
    legends = []
    draw = canvas.FigureCanvasAgg

    def watched(figure):
        legends.extend(label.get_text() for each in figure.legends for label in each.get_texts())
        return draw(figure)

    monkeypatch.setattr(canvas, "FigureCanvasAgg", watched)
    suites = {HOSTILE: results, "other": results}
    # Matplotlib would raise on these formulas, if it took them for formulas.
    for page in render_report(results)[0], render_index(suites, {})[0], render_short(suites, {}):
        html = MarkdownIt("commonmark").enable("table").render(page)
        assert "<script" not in html and "_a|b `c` &lt;script&gt;" in html
        assert not re.search(r"\$|@name|#12", re.sub("<code>.*?</code>", "", html))
    assert any(label.startswith("_a|b") for label in legends)
    assert not re.search("[\n\x1b]", "".join(verdict_lines(results)))


def test_a_notebook_report_links_to_no_file():
    markdown = render_for_notebook(by_rate({0.1: losses(1)}, criterion=None))
    assert re.findall(r"\]\((.{10})", markdown) == ["data:image"]


def test_the_short_summary_fits_a_comment_and_keeps_the_failures():
    wordy = [{"name": "é" * 4000, "max_converged": 1.0}]
    suites = {f"suite {index}": by_rate(CLEAR, check=wordy) for index in range(30)}
    suites["last"] = by_rate(CLEAR, check=[{"name": "Broken", "min_converged": 1.0}])
    suites["huge"] = by_rate(CLEAR, check=[{"name": "x" * 70_000, "min_converged": 1.0}])
    summary = render_short(suites, {"absent": "No data."})
    assert len(summary.encode()) < 65_536
    for words in ("2 of 32 suites failed", "Broken", "| huge |", "absent was not run", "not fit"):
        assert words in summary
    assert summary.count("<details>") == summary.count("</details>") > 0
