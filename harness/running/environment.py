"""The machine and the libraries that a run's numbers depend on."""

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

from harness.running.capacity import core_count
from harness.running.devices import Runtime, find_gpus
from harness.running.digests import digest, file_digest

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
    """Of its source: a checkout changes without a new version number."""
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
        "trials": "one thread each, oneDNN on",
    }
    variables = {
        name: value
        for name, value in (os.environ | runtime.environment(0, training=True)).items()
        if _LIBRARY_VARIABLE.match(name) and name not in _HARMLESS_VARIABLES
    }
    hardware = [_cpu_info(*keys) for keys in (["flags", "Features"], ["cpu family"], ["model"])]
    cards = sorted(set(find_gpus().values())) if runtime.gpus else []
    # A trial has one thread, so the size of the machine plays no part.
    alike = {key: value for key, value in environment.items() if key not in ("cores", "memory")}
    parts = alike, hardware, cards, versions, variables, _keras_settings(), harness_digest()
    return Machine(environment, digest(parts))
