import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from handmade import made, reaches
from support import tables

from harness.results.folders import provenance_of
from harness.results.records import read_results
from harness.running.publishing import publish
from harness.running.store import open_store
from harness.suite.loading import suite_from_tables


def git(*arguments):
    author = ["-c", "user.name=Ann", "-c", "user.email=ann@example.org"]
    return subprocess.check_output(["git", *author, *arguments], text=True).strip()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-02-03T04:05:06+02:00")
    for name in ("suites/net.py", "reports/notes.txt"):
        Path(name).parent.mkdir()
        Path(name).write_text("1")
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message=Begin")
    return tmp_path


def test_a_run_records_the_commit_of_its_project_and_the_time(project, run):
    start = datetime.now(UTC).replace(microsecond=0)
    found = run(tables()).provenance
    assert (found.commit, found.changed) == (git("rev-parse", "HEAD"), False)
    assert found.commit_date == datetime(2020, 2, 3, 2, 5, 6, tzinfo=UTC)
    assert start <= found.date <= datetime.now(UTC)


def test_an_edit_is_a_change_unless_it_is_among_the_reports(project):
    Path("reports/notes.txt").write_text("22")
    assert not provenance_of(project / "suites", Path("reports")).changed
    assert provenance_of(project / "suites", Path()).changed
    Path("suites/net.py").write_text("22")
    assert provenance_of(project / "suites", Path("reports")).changed


def test_there_is_none_outside_git_or_before_the_first_commit(tmp_path):
    assert provenance_of(tmp_path, None) is None
    git("init", "--quiet", tmp_path)
    assert provenance_of(tmp_path, None) is None


def test_a_new_commit_is_saved_with_no_drawing_and_stands_in_no_report(project, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "harness.reporting.report.draw_figures", lambda _: drawn.append(1) or ([], [], [])
    )
    loaded = suite_from_tables("made", tables(), None)
    with open_store(None) as store:
        for _ in range(2):
            git("commit", "--quiet", "--allow-empty", "--message=More")
            extra = {"provenance": provenance_of(project, None), "suite": loaded.suite}
            results = made(lambda *_: reaches(2), criterion=None, extra=extra)
            folder, _ = publish(loaded, results, Path("reports"), store, None, print)
    commit = git("rev-parse", "HEAD")
    assert (len(drawn), read_results(folder).provenance.commit) == (1, commit)
    assert [path.name for path in folder.iterdir() if commit[:7] in path.read_text("utf-8")] == [
        "results.json"
    ]
