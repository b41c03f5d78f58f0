"""Short names for the contents of values and files."""

import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """Hashes bytes, or anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def stamp(path: Path) -> tuple[int, ...]:
    """Returns the file's size and time of change, or nothing where it is missing."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns
