"""The files of a results folder."""

import errno
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from harness.analysis.checks import passed
from harness.analysis.frames import as_csv, trials_frame
from harness.common.folders import locked
from harness.errors import InputError
from harness.reporting.cell_facts import BENCHMARK_FILE, BENCHMARK_MARK, render_benchmarks
from harness.reporting.figures import FIGURE_FILES, SOFTWARE, Picture
from harness.reporting.report import Figures, render_report
from harness.reporting.summary import render_index, render_short
from harness.results.folders import are_of_one_suite
from harness.results.records import RESULTS_FILE, Results, read_results, result_folders

MARK = "<!-- Written by training-harness. The next run replaces this file. -->\n"
REPORT_FILE = "report.md"
TRIALS_FILE = "trials.csv"
INDEX_FILE = "README.md"
SHORT_FILE = "summary.md"

_TRIALS_MARK = "model,optimizer,learning_rate,batch_size,seed,status,"
_OTHER_OUT = "Choose another --out."
_PROFILE_FILE = "profile.png"
_TOP_FILES = (INDEX_FILE, SHORT_FILE, _PROFILE_FILE)
_SUITE_FIGURES = [name for name in FIGURE_FILES if name != _PROFILE_FILE]
_SUITE_FILES = (REPORT_FILE, TRIALS_FILE, BENCHMARK_FILE, *_SUITE_FIGURES)


def _is_ours(path: Path) -> bool:
    """Tells whether the file is there and bears the harness's mark."""
    try:
        if path.suffix == ".png":
            with Image.open(path, formats=["png"]) as image:
                return image.info.get("Software") == SOFTWARE
        mark = {BENCHMARK_FILE: BENCHMARK_MARK, TRIALS_FILE: _TRIALS_MARK}.get(path.name, MARK)
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.readline(len(mark)) == mark
    except (OSError, Image.DecompressionBombError):
        return False


def _foreign(folder: Path, names: Iterable[str]) -> list[Path]:
    paths = (folder / name for name in names)
    return [path for path in paths if os.path.lexists(path) and not _is_ours(path)]


def _refuse_foreign(folder: Path, names: Iterable[str], remedy: str = _OTHER_OUT) -> None:
    for path in _foreign(folder, names):
        raise InputError(f"{path}: is not the harness's to replace. {remedy}")


def require_writable(out: Path, names: Iterable[str]) -> None:
    """Refuses, before any training, a folder that is unwritable or holds someone else's file."""
    folders = []
    for name in names:
        reserved = name.casefold() in ("", ".", "..", *map(str.casefold, _TOP_FILES))
        if reserved or re.search(r"[/\\\0]", name) or Path(name).drive:
            raise InputError(f"{name!r} cannot name a folder in {out}. Rename the suite.")
        folders.append(out / name)
    for folder in [out, *folders]:
        _require_folder(folder)
    _refuse_foreign(out, _TOP_FILES)
    for folder in folders:
        _refuse_foreign(folder, _SUITE_FILES)
        if (folder / RESULTS_FILE).exists():
            read_results(folder)


def require_no_trials(folder: Path) -> None:
    if (folder / RESULTS_FILE).exists() and read_results(folder).trials:
        raise InputError(f"{folder}: holds a run's trials, which would be lost. Use another --out.")


def require_replaceable(path: Path) -> None:
    """Refuses to replace someone else's file with a Markdown file that the user names."""
    _refuse_foreign(path.parent, [path.name])
    _require_folder(path.parent)


def _require_folder(folder: Path) -> None:
    nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out: cannot write in {nearest}. Choose another folder.")


Files = dict[str, str | bytes | None]
"""This maps names to contents. None removes a file, if it is the harness's."""


def _replace_files(folder: Path, files: Files) -> None:
    """Writes all files before it replaces any, so that a full disk leaves the old set whole."""
    drafts = {name: folder / f".{name}.draft" for name, new in files.items() if new is not None}
    try:
        for name, draft in drafts.items():
            new = files[name] or b""
            with draft.open("wb") as file:
                file.write(new.encode() if isinstance(new, str) else new)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(
                f"{folder}: cannot be written ({error.strerror}). Allow writing there, or work "
                "on a copy of the folder."
            ) from None
        error.filename = error.filename or str(folder)
        raise
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
    for name in files.keys() - drafts.keys():
        if _is_ours(folder / name):
            (folder / name).unlink()


