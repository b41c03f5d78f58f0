"""Running git so that it leaves the user's checkout and its `.git` as they are."""

import os
import subprocess
from pathlib import Path

from harness.errors import InputError


def git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    # A git hook sets these for its own repository, which is not that of a submodule.
    skipped = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in skipped}
    environment["GIT_OPTIONAL_LOCKS"] = "0"
    # These would write into .git, or start the user's file monitor or hooks.
    settings = ["core.splitIndex=false", "core.fsmonitor=false"]
    settings += ["submodule.recurse=false", f"core.hooksPath={os.devnull}"]
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
        # An index of the harness's own is to leave no file out.
        settings.append("core.sparseCheckout=false")
    command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise InputError("git is not installed. Install it, or compare two folders.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().split("\n")[0]
        raise InputError(f"git: {reason}")
    return os.fsdecode(done.stdout)
