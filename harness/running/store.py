"""Finished trials, kept in SQLite so that no run repeats them."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from harness.common.folders import locked
from harness.errors import InputError
from harness.results.records import TrialResult

FORMAT_VERSION = 1
STORE_FILE = "store.sqlite"

_APPLICATION_ID = 0x54484152
_WAIT_SECONDS = 600
_TABLES = f"""
BEGIN;
CREATE TABLE trials (definition, machine, seed, result, UNIQUE (definition, machine, seed));
CREATE TABLE answers (question PRIMARY KEY, answer);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    """With `fresh` it recalls no answer, and still takes them in."""

    def __init__(self, database: sqlite3.Connection, fresh: bool) -> None:
        self._database = database
        self._fresh = fresh

    def trials(
        self, definition: str, machines: Collection[str]
    ) -> dict[int, tuple[str, TrialResult]]:
        """Returns by seed the trials that ran on one of these machines, each with its machine."""
        query = "SELECT machine, seed, result FROM trials WHERE definition = ?"
        rows = self._database.execute(query, (definition,))
        try:
            return {
                seed: (machine, TrialResult.model_validate_json(result))
                for machine, seed, result in rows
                if machine in machines
            }
        except ValidationError as error:
            raise sqlite3.DatabaseError("a trial in it cannot be read") from error

    def add(self, definition: str, machine: str, trial: TrialResult) -> None:
        row = definition, machine, trial.seed, trial.model_dump_json(exclude_none=True)
        self._database.execute("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?)", row)

    def forget(self, definitions: Iterable[str]) -> None:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            rows = ((definition,) for definition in definitions)
            self._database.executemany("DELETE FROM trials WHERE definition = ?", rows)

    def recall(self, question: str) -> bytes | None:
        """Returns a slow answer that was remembered, such as the preflight's findings."""
        query = "SELECT answer FROM answers WHERE question = ?"
        row = None if self._fresh else self._database.execute(query, (question,)).fetchone()
        return row[0] if row else None

    def remember(self, question: str, answer: bytes) -> None:
        self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (question, answer))


@contextmanager
def open_store(folder: Path | None, fresh: bool = False) -> Iterator[Store]:
    """Without a folder, a store that lasts for this run."""
    path = folder / STORE_FILE if folder else ":memory:"
    if folder:
        _make_folder(folder)
    try:
        # Each statement commits by itself.
        with closing(sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None)) as database:
            with locked(folder):
                _prepare(database, str(path))
            yield Store(database, fresh)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"{path}: cannot be used: {error}. Make room on its disk, or set HARNESS_STORE to "
            "another folder. The same command then goes on from the trials that are stored."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: is damaged ({error}). Move it away to start anew.") from error


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A folder that holds the user's own files is not the harness's to hide from git.
        if not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise InputError(
            f"{folder}: {error.strerror}. Set HARNESS_STORE to a folder for finished trials."
        ) from None


def _prepare(database: sqlite3.Connection, name: str) -> None:
    [(application,)], [(version,)], [(tables,)] = (
        database.execute(query).fetchall()
        for query in (
            "PRAGMA application_id",
            "PRAGMA user_version",
            "SELECT count(*) FROM sqlite_master",
        )
    )
    if tables and application != _APPLICATION_ID:
        raise InputError(f"{name}: is not the harness's. Set HARNESS_STORE to another folder.")
    if version > FORMAT_VERSION:
        raise InputError(f"{name}: was written by a newer harness. Upgrade, or move it away.")
    # A commit then survives the process at once, and costs no wait for the disk.
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")
    if not tables:
        database.executescript(_TABLES)
