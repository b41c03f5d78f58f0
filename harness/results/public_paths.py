"""Paths as they may stand in files that are shared: relative inside the project, else hidden."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from harness.results.outline import cell_table, tables_of
from harness.results.records import Results
from harness.suite.fields import leaves
from harness.suite.schema import Suite

T = TypeVar("T")

_HIDDEN = re.compile(r"<outside(-\d+)?>")
_PASSWORD = re.compile(r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")
_START = r"(?:[A-Za-z]:[/\\]|(?:~|\.\.)?/)"
_LETTER = r"""[^\s'"`,;:=()\[\]{}<>|]"""
# The first part has no colon, which tells a path from a device such as /job:localhost/task:0.
_WHOLE = rf"{_START}[^\s/:<>'\"][^/:\n]*?(?:/[^\n]*?|\.py:\w+)?"


def _expanded(path: str) -> Path:
    # Path.expanduser raises for a user who has no home, as in some containers.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def project_of(folder: Path) -> Path:
    """Returns the checkout that holds a suite's folder, else the working folder, else itself.

    The home folder, and those above it, hold much more than a project.
    """
    holders = [folder, *folder.parents]
    marked = [each for each in holders if os.path.lexists(each / ".git") or each == Path.cwd()]
    marked.sort(key=lambda each: not os.path.lexists(each / ".git"))
    home = _expanded("~").resolve()
    return next((each for each in marked if not home.is_relative_to(each)), folder)


def with_texts(value: T, change: Callable[[str], str]) -> T:
    """Applies `change` to every text in nested values. What has no change is the same object."""
    new: Any = value
    if isinstance(value, str | PurePath):
        new = value if (text := change(str(value))) == str(value) else text
    elif isinstance(value, BaseModel):
        names = [*type(value).model_fields, *(value.model_extra or ())]
        fields = {name: getattr(value, name) for name in names}
        if (changed := with_texts(fields, change)) is not fields:
            new = type(value).model_construct(value.model_fields_set, **changed)
    elif isinstance(value, dict):
        pairs = list(value.items())
        if (changed_pairs := with_texts(pairs, change)) is not pairs:
            new = dict(changed_pairs)
    elif isinstance(value, list | tuple):
        items = [item if type(item) is float else with_texts(item, change) for item in value]
        if any(item is not old for item, old in zip(items, value, strict=True)):
            new = items if isinstance(value, list) else tuple(items)
    return cast("T", new)


def texts_of(suite: Suite | dict[str, Any]) -> list[str]:
    """Lists the texts of a suite or of its saved tables. A key may be a text of the user's too."""
    tables = tables_of(suite) if isinstance(suite, Suite) else suite
    return [each for pair in leaves(tables) for each in pair if isinstance(each, str)]


def is_hidden(text: str) -> bool:
    return _HIDDEN.search(text) is not None


class PublicPaths:
    """Rewrites the paths in any text that a run of one suite gives."""

    def __init__(self, suite: Suite | dict[str, Any] | None, folder: Path) -> None:
        self._folder = folder
        self.project = project_of(folder)
        self._home = str(_expanded("~"))
        self.named: dict[str, str] = {}
        """This holds each path of the suite in public form. No two are alike, as no cells are."""
        self._paths = self._pattern()
        texts = dict.fromkeys(texts_of(suite) if suite else [])
        taken = set(texts)
        for text in texts:
            public = self._public(text, folder) if re.fullmatch(_WHOLE, text) else self.text(text)
            if public != text:
                tail = _HIDDEN.sub("", public).removeprefix("/")
                others = (f"<outside-{number}>/{tail}" for number in itertools.count(2))
                public = next(
                    each for each in itertools.chain([public], others) if each not in taken
                )
                taken.add(public)
                self.named[text] = public
        self._paths = self._pattern()

    def _pattern(self) -> re.Pattern[str]:
        # These may hold anything, even in their last part.
        known = {*self.named, str(self.project), self._home} - {"/"}
        starts = [re.escape(each) for each in sorted(known, key=len, reverse=True)]
        starts.append(rf"(?:[A-Za-z]:[/\\]|~/|\.\./|/(?!/){_LETTER}+/){_LETTER}")
        return re.compile(
            rf"""(?<=(['"])){_WHOLE}(?=\1)"""
            rf"|(?:(?<=file://)|(?<=:///)|(?<![\w)\]}}>./\\*%~-]))(?:{'|'.join(starts)}){_LETTER}*"
            # A few words that lead to another separator are a folder's name.
            rf"(?:(?: (?:(?![/\\]){_LETTER})+){{1,4}}[/\\]{_LETTER}+)*"
        )

    def text(self, text: str) -> str:
        if text in self.named:
            return self.named[text]
        if "/" not in text and "\\" not in text:
            return text
        return self._paths.sub(self._replace, _PASSWORD.sub("<outside>", text))

    def within(self, value: T) -> T:
        return with_texts(value, self.text)

    def _replace(self, found: re.Match[str]) -> str:
        path = found[0]
        # A cell's id spells a path of the suite exactly as the suite does.
        return self.named.get(path) or self._public(path, self.project)

    def _public(self, text: str, base: Path) -> str:
        if "\0" in text:
            return text
        if os.name != "nt" and (foreign := PureWindowsPath(text)).drive.endswith(":"):
            return f"<outside>/{foreign.name}"
        whole = self._folder / _expanded(text)
        for path in (Path(os.path.normpath(whole)), Path(os.path.realpath(whole))):
            if path.is_relative_to(self.project):
                kept = text.startswith("..")
                return text if kept else Path(os.path.relpath(path, base)).as_posix()
        # The last part says which file was meant, unless it is the user's own name.
        return "<outside>" + ("" if Path(self._home).is_relative_to(whole) else f"/{whole.name}")


def public_results(results: Results, folder: Path) -> Results:
    """Returns the results as they are saved and shown. `folder` is the suite's."""
    paths = PublicPaths(results.suite, folder)
    fields = {name: getattr(results, name) for name in Results.model_fields}
    fields |= {"live_suite": None, "suite_cells": list(map(cell_table, results.suite_cells))}
    # A class may be called /cart/checkout, and base64 holds slashes.
    kept = {name: fields.pop(name) for name in ("source", "images")}
    trials, cells = fields.pop("trials"), {cell: paths.text(cell) for cell in results.by_cell}
    public = paths.within(fields)
    # There may be a million trials, and few of them hold a path.
    public["trials"] = [
        paths.within(trial) if trial.error or cells[trial.cell] != trial.cell else trial
        for trial in trials
    ]
    labels = {"classes": results.data.classes, "targets": results.data.targets}
    public["data"] = public["data"].model_copy(update=labels)
    return Results(**public | kept)


def folder_names(folders: Sequence[Path]) -> list[str]:
    """Names result folders apart in a report. Those of two sides often end alike."""
    paths = PublicPaths(None, Path.cwd())
    names = [paths.text(str(folder)) for folder in folders]
    if len(set(names)) == len(names):
        return names
    return [f"{number}: {name}" for number, name in enumerate(names, 1)]
