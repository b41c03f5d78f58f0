"""How many workers this machine can hold."""

from contextlib import suppress
from pathlib import Path

import psutil

WORKER_BYTES = 600 << 20
"""With its libraries and a small model."""

# A control group's limit, its use, and the part of that which is only cached files.
_VERSIONS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def core_count() -> int:
    """Within this process's affinity and its container's limit."""
    import joblib

    return int(joblib.cpu_count())


def free_memory(root: Path = Path("/")) -> int:
    """In bytes, within the limits of a container or a batch job."""
    free = [int(psutil.virtual_memory().available)]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _VERSIONS:
                own = Path(group.lstrip("/"))
                for each in (own, *own.parents):
                    free += _room(root / "sys/fs/cgroup" / controller / each, controller)
    return max(0, min(free))


def _room(group: Path, controller: str) -> list[int]:
    limit, used, cached = _VERSIONS[controller]
    # No such file, or "max": this group sets no limit.
    with suppress(OSError, ValueError):
        room = int((group / limit).read_text()) - int((group / used).read_text())
        figures = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
        return [room + int(figures.get(cached, 0))]
    return []


def worker_count(free: int, trial_bytes: int = 0) -> int:
    return max(1, min(core_count(), free // (WORKER_BYTES + trial_bytes)))
