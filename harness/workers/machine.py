"""The machine that numbers depend on: its size, its processor and its libraries."""

import json
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from harness.common.digests import digest, file_digest
from harness.workers.devices import Runtime, find_gpus

WORKER_BYTES = 600 << 20
"""With its libraries and a small model."""

# A control group's limit, its use, and the part of that which is only cached files.
_VERSIONS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def core_count() -> int:
    """Counts the cores within this process's affinity and its container's limit."""
    import joblib

    return int(joblib.cpu_count())


def free_memory(root: Path = Path("/")) -> int:
    """Returns the free bytes, within the limits of a container or a batch job."""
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


_COMPUTING_LIBRARIES = (
    *("tensorflow", "keras", "jax", "jaxlib", "numpy", "scipy", "scikit-learn", "ml-dtypes"),
    *("nvidia-cudnn-cu12", "nvidia-cublas-cu12"),
)
_LIBRARY_VARIABLE = re.compile(
    r"(TF|XLA|KERAS|JAX|PJRT|ONEDNN|DNNL|MKL|OMP|OPENBLAS|NPY|NVIDIA_TF32|CUDNN|CUBLAS)_"
)
_HARMLESS_VARIABLES = ("TF_CPP_MIN_LOG_LEVEL", "KERAS_HOME")
_KERAS_DEFAULTS = {"floatx": "float32", "epsilon": 1e-7, "image_data_format": "channels_last"}


@dataclass(frozen=True)
class Machine:
    environment: dict[str, str]
    """As a report shows it."""
    fingerprint: str
    """The same wherever a trial gives the same numbers."""
    name: str = "local"

    @property
    def place(self) -> str:
        """What a trial records."""
        device = self.environment["device"]
        return f"{self.name} ({self.environment['processor'] if device == 'cpu' else device})"


def _cpu_info(*keys: str) -> str:
    info = Path("/proc/cpuinfo")
    line = rf"^(?:{'|'.join(keys)})\s*: (.*)"
    found = re.search(line, info.read_text(), re.MULTILINE) if info.is_file() else None
    return found[1] if found else ""


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "none"


def _keras_settings() -> list[object]:
    """Keras writes its defaults there when it is first imported, which changes nothing."""
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    saved = {}
    with suppress(OSError, ValueError):
        saved = json.loads((home / "keras.json").read_bytes())
    return [saved.get(key, default) for key, default in _KERAS_DEFAULTS.items()]


@cache
def harness_digest() -> str:
    """Hashes the harness's source, since a checkout changes without a new version number."""
    return digest([file_digest(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))])


def describe_machine(runtime: Runtime) -> Machine:
    versions = {name: _version(name) for name in ("training-harness", *_COMPUTING_LIBRARIES)}
    shown = ("training-harness", runtime.backend, "keras", "numpy", "scikit-learn")
    processor = _cpu_info("model name", "CPU part") or platform.processor() or platform.machine()
    environment = {
        "processor": processor,
        "cores": str(core_count()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: versions[name] for name in shown},
        "backend": runtime.backend,
        "device": runtime.gpu_name or "cpu",
        "trials": "threads by rule, oneDNN on",
    }
    variables = {
        name: value
        for name, value in (os.environ | runtime.environment(0, training=True)).items()
        if _LIBRARY_VARIABLE.match(name) and name not in _HARMLESS_VARIABLES
    }
    hardware = [_cpu_info(*keys) for keys in (["flags", "Features"], ["cpu family"], ["model"])]
    cards = sorted(set(find_gpus().values())) if runtime.gpus else []
    # A trial's key holds its threads, so the size of the machine plays no further part.
    alike = {key: value for key, value in environment.items() if key not in ("cores", "memory")}
    parts = alike, hardware, cards, versions, variables, _keras_settings(), harness_digest()
    return Machine(environment, digest(parts))
