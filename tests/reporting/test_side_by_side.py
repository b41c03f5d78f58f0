import pytest
from handmade import made, reaches, timing
from markdown_it import MarkdownIt
from support import dense
from typer.testing import CliRunner

from harness.cli.commands import app
from harness.errors import InputError
from harness.reporting.report import render_report
from harness.reporting.sentences import verdict_lines
from harness.reporting.writing import save_results, write_summary
from harness.results.records import Tuning

STEP = "net/adam/bs=16"


def timed(ms, settings=None, layers=None, **fields):
    """Results as `harness time` saves them."""
    timings = [timing(STEP, 0.99 * ms, ms, 1.01 * ms, settings=settings or {}, batch_rows=16)]
    extra = {"timings": timings, "trials": []} | fields
    return made(lambda cell, seed: reaches(2), layers=layers, extra=extra)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def report(*sides, options=()):
        folders = [f"side{number}" for number in range(len(sides))]
        for folder, results in zip(folders, sides, strict=True):
            save_results(results, tmp_path / folder)
        return (
            CliRunner().invoke(app, ["report", *folders, *options], catch_exceptions=False).stdout
        )

    return report


def test_sides_are_ratios_to_the_first_with_intervals(report):
    trained = made(lambda cell, seed: reaches(2), extra={"timings": timed(6).timings})
    shown = report(timed(2, label="old"), trained, timed(1, timings=[]))
    assert shown.startswith("# made: side by side")
    assert "| step | `old` ms | `side1` ms | `side1` ratio | `side2` ms |" in shown
    assert "| **3.00 (2.92 to 3.09)** | not timed |" in shown
    assert "| `side1` | ✅&nbsp;pass | `net/adam/lr=0.01/bs=16` | 5/5 |" in shown
    assert "⚠️" not in shown


def test_versions_and_settings_that_differ_are_flagged_and_hardware_is_not(report):
    shown = report(
        timed(2, {"TF32": "on", "threads": "1"}, environment={"keras": "3.1", "device": "A"}),
        timed(
            2,
            {"TF32": "off", "threads": "1", "XLA_FLAGS": "-x"},
            environment={"keras": "3.2", "device": "B"},
        ),
    )
    assert "The sides differ in keras, TF32 and XLA_FLAGS, which" in shown
    assert "| device | A | B |" in shown


def test_sides_that_did_other_work_are_flagged(report):
    assert "models or data differ" in report(timed(2), timed(2, layers=[dense(3)]))


def test_different_suites_do_not_stand_side_by_side(report):
    shown = report(timed(2), timed(6, name="other"))
    assert "side by side" not in shown
    assert "other: Steps of plain model.fit in 3 fresh processes." in shown
    with pytest.raises(InputError, match="two folders of one suite"):
        report(timed(2), options=["--out", "both.md"])


def test_out_replaces_only_the_harness_s_own_file(report, tmp_path):
    for ms in (4, 6):
        report(timed(2), timed(ms), options=["--out", "both.md"])
    assert "**3.00 " in (tmp_path / "both.md").read_text()
    (tmp_path / "mine.md").write_text("mine")
    with pytest.raises(InputError, match="not the harness's"):
        report(timed(2), timed(6), options=["--out", "mine.md"])
    assert (tmp_path / "mine.md").read_text() == "mine"


def test_labels_errors_and_saved_lines_stay_text(report):
    words = "`<b>x</b>|\n```\n# [a](b)"
    tuning = Tuning(step_id=words, tried=1, lines=[words])
    odd = timed(2, {words: words}, label=words, timing_errors={words: words}, tunings=[tuning])
    for markdown in (report(odd, timed(3)), render_report(odd)[0]):
        html = MarkdownIt().enable("table").render(markdown)
        assert "&lt;b&gt;x" in html
        assert ("<b>" in html, "<a " in html, html.count("<h1>")) == (False, False, 1)


def test_a_gain_comes_with_its_lines_and_a_failure_with_its_cause():
    before, after = timed(6).timings[0], timed(2).timings[0]
    tuning = Tuning(step_id=STEP, tried=7, lines=["paste()"], before=before, after=after)
    results = timed(6, tunings=[tuning], timing_errors={"big": "out of memory"})
    for shown in ("\n".join(verdict_lines(results)), render_report(results)[0]):
        assert "3.00 (2.92 to 3.09) times as quick: from 6.0 to 2.0 ms" in shown
        assert "paste()\n" in shown
        assert "big could not be timed: out of memory" in shown


def test_timings_among_a_run_s_folders_stay_out_of_its_summary(tmp_path):
    save_results(timed(2, name="clocked"), tmp_path / "clocked")
    save_results(made(lambda cell, seed: reaches(2)), tmp_path / "made")
    write_summary(tmp_path, {}, {})
    assert "1 of 1 suite passed" in (tmp_path / "README.md").read_text()
