"""The one way into a run, for the command and for Python."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from rich.console import Console

from harness.errors import InputError, located
from harness.options import Backend, Options
from harness.running.code_survey import Survey
from harness.running.pool import start_pool
from harness.running.start_up import OwnCode, no_collections
from harness.running.workers import Workers
from harness.suite.cells import require_match
from harness.suite.fields import CODE_REFERENCE, as_list
from harness.suite.loading import LoadedSuite

if TYPE_CHECKING:
    from harness.running.runner import Run


def narrow(loaded: LoadedSuite, where: Mapping[str, Any] | None) -> LoadedSuite:
    """Keep the cells that match."""
    with located(f"{loaded.place}: --where"):
        selection = {axis: as_list(values) for axis, values in (where or {}).items()}
        return dataclasses.replace(loaded, cells=require_match(loaded.cells, selection))


def own_code_of(loaded: LoadedSuite, backend: Backend) -> OwnCode:
    suite = loaded.suite
    named = list(_code_in((suite.task.without_data(), suite.models, suite.matrix, suite.callback)))
    for code in named:
        if not isinstance(code, str) or backend != "tensorflow":
            return OwnCode.ANY
        source, _, name = code.rpartition(":")
        (survey := Survey(loaded.folder)).add_reference(source)
        if survey.doubt(name):
            return OwnCode.ANY
    return OwnCode.SURVEYED if named else OwnCode.NONE


def _code_in(value: object) -> Iterator[object]:
    if isinstance(value, BaseModel | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _code_in(item)
    elif callable(value) or (isinstance(value, str) and CODE_REFERENCE.fullmatch(value)):
        yield value


def launch(
    suites: Sequence[LoadedSuite], options: Options, skip_missing_data: bool = False
) -> "Run":
    names = [loaded.name.casefold() for loaded in suites]
    for loaded in suites:
        if loaded.name in ("", "..") or Path(loaded.name).name != loaded.name:
            raise InputError(f'"{loaded.name}" cannot name a folder of results. Rename the suite.')
        if names.count(loaded.name.casefold()) > 1:
            raise InputError(f'two suites are called "{loaded.name}". Rename one file.')
    trials = sum(len(loaded.cells) * loaded.suite.matrix.seeds for loaded in suites)
    console = Console(stderr=True, quiet=options.quiet, markup=False, highlight=False, emoji=False)
    code = max(own_code_of(loaded, options.backend) for loaded in suites)
    say = partial(console.print, soft_wrap=True)
    with _start_workers(options, trials, code, say) as pool:
        # Imported only now, so that the workers' own slow imports have begun.
        with no_collections():
            from harness.running.runner import run_suites

        return run_suites(suites, pool, options, say, skip_missing_data)


def _start_workers(
    options: Options, trials: int, code: OwnCode, say: Callable[[str], None]
) -> Workers:
    if options.scheduler is None:
        return start_pool(options.backend, options.device, options.jobs, trials, code)
    if find_spec("distributed") is None:
        raise InputError("--scheduler: Dask is not installed. Install the dask extra.")
    from harness.running.cluster import Cluster

    return Cluster(options, code, say)
