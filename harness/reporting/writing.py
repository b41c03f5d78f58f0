"""The files of a results folder."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from harness.analysis.frames import trials_frame
from harness.errors import InputError
from harness.reporting.report import render_report, render_summary
from harness.results import RESULTS_FILE, Results, read_results

MARK = "<!-- Written by training-harness. The next run replaces this file. -->\n"
REPORT_FILE = "report.md"
SUMMARY_FILE = "README.md"


def _is_ours(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.readline(len(MARK)) == MARK


def require_writable(out: Path, names: Iterable[str]) -> None:
    """Refuse now, rather than after training, to fail or to replace someone else's file."""
    folders = [out / name for name in names]
    for folder in [out, *folders]:
        nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"--out: cannot write in {nearest}. Choose another folder.")
    foreign = [
        path
        for path in [out / SUMMARY_FILE, *(folder / REPORT_FILE for folder in folders)]
        if path.exists() and not _is_ours(path)
    ]
    for folder in folders:
        if (folder / RESULTS_FILE).exists():
            read_results(folder)
        elif (folder / "trials.csv").exists():
            foreign.append(folder / "trials.csv")
    if foreign:
        raise InputError(f"{foreign[0]}: is not the harness's to replace. Choose another --out.")


def replace_file(path: Path, content: str | bytes) -> None:
    """A reader sees the old file or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content.encode() if isinstance(content, str) else content)
    partial.replace(path)


def save_results(results: Results, folder: Path) -> None:
    replace_file(folder / RESULTS_FILE, results.to_json())


def write_report(results: Results, folder: Path) -> None:
    trials = trials_frame(results)
    for column in map(str, trials.select_dtypes("str").columns):
        # A spreadsheet would run these as formulas.
        trials[column] = trials[column].str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    replace_file(folder / "trials.csv", trials.to_csv(index=False, lineterminator="\n"))
    replace_file(folder / REPORT_FILE, MARK + render_report(results))


def write_summary(out: Path, fresh: Sequence[Results], not_run: Mapping[str, str]) -> None:
    """Sum up every suite in `out`, whichever run left it there."""
    known = {results.name: results for results in fresh}
    suites = {}
    for folder in sorted(path.parent for path in out.glob(f"*/{RESULTS_FILE}")):
        if folder.name not in not_run:
            try:
                suites[folder.name] = known.get(folder.name) or read_results(folder)
            except InputError:
                continue
    replace_file(out / SUMMARY_FILE, MARK + render_summary(suites, not_run))


def render_again(folders: Iterable[Path]) -> dict[Path, Results]:
    """Each folder is a suite's, or holds suites' folders."""
    saved = {}
    for folder in folders:
        inner = sorted(path.parent for path in folder.glob(f"*/{RESULTS_FILE}"))
        for each in [folder] if (folder / RESULTS_FILE).exists() or not inner else inner:
            saved[each] = read_results(each)
            if (each / REPORT_FILE).exists() and not _is_ours(each / REPORT_FILE):
                raise InputError(f"{each / REPORT_FILE}: is not the harness's to replace. Move it.")
    for folder, results in saved.items():
        write_report(results, folder)
    for out in {folder.resolve().parent for folder in saved}:
        if (out / SUMMARY_FILE).exists() and _is_ours(out / SUMMARY_FILE):
            write_summary(out, [], {})
    return saved
