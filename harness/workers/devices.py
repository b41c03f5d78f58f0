"""The backend and the device that workers compute on, and the environment that selects them."""

import os
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec

from harness.errors import InputError
from harness.options import Backend

# Thread count and oneDNN change rounding, so trials never take them from the environment.
TRAINING_SETTINGS = {
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PJRT_NPROC": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false --xla_gpu_deterministic_ops=true",
    # glibc would hand each large tensor back to the kernel, and fault it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
}


@dataclass(frozen=True)
class BackendFacts:
    """What must be known of a backend without importing it. Its adapter does the rest."""

    remedy: str
    """What to do where it is not installed."""
    needed: tuple[str, ...]
    """Those of Keras's optional libraries that this backend cannot do without."""
    unused: tuple[str, ...]
    """The other backends that Keras would import, and that only the user's code could need."""
    one_thread: tuple[tuple[str, object], ...]
    """The environment variables that give a step one thread."""
    eager_without_xla: bool


BACKENDS: dict[Backend, BackendFacts] = {
    "tensorflow": BackendFacts(
        remedy="Install it, or use --backend jax.",
        needed=(),
        unused=(),
        one_thread=(("TF_NUM_INTRAOP_THREADS", 1), ("TF_NUM_INTEROP_THREADS", 1)),
        eager_without_xla=False,
    ),
    "jax": BackendFacts(
        remedy="Install the jax extra.",
        needed=("jax", "scipy"),
        unused=("tensorflow",),
        one_thread=(("PJRT_NPROC", 1),),
        eager_without_xla=True,
    ),
}


@dataclass(frozen=True)
class Runtime:
    backend: Backend = "tensorflow"
    gpus: tuple[str, ...] = ()
    """One for each worker, as CUDA_VISIBLE_DEVICES names them. With none, workers use the CPU."""
    gpu_name: str | None = None
    unused_gpu: str | None = None
    """Where the machine has a GPU and the run does not use it, a sentence that says so."""

    def environment(self, worker: int, training: bool) -> dict[str, str]:
        settings = {
            "KERAS_BACKEND": self.backend,
            "TF_CPP_MIN_LOG_LEVEL": os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3"),
        }
        if self.gpus:
            # Both backends would otherwise take most of the card's memory at once.
            settings |= {
                "CUDA_VISIBLE_DEVICES": self.gpus[worker],
                "TF_FORCE_GPU_ALLOW_GROWTH": "true",
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            }
        else:
            settings |= {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
        if training:
            settings |= TRAINING_SETTINGS
            # The user's flags may say where CUDA is; where both give a flag, the later one counts.
            settings["XLA_FLAGS"] = (
                f"{os.environ.get('XLA_FLAGS', '')} {settings['XLA_FLAGS']}".strip()
            )
        return settings


def require_installed(backend: Backend) -> None:
    if find_spec(backend) is None:
        raise InputError(f"--backend: {backend} is not installed. {BACKENDS[backend].remedy}")


def find_gpus() -> dict[str, str]:
    """Returns the names of the NVIDIA cards in reach, by their CUDA_VISIBLE_DEVICES id."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listed = subprocess.run(
            query, capture_output=True, text=True, timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    cards = [line.split(", ", 2) for line in listed.splitlines() if line.count(", ") >= 2]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return {uuid: name for _, uuid, name in cards}
    found = {}
    for entry in map(str.strip, allowed.split(",")):
        names = [
            name
            for index, uuid, name in cards
            if entry == index or entry.startswith("MIG-") or (entry[:4] == "GPU-" and entry in uuid)
        ]
        if not names:
            # As CUDA does: nothing after an entry such as -1 counts.
            break
        found[entry] = names[0]
    return found
