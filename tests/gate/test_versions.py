import json
import sys
from pathlib import Path

import pytest

from harness.errors import InputError
from harness.gate.versions import find_versions, imported_from


@pytest.fixture
def versions(repository, tmp_path_factory, monkeypatch):
    repository.commit({"bench/suite.toml": "old", ".gitignore": "*.csv\n"})
    monkeypatch.chdir(repository.folder)

    def versions(reference="HEAD", python=None, suite="bench/suite.toml"):
        return find_versions([suite], reference, python, tmp_path_factory.mktemp("scratch"))

    return versions


def test_the_base_is_the_commit_and_the_checkout_is_untouched(repository, versions):
    repository.commit({".gitattributes": "bench export-ignore\n"})
    repository.write({"bench/suite.toml": "staged"})
    repository.git("add", "--all")
    repository.write({"bench/suite.toml": "new"})
    before = repository.snapshot()
    found = versions()
    assert [Path(side.suites[0]).read_text() for side in (found.base, found.head)] == ["old", "new"]
    assert repository.snapshot() == before


def test_untracked_data_is_shared_and_untracked_code_is_not(repository, versions):
    repository.commit({"kept/was-tracked.txt": "old"})
    repository.git("rm", "--cached", "kept/was-tracked.txt")
    data = ["bench/ignored.csv", "images/cat/1.png", "new/table.txt", "kept/more.csv", "../out.csv"]
    repository.write(dict.fromkeys([*data, "bench/a.py", "new/b.py", "kept/was-tracked.txt"], "x"))
    before = repository.snapshot()
    tree = versions().base.folder
    assert [(tree / name).read_text() for name in data] == ["x"] * len(data)
    assert not (tree / "bench/a.py").exists() and not (tree / "new/b.py").exists()
    assert (tree / "kept/was-tracked.txt").read_text() == "old"
    assert repository.snapshot() == before


def test_a_submodule_is_at_the_commit_that_the_base_pins(repository, versions):
    library = repository.beside("library")
    library.commit({"layers.py": "old"})
    repository.git("submodule", "add", str(library.folder), "library")
    repository.commit({})
    repository.write({"library/layers.py": "new"})
    assert (versions().base.folder / "library/layers.py").read_text() == "old"


@pytest.mark.parametrize(
    "reference", ["nowhere", "--output=x", "--all", "$(touch x)", "HEAD:bench"]
)
def test_a_reference_is_only_ever_a_commits_name(repository, versions, reference):
    before = repository.snapshot()
    with pytest.raises(InputError, match="--base: no commit"):
        versions(reference)
    assert repository.snapshot() == before


def test_a_suite_that_the_base_lacks_is_refused(repository, versions):
    repository.write({"new.toml": ""})
    with pytest.raises(InputError, match=r"HEAD has no new\.toml"):
        versions(suite="new.toml")


def test_a_python_that_cannot_run_the_base_is_refused(versions):
    with pytest.raises(InputError, match="is not a Python"):
        versions(python="no/such/python")
    with pytest.raises(InputError, match="cannot import training-harness"):
        versions(python="false")


def test_a_copy_that_was_installed_from_the_checkout_gives_way_to_each_tree(
    repository, versions, tmp_path, monkeypatch
):
    repository.commit({"lib/nets/__init__.py": ""})
    repository.git("mv", "lib", "src")
    record = tmp_path / "site/my_nets-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: my-nets\nVersion: 1\n")
    (record / "top_level.txt").write_text("nets\n")
    (record / "direct_url.json").write_text(json.dumps({"url": repository.folder.as_uri()}))
    monkeypatch.setattr(sys, "path", [str(record.parent)])
    found = versions()
    assert found.base.roots == [found.base.folder / "lib"]
    assert found.head.roots == [repository.folder / "src"]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("requirements.txt", "keras=={}  # {}\n"),
        ("requirements/base.txt", "keras=={}\n# {}\n"),
        ("pyproject.toml", '[project]\ndependencies = ["keras=={}"]\ndescription = "{}"\n'),
        ("tox.ini", "[testenv]\ndeps =\n  keras=={}\ncommands = {}\n"),
        ("bench/setup.py", 'setup(install_requires=["keras>={}"], name="{}")'),
        ("uv.lock", 'version = "{}"\n# {}\n'),
    ],
)
def test_changed_pins_are_a_doubt_and_other_edits_are_not(repository, versions, name, template):
    repository.commit({name: template.format("3.15", "a")})
    repository.write({name: template.format("3.15", "b")})
    assert versions().doubts == []
    repository.write({name: template.format("3.16", "a")})
    [doubt] = versions().doubts
    assert name in doubt and "--base-python" in doubt


def test_another_environment_settles_changed_pins(repository, versions):
    repository.write({"requirements.txt": "keras==3.16"})
    assert versions().doubts
    found = versions(python=sys.prefix)
    assert (found.doubts, Path(found.base.python).parent.parent) == ([], Path(sys.prefix))


def test_code_that_was_imported_from_the_checkout_is_noticed(tmp_path):
    files = [tmp_path / "nets.py", tmp_path / ".venv/lib/site-packages/library.py"]
    assert imported_from(tmp_path, files) == [str(tmp_path / "nets.py")]
