"""`harness compare`. It imports what it needs late, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.options import Seeds, Where, selection_of, taking
from harness.errors import InputError
from harness.options import Options

if TYPE_CHECKING:
    from harness.results.records import Results


@taking("jobs", "timing", "offline", "engine", "backend", "device")
def compare(
    options: Options,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="BASE HEAD | SUITE...",
            help="Two result folders; or suites, with --base or --base-python.",
        ),
    ],
    base: Annotated[
        str | None,
        typer.Option(metavar="GIT_REF", help="Measure this commit and the working tree."),
    ] = None,
    base_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Measure the base in this environment.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Keep both sides' results, in base/ and head/ here.")
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Timed a side. Default: 6, more if it is noisy.")
    ] = None,
    seeds: Seeds = None,
    where: Where = None,
) -> None:
    """Gate a change. Exit 1 on a regression, and 3 where the data cannot tell."""
    doubts: list[str] = []
    if base is None and base_python is None:
        if options != Options(offline=options.offline) or any([out, processes, seeds, where]):
            raise InputError("saved results are compared as they are. Add --base, or drop options.")
        if len(sources) != 2:
            raise InputError("give two result folders, BASE and HEAD, or --base GIT_REF SUITE.")
        before, after = read_sides(*map(Path, sources))
        from harness.results.public_paths import folder_names

        names = folder_names(list(map(Path, sources)))
    else:
        from harness.gate.measuring import Request, measure_suites

        request = Request(
            sources, base, base_python, options, seeds, selection_of(where), processes
        )
        before, after, names, doubts = measure_suites(
            request, out, lambda line: print(line, file=sys.stderr)
        )

    from harness.gate import verdict
    from harness.gate.comment import render_comparison

    found = verdict.compare(before, after, doubts)
    # Whatever the terminal's encoding: an error here would exit 1, as a regression does.
    typer.echo(render_comparison(found, *names).encode(errors="replace"), nl=False)
    raise typer.Exit(found.exit_status)


def read_sides(base: Path, head: Path) -> "tuple[dict[str, Results], dict[str, Results]]":
    """Each folder is a suite's, or holds suites' folders."""
    from harness.results.records import RESULTS_FILE, read_results, result_folders

    def read(folder: Path) -> dict[str, "Results"]:
        if not (folder / RESULTS_FILE).exists() and (inner := result_folders(folder)):
            return {each.name: read_results(each) for each in inner}
        return {(results := read_results(folder)).name: results}

    before, after = read(base), read(head)
    if len(before) == len(after) == 1:
        [(name, old)], [new] = before.items(), after.values()
        # A suite may have been renamed, or copied to be changed.
        if (old.data.kind, old.data.classes) == (new.data.kind, new.data.classes):
            after = {name: new}
    if not before.keys() & after.keys():
        raise InputError(f"{base} and {head} hold different suites. Compare runs of the same one.")
    return before, after