def _replace_own(folder: Path, files: Files) -> list[Path]:
    """Keeps, and returns, files that someone else has put there since the folder was checked."""
    written = [name for name, new in files.items() if new is not None and name != RESULTS_FILE]
    foreign = _foreign(folder, written)
    _replace_files(folder, {n: new for n, new in files.items() if folder / n not in foreign})
    return foreign


def _publish(folder: Path, files: Files) -> list[Path]:
    """Writes under a lock, so that two runs at once leave the files of just one."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        return _replace_own(folder, files)


def replace_file(path: Path, content: str | bytes) -> None:
    """Replaces the file so that a reader sees the old one or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.parent):
        _replace_files(path.parent, {path.name: content})


def save_results(results: Results, folder: Path) -> None:
    replace_file(folder / RESULTS_FILE, results.to_json())


def write_run(results: Results, folder: Path, figures: Figures | None = None) -> list[Path]:
    """Writes the results and their report. Returns the files of others that stood in the way."""
    try:
        report = _report_files(results, figures)
    except Exception:
        save_results(results, folder)
        raise
    return _publish(folder, {RESULTS_FILE: results.to_json()} | report)


def _report_files(results: Results, figures: Figures | None = None) -> Files:
    markdown, pictures = render_report(results, figures)
    files: Files = {TRIALS_FILE: as_csv(trials_frame(results))} if results.trials else {}
    files[BENCHMARK_FILE] = render_benchmarks(results)
    return files | _figure_files(pictures, _SUITE_FIGURES) | {REPORT_FILE: MARK + markdown}


def _figure_files(pictures: Sequence[Picture], possible: Iterable[str]) -> Files:
    return {**dict.fromkeys(possible), **{picture.file: picture.png for picture in pictures}}


def write_summary(
    out: Path, known: Mapping[str, Results], not_run: Mapping[str, str]
) -> list[Path]:
    """Sums up every suite in `out`. `known` holds, by folder, the results that are at hand.

    Returns the files of others that stood in the way.
    """
    out.mkdir(parents=True, exist_ok=True)
    # From the reading on, or a run that ends meanwhile would be left out.
    with locked(out):
        suites = {}
        for folder in result_folders(out):
            if folder.name not in not_run:
                with suppress(InputError):
                    suites[folder.name] = known.get(folder.name) or read_results(folder)
        suites = {name: results for name, results in suites.items() if results.trials}
        whole = [results for results in suites.values() if not results.partial]
        # Beside its suite's full run, a part is news only when it has just failed.
        suites = {
            name: results
            for name, results in suites.items()
            if not (results.partial and any(are_of_one_suite(results, each) for each in whole))
            or (name in known and not passed(results))
        }
        markdown, pictures = render_index(suites, not_run)
        texts = {INDEX_FILE: MARK + markdown, SHORT_FILE: MARK + render_short(suites, not_run)}
        return _replace_own(out, {**_figure_files(pictures, [_PROFILE_FILE]), **texts})


def post_summary(suites: Mapping[str, Results], not_run: Mapping[str, str]) -> None:
    """Adds this run's suites to the job's page in GitHub Actions."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        summary = render_short(suites, not_run)
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(f"\n{summary}")
        except OSError as error:
            # As in a container that cannot see the file. The reports and the verdict stand.
            warnings.warn(f"GITHUB_STEP_SUMMARY: {path}: {error.strerror}.", stacklevel=1)


def render_again(folders: Iterable[Path]) -> dict[Path, Results]:
    """Renders saved results. Each folder is a suite's, or holds suites' folders."""
    saved, tops = {}, set()
    for folder in folders:
        inner = [] if (folder / RESULTS_FILE).exists() else result_folders(folder)
        for each in inner or [folder]:
            saved[each] = read_results(each)
            _refuse_foreign(each, _SUITE_FILES, "Move it.")
        out = folder.resolve() if inner else folder.resolve().parent
        trained = any(saved[each].trials for each in inner)
        if _is_ours(out / INDEX_FILE) or (trained and not os.path.lexists(out / INDEX_FILE)):
            _refuse_foreign(out, _TOP_FILES, "Move it.")
            tops.add(out)
    for folder, results in saved.items():
        _publish(folder, _report_files(results))
    resolved = {folder.resolve(): results for folder, results in saved.items()}
    for out in tops:
        known = {path.name: results for path, results in resolved.items() if path.parent == out}
        write_summary(out, known, {})
    return saved
