"""The one way into a run, for the command, Python, pytest, timing alone and the gate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from harness.errors import InputError
from harness.options import Options
from harness.suite.code import all_code
from harness.suite.loading import LoadedSuite
from harness.training.start_up import KerasLibrary, no_collections, unused_extras
from harness.usercode.libraries import mentions_in
from harness.workers.dispatch import Workers
from harness.workers.local import start_pool

if TYPE_CHECKING:
    from harness.running.runner import Run, Runner


def library_for(*suites: LoadedSuite) -> KerasLibrary:
    codes = [(all_code(loaded.suite), loaded.folder) for loaded in suites]
    unused = [unused_extras(mentions_in(code, folder)) for code, folder in codes if code]
    return (
        KerasLibrary(True, frozenset.intersection(*unused))
        if unused
        else KerasLibrary(own_code=False)
    )


def launch(
    suites: Sequence[LoadedSuite], options: Options, skip_missing_data: bool = False
) -> "Run":
    names = [loaded.name.casefold() for loaded in suites]
    for loaded in suites:
        if loaded.name in ("", "..") or Path(loaded.name).name != loaded.name:
            raise InputError(f'"{loaded.name}" cannot name a folder of results. Rename the suite.')
        if names.count(loaded.name.casefold()) > 1:
            raise InputError(f'two suites are called "{loaded.name}". Rename one file.')
    with open_run(suites, options) as runner:
        return runner.run(suites, skip_missing_data)


@contextmanager
def open_run(
    suites: Sequence[LoadedSuite], options: Options, say: Callable[[str], None] | None = None
) -> Iterator["Runner"]:
    """Starts workers for these suites. By default the runner prints its news on standard error."""
    trials = sum(len(loaded.cells) * loaded.suite.matrix.seeds for loaded in suites)
    console = Console(stderr=True, quiet=options.quiet, markup=False, highlight=False, emoji=False)
    say = say or partial(console.print, soft_wrap=True)
    with _start_workers(options, trials, library_for(*suites), say) as pool:
        # Imported only now, so that the workers' own slow imports have begun.
        with no_collections():
            from harness.running.runner import Runner

        with Runner(pool, options, say) as runner:
            yield runner


def _start_workers(
    options: Options, trials: int, library: KerasLibrary, say: Callable[[str], None]
) -> Workers:
    if options.scheduler is None:
        return start_pool(options.backend, options.device, options.jobs, trials, library)
    if find_spec("distributed") is None:
        raise InputError("--scheduler: Dask is not installed. Install the dask extra.")
    from harness.workers.cluster import Cluster

    return Cluster(options, library, say)
