"""pytest collects suites. Every pytest run imports this, so all that is heavy comes late."""

import re
from pathlib import Path
from typing import get_args

import pytest

from harness.options import RUN_PROCESSES, Backend, Device, EngineChoice

_SUITE_TABLE = re.compile(rb"^\W*(task|models|matrix)\b", re.MULTILINE)
_SETTINGS_FILES = ("pyproject.toml", "pytest.toml", "tox.toml", "ruff.toml", "uv.toml")
_BYTES_SNIFFED = 1_000_000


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
        default=RUN_PROCESSES,
        metavar="N",
        help=f"A benchmark's rounds, each a fresh process. Default: {RUN_PROCESSES}.",
    )
    add("--harness-offline", action="store_true", help="Never download data.")
    add("--harness-fresh", action="store_true", help="Reuse no stored trial.")
    add("--harness-time-limit", type=_count, metavar="SECONDS", help="Stop a trial after this.")
    add("--harness-scheduler", metavar="ADDRESS", help="Train on this Dask cluster.")
    for name, choices in (("engine", EngineChoice), ("backend", Backend), ("device", Device)):
        default, *_ = values = get_args(choices)
        add(f"--harness-{name}", choices=values, default=default, help=f"Default: {default}.")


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
    from harness.pytest_items import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)
