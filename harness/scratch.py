"""Temporary folders, which may hold copies of the user's data."""

import tempfile

from harness.errors import InputError


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"{error.strerror}. Make room, or set TMPDIR.") from None
