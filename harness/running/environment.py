"""The machine and the libraries that a run's numbers depend on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from harness.running.devices import Runtime
from harness.running.pool import core_count


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = (
        re.search(r"(?:model name|CPU part)\s*: (.*)", info.read_text()) if info.is_file() else None
    )
    return named[1] if named else platform.processor() or platform.machine()


def describe_environment(runtime: Runtime) -> dict[str, str]:
    libraries = ("training-harness", runtime.backend, "keras", "numpy", "scikit-learn")
    return {
        "processor": _processor(),
        "cores": str(core_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: version(name) for name in libraries},
        "backend": runtime.backend,
        "device": runtime.gpu_name or "cpu",
        "trials": "one thread each, oneDNN on",
    }
