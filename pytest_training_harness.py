"""The plugin by which pytest collects suites.

Every pytest run imports this module, also in a project that has its own module named `harness`. So
it lies outside the package, and imports the package only once it has found a suite.
"""

import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NoReturn

import pytest

_SUITE_TABLE = re.compile(rb"^\W*(task|models|matrix)\b", re.MULTILINE)
_SETTINGS_FILES = ("pyproject.toml", "pytest.toml", "tox.toml", "ruff.toml", "uv.toml")
_BYTES_SNIFFED = 1_000_000
_IMPORTED_THE_PACKAGE = pytest.StashKey[bool]()


def _count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


_count.__name__ = "positive integer"  # argparse's word for what it expected.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("harness_suites", "Folders whose TOML files are training suites.", type="paths")
    add = parser.getgroup("harness", "training suites").addoption
    add("--harness-seeds", type=_count, metavar="N", help="Replace each suite's number of seeds.")
    add("--harness-jobs", type=_count, metavar="N", help="Workers. Default: one a core.")
    add(
        "--harness-processes",
        type=_count,
        metavar="N",
        help="A benchmark's rounds, each a fresh process.",
    )
    add("--harness-offline", action="store_true", help="Never download data.")
    add("--harness-fresh", action="store_true", help="Reuse no stored trial.")
    add("--harness-time-limit", type=_count, metavar="SECONDS", help="Stop a trial after this.")
    add("--harness-scheduler", metavar="ADDRESS", help="Train on this Dask cluster.")
    for name in ("engine", "backend", "device"):
        add(f"--harness-{name}", help=f"As --{name} of `harness run`.")


def _folders(config: pytest.Config) -> list[Path]:
    return [path.resolve() for path in config.getini("harness_suites")]


def pytest_configure(config: pytest.Config) -> None:
    """A bare `pytest` visits the suites' folders too, whatever `testpaths` says."""
    here = config.invocation_params.dir
    bare = config.args_source is not pytest.Config.ArgsSource.ARGS and here == config.rootpath
    for folder in _folders(config):
        if not folder.exists():
            raise pytest.UsageError(f"harness_suites: {folder}: no such folder.")
        if bare and not any(folder.is_relative_to((here / arg).resolve()) for arg in config.args):
            config.args.append(str(folder))


def _looks_like_a_suite(path: Path) -> bool:
    """Another plugin may collect TOML too. A suite with a mistake should still say what it is."""
    with path.open("rb") as file:
        return len(set(_SUITE_TABLE.findall(file.read(_BYTES_SNIFFED)))) > 1


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".toml" or file_path.name.lstrip(".") in _SETTINGS_FILES:
        return None
    listed = any(map(file_path.resolve().is_relative_to, _folders(parent.config)))
    # Not `isinitpath`: pytest drops an argument that lies in the folder of another.
    here = parent.config.invocation_params.dir
    named = {(here / argument.partition("::")[0]).resolve() for argument in parent.config.args}
    if not listed and not (file_path.resolve() in named and _looks_like_a_suite(file_path)):
        return None
    if _name_clash():
        return _Refused.from_parent(parent, path=file_path)
    from harness.pytest_items import SuiteFile

    parent.config.stash[_IMPORTED_THE_PACKAGE] = True
    return SuiteFile.from_parent(parent, path=file_path)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Collecting tests may have put the project's own `harness` on the path after a suite."""
    if _IMPORTED_THE_PACKAGE in session.config.stash and (clash := _name_clash()):
        raise pytest.UsageError(clash)


def _name_clash() -> str | None:
    imported = getattr(sys.modules.get("harness"), "__file__", None)
    on_the_path = getattr(PathFinder.find_spec("harness"), "origin", None)
    for file in filter(None, (imported, on_the_path)):
        if not Path(file).with_name("pytest_items.py").exists():
            return (
                f"{file} has the name of training-harness's package, harness, and one pytest run "
                "cannot import both. Rename that module, or run the suites with `harness run`."
            )
    return None


class _Refused(pytest.File):
    def collect(self) -> NoReturn:
        raise self.CollectError(_name_clash())
