"""The one way into a run, for the command and for Python."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console

from harness.errors import InputError, located
from harness.options import Options
from harness.running.pool import Pool, core_count
from harness.suite.cells import require_match
from harness.suite.fields import as_list
from harness.suite.loading import LoadedSuite

if TYPE_CHECKING:
    from harness.running.runner import Run


def narrow(loaded: LoadedSuite, where: Mapping[str, Any] | None) -> LoadedSuite:
    """Keep the cells that match."""
    with located(f"{loaded.place}: --where"):
        selection = {axis: as_list(values) for axis, values in (where or {}).items()}
        return dataclasses.replace(loaded, cells=require_match(loaded.cells, selection))


def launch(
    suites: Sequence[LoadedSuite], options: Options, skip_missing_data: bool = False
) -> "Run":
    names = [loaded.name.casefold() for loaded in suites]
    for loaded in suites:
        if names.count(loaded.name.casefold()) > 1:
            raise InputError(f'two suites are called "{loaded.name}". Rename one file.')
    trials = sum(len(loaded.cells) * loaded.suite.matrix.seeds for loaded in suites)
    console = Console(stderr=True, quiet=options.quiet, markup=False, highlight=False, emoji=False)
    with Pool(min(options.jobs or core_count(), trials)) as pool:
        # Imported only now, so that the workers' own slow imports have begun.
        from harness.running.runner import run_suites

        return run_suites(
            suites,
            pool,
            options,
            lambda line: console.print(line, soft_wrap=True),
            skip_missing_data,
        )
