"""What the user's code has read during a run, and whether that is still as it was."""

import json
import os
import uuid
from collections import defaultdict
from pathlib import Path

from harness.common.digests import digest
from harness.errors import InputError
from harness.running.store import Store
from harness.suite.code import Scope
from harness.usercode.reads import MISSING, Reads, version_of


class Dependencies:
    """Gathers what one suite's code has read."""

    def __init__(self) -> None:
        self.sources: dict[Path, bytes] = {}
        """The user's modules as they were first imported."""
        self._versions: dict[str, str] = {}
        self._written: set[str] = set()
        self._files: defaultdict[Scope | None, set[str]] = defaultdict(set)
        self._variables: defaultdict[Scope | None, set[str]] = defaultdict(set)
        self._records: dict[str, tuple[Scope | None, Store, str]] = {}

    def add(self, scope: Scope | None, reads: Reads) -> None:
        """Stops the run where its trials would rest on two versions of a file."""
        self._written |= reads.written
        for name, source in reads.sources.items():
            self.sources.setdefault(Path(name), source)
        # A module's source is pinned, whatever becomes of its file.
        versions = {name: v for name, v in reads.files.items() if Path(name) not in self.sources}
        versions |= {name: digest(text) for name, text in reads.sources.items()}
        for name, version in versions.items():
            first = self._versions.setdefault(name, version)
            own_doing = name in self._written or first == MISSING or Path(name).is_dir()
            if version != first and not own_doing:
                raise InputError(f"{name}: changed during the run. Run it again.")
        self._files[scope] |= versions.keys()
        self._variables[scope] |= reads.variables
        for question, (its_scope, _, _) in self._records.items():
            if its_scope == scope:
                self._save(question)

    def token(self, definition: str, scope: Scope | None, store: Store) -> str:
        """Returns the same text as in an earlier run, unless something that it read has changed."""
        question = digest(["reads", definition])
        if question not in self._records:
            token, files, variables = json.loads(store.recall(question) or '["", {}, {}]')
            if token and _are_current(files, variables):
                self._versions = files | self._versions
                self._files[scope] |= files.keys()
                self._variables[scope] |= variables.keys()
            else:
                token = uuid.uuid4().hex
            self._records[question] = scope, store, token
            self._save(question)
        return self._records[question][2]

    def _save(self, question: str) -> None:
        scope, store, token = self._records[question]
        # What the code writes itself, such as a log, is its output.
        written = self._written - set(map(str, self.sources))
        files = {name: self._versions[name] for name in self._files[scope] - written}
        variables = {name: digest(os.environ.get(name)) for name in self._variables[scope]}
        store.remember(question, json.dumps([token, files, variables]).encode())


def _are_current(files: dict[str, str], variables: dict[str, str]) -> bool:
    return all(version_of(name) == version for name, version in files.items()) and all(
        digest(os.environ.get(name)) == value for name, value in variables.items()
    )
