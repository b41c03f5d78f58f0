"""The commands but `compare`. Each imports what it needs, so that `--help` is quick."""

import atexit
import dataclasses
import errno
import gc
import io
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.compare import compare
from harness.cli.options import Command, Seeds, Where, selection_of, taking
from harness.errors import InputError
from harness.options import TIME_PROCESSES, USER_OPTIONS, Options, store_folder

app = typer.Typer(
    help="Benchmark and test Keras training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
command = partial(app.command, cls=Command)


@command()
@taking(*USER_OPTIONS)
def run(
    options: Options,
    suites: Annotated[
        list[str] | None,
        typer.Argument(help="Files or built-in names. With none, the default suites."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for reports.")] = Path("reports"),
    seeds: Seeds = None,
    where: Where = None,
) -> None:
    """Train the matrix, time steps, judge the checks and write reports."""
    from harness.running.launch import launch
    from harness.suite.loading import DEFAULT_SUITES, load_suite

    selection = selection_of(where)
    loaded = [load_suite(source, seeds).only(selection) for source in suites or DEFAULT_SUITES]
    conformance = None if suites else _measure_conformance
    options = dataclasses.replace(options, out=out, conformance=conformance, store=store_folder())
    try:
        done = launch(loaded, options, skip_missing_data=not suites)
    except (KeyboardInterrupt, SystemExit):
        again = "command without --fresh" if options.fresh else "command"
        # After a hang-up there is no terminal to print on.
        with suppress(OSError):
            print(f"Stopped. The same {again} goes on from the finished trials.", file=sys.stderr)
        raise

    from harness.analysis.checks import passed
    from harness.reporting.sentences import verdict_lines
    from harness.reporting.summary import conformance_lines, conforms

    for results, folder in zip(done.results, done.folders, strict=True):
        print("", *verdict_lines(results), f"  {folder / 'report.md'}", sep="\n")
    for name, reason in done.not_run.items():
        print(f"\n{name}: NOT RUN. {reason}")
    for line in conformance_lines(done.results):
        print(f"\n{line}")
    raise typer.Exit(0 if all(map(passed, done.results)) and conforms(done.results) else 1)


@command()
@taking("processes", "offline", "label", "backend", "device", processes=TIME_PROCESSES)
def time(
    options: Options,
    suite: Annotated[
        str, typer.Argument(help="A file or a built-in name; or model.keras, or file.py:builder.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for results.")] = Path("timings"),
    where: Where = None,
    tune: Annotated[bool, typer.Option("--tune", help="Look for quicker settings.")] = False,
    input_shape: Annotated[
        str | None, typer.Option(help="For a model with no suite: a row's shape, as 28,28,1.")
    ] = None,
    outputs: Annotated[
        int | None, typer.Option(min=1, help="For such a model: its last layer's units.")
    ] = None,
    batch_size: Annotated[
        list[int] | None, typer.Option(help="For such a model. Default: 32. Repeat it for more.")
    ] = None,
) -> None:
    """Time the steps of model.fit, without training."""
    from harness.suite.loading import load_suite, names_model, suite_for_model

    if names_model(suite):
        loaded = suite_for_model(suite, input_shape, outputs, batch_size or [])
    elif input_shape or outputs or batch_size:
        raise InputError(
            "--input-shape, --outputs and --batch-size are for a .keras file or file.py:builder. "
            "A suite gives its own; choose among its cells with --where."
        )
    else:
        loaded = load_suite(suite)
    loaded = loaded.only(selection_of(where))

    from harness.reporting.sentences import verdict_lines
    from harness.running.timing_only import time_suite

    results, folder = time_suite(loaded, dataclasses.replace(options, out=out), tune)
    print("", *verdict_lines(results), f"  {(folder or out) / 'report.md'}", sep="\n")
    raise typer.Exit(1 if results.timing_errors else 0)


@command()
@taking("backend")
def init(
    options: Options,
    data: Annotated[
        Path | None, typer.Argument(help="A table, an .npz file or a folder of images.")
    ] = None,
    builder: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="Your function that builds a model.")
    ] = None,
    loader: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="Your function that returns the data.")
    ] = None,
    train: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="Your function that calls fit.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="With --builder: your epochs.")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(help="A column to predict: its name, or position from 0. Repeat it for more."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The suite to write.")] = Path("suite.toml"),
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A key of [task], as in --set kind=regression. Repeat it for more.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing suite.")] = False,
) -> None:
    """Read your data or your project, say what was understood, and write a suite for it."""
    if (data is None) == (loader is None):
        raise InputError("give either a data file, or --loader FILE:NAME with --builder FILE:NAME.")
    if builder is None:
        if data is None or train or epochs:
            raise InputError("--loader, --train and --epochs go with --builder FILE:NAME. Add it.")
        from harness.starter.initialising import initialise

        print(initialise(data, target, out, settings or [], force))
        return
    from harness.starter.project import initialise_project

    task = {
        "data": loader or str(data),
        "target": target[0] if target and not target[1:] else target,
    }
    model, options = {"builder": builder, "train": train}, dataclasses.replace(options, jobs=1)
    print(initialise_project(task, model, epochs, out, settings or [], force, options))


