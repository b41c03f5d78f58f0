"""Which version of the user's project a run was of, and when it ran."""

import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from harness.results.public_paths import project_of
from harness.results.records import Provenance


def provenance_of(folder: Path, out: Path | None) -> Provenance | None:
    """Returns None unless the suite's folder lies in a git checkout that has a commit."""
    project = project_of(folder)
    if not os.path.lexists(project / ".git"):
        return None
    scope = ["."]
    if out and out.resolve().is_relative_to(project) and not folder.is_relative_to(out.resolve()):
        # Reports may be committed, and those of the last run are no change to the project.
        scope.append(f":(exclude,literal){out.resolve().relative_to(project).as_posix()}")
    try:
        commit, seconds = _git(
            project, "log", "-1", "--no-show-signature", "--format=%H %ct"
        ).split()
        # Looking for untracked files would walk the project's data.
        changes = _git(project, "status", "--porcelain", "--untracked-files=no", "--", *scope)
    except (OSError, subprocess.CalledProcessError):
        return None
    return Provenance(
        commit=commit.decode(),
        commit_date=datetime.fromtimestamp(int(seconds), UTC),
        changed=bool(changes),
        date=datetime.now(UTC).replace(microsecond=0),
    )


def _git(project: Path, *arguments: str) -> bytes:
    # Without these, git would write into .git, and might start the user's file monitor.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    return subprocess.run(command, cwd=project, capture_output=True, check=True).stdout
