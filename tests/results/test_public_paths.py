from pathlib import Path

import pytest
from handmade import FAILS, made
from support import tables

from harness.results.public_paths import PublicPaths, folder_names, project_of, public_results
from harness.suite.loading import suite_from_tables

PROJECT = Path("/home/ann lee/work")


@pytest.fixture(autouse=True)
def _home(monkeypatch):
    monkeypatch.setenv("HOME", str(PROJECT.parent))


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("No such file: '/home/ann lee/work/a b/c.txt'", "No such file: 'a b/c.txt'"),
        ("No such file: '/srv/my data/c.txt'", "No such file: '<outside>/c.txt'"),
        ("cannot read /home/ann lee/keys/c.txt now", "cannot read <outside>/c.txt now"),
        ("in /home/ann lee, or /home/ann lee/work2/x", "in <outside>, or <outside>/x"),
        ("--xla_dump_to=/srv/ann/dump --fast", "--xla_dump_to=<outside>/dump --fast"),
        ("../../bob/t.csv", "<outside>/t.csv"),
        ("see ~/notes/a.md", "see <outside>/a.md"),
        ("file:///srv/ann/x", "file://<outside>/x"),
    ],
)
def test_a_path_is_relative_inside_the_project_and_hidden_outside(text, public):
    assert PublicPaths(None, PROJECT).text(text) == public


@pytest.mark.parametrize(
    "text",
    [
        "net(width=3)/adam/lr=0.1/bs=16",
        "1/λmax(XᵀX/n), and 3 / 4",
        "https://example.org/a/b",
        "on '/job:localhost/replica:0/device:CPU:0'",
        "%d/%m/%Y",
        "data/t.csv",
    ],
)
def test_what_is_no_such_path_stays(text):
    assert PublicPaths(None, PROJECT).text(text) == text


def test_cells_that_differ_only_in_a_hidden_path_stay_apart():
    places = ["/srv/a (old)/w.h5", "/srv/b/w.h5", f"{PROJECT}/w.h5"]
    models = {"m": {"builder": "/srv/lib/net.py:build", "arguments": {"weights": places}}}
    results = public_results(made(lambda *_: FAILS, {"seeds": 1}, models=models), PROJECT)
    assert [cell.model.arguments["weights"] for cell in results.cells] == [
        *("<outside>/w.h5", "<outside-2>/w.h5", "w.h5")
    ]
    assert "/srv" not in results.to_json()


def test_a_suites_path_is_relative_to_the_suite_within_a_checkout(tmp_path):
    (tmp_path / ".git").mkdir()
    task = {"data": str(tmp_path / "data/t.csv"), "test_data": "../data/u.csv"}
    suite = suite_from_tables("s", tables(task), None).suite
    assert project_of(tmp_path / "suites") == tmp_path
    public = PublicPaths(suite, tmp_path / "suites").within(suite).task
    assert (public.data, public.test_data) == ("../data/t.csv", "../data/u.csv")


def test_folders_outside_the_project_are_named_apart_without_their_paths():
    folders = [Path("/srv/a/wine"), Path("/srv/b/wine")]
    assert folder_names(folders) == ["1: <outside>/wine", "2: <outside>/wine"]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("sqlite:////srv/alice/runs.db", "sqlite:///<outside>/runs.db"),
        ("no /srv/alice/My Client Data/b.txt here", "no <outside>/b.txt here"),
        (r"no C:\Users\alice\x.csv here", "no <outside>/x.csv here"),
        ("postgresql://alice:secret@db/runs", "postgresql://<outside>@db/runs"),
    ],
)
def test_paths_in_addresses_with_spaces_or_of_windows_and_passwords_are_hidden(
    tmp_path, text, public
):
    assert PublicPaths(None, tmp_path).text(text) == public