@command("list")
def list_(
    suite: Annotated[str | None, typer.Argument(help="A file or a built-in name.")] = None,
    seeds: Seeds = None,
    where: Where = None,
) -> None:
    """Show the built-in suites, or one suite's cells, without training."""
    from harness.suite.loading import LoadedSuite, built_in_suites, load_suite

    def size(loaded: LoadedSuite) -> str:
        cells, count = len(loaded.cells), loaded.suite.matrix.seeds
        return f"{cells:,} cells x {count:,} seeds = {cells * count:,} trials"

    if suite is None:
        for name in built_in_suites():
            loaded = load_suite(name, seeds)
            print(f"{name:15}{loaded.suite.title} ({size(loaded)})")
    else:
        loaded = load_suite(suite, seeds).only(selection_of(where))
        print(*(cell.id for cell in loaded.cells), size(loaded), sep="\n")


@command()
def report(
    folders: Annotated[list[Path], typer.Argument(help="Result folders, such as reports/wine.")],
    out: Annotated[
        Path | None, typer.Option(help="A file for the side-by-side report. Default: print it.")
    ] = None,
) -> None:
    """Render reports again from saved results. Several of one suite stand side by side."""
    from harness.reporting.sentences import verdict_lines
    from harness.reporting.side_by_side import render_side_by_side, same_suites
    from harness.reporting.writing import MARK, render_again, replace_file, require_replaceable

    if out is not None:
        require_replaceable(out)
    saved = render_again(folders)
    groups = same_suites(saved)
    if out is not None and not groups:
        raise InputError("--out: is for a side-by-side report. Name two folders of one suite.")
    markdown = "\n\n".join(map(render_side_by_side, groups))
    for folder, results in saved.items():
        # Beside printed Markdown these go to stderr, so that it can be redirected alone.
        file = sys.stderr if groups and out is None else sys.stdout
        print(*verdict_lines(results), f"  {folder / 'report.md'}", sep="\n", file=file)
    if out is not None:
        replace_file(out, f"{MARK}{markdown}\n")
        print(f"Side by side: {out}")
    elif groups:
        # It is a document, which a terminal's encoding must not alter.
        typer.echo(markdown.encode())


@command()
@taking("offline")
def export(
    options: Options,
    folder: Annotated[Path, typer.Argument(help="A result folder, such as reports/wine.")],
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    cell: Annotated[str | None, typer.Option(help="A cell's id. Default: the best.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: a typical one.")] = None,
    suite: Annotated[
        Path | None, typer.Option(help="The suite's file, where the results do not lead to it.")
    ] = None,
    with_data: Annotated[
        bool, typer.Option("--with-data", help="Copy your rows too, for the script.")
    ] = False,
) -> None:
    """Save a cell as a trained model, with a plain Keras script that trains it again."""
    from harness.api import load

    manifest = load(folder).export(out, cell, seed, options.offline, with_data, suite)
    print(manifest, f"Saved in {out}", sep="\n")


@command()
def predict(
    folder: Annotated[Path, typer.Argument(help="What `harness export` wrote.")],
    data: Annotated[Path, typer.Argument(help="A table, arrays, an image or a folder of images.")],
    out: Annotated[
        Path | None, typer.Option(help="A new CSV or .npz file. Default: print.")
    ] = None,
) -> None:
    """Predict with an exported model, in your own labels and units."""
    from harness.export.predicting import write_predictions

    write_predictions(folder, data, out)


command()(compare)


def _measure_conformance() -> object:
    from harness.testing import conformance

    return conformance.measure()


def main() -> None:
    # As an exception, so that workers and temporary files are cleared up.
    for stop in signal.valid_signals():
        # A signal that is ignored, as SIGHUP is under nohup, stays so.
        if (
            getattr(stop, "name", "") in ("SIGTERM", "SIGHUP")
            and signal.getsignal(stop) != signal.SIG_IGN
        ):
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal's encoding may lack a letter of the user's, as standard error allows for.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Collecting the libraries' objects, as they are imported and at the exit, would take a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="harness")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        place = f"{error.filename}: " if error.filename else ""
        print(f"{place}{error.strerror}. Make room, and run it again.", file=sys.stderr)
        sys.exit(2)
