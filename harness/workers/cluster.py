"""Workers on a Dask cluster.

Each call is pinned to a Dask worker, which keeps the program that it has traced and gets the data
once. So it is this side that notices a lost worker, and gives its calls to others.
"""

import dataclasses
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

import cloudpickle
from distributed import Client, KilledWorker

from harness.common.folders import scratch_folder
from harness.errors import InputError, cause
from harness.options import Options
from harness.workers import cluster_node
from harness.workers.devices import Runtime
from harness.workers.dispatch import Lost, Workers
from harness.workers.local import start_pool
from harness.workers.machine import Machine, harness_digest
from harness.workers.process import Crash, Library

T = TypeVar("T")

GPU = "GPU"
"""The name of the Dask resource."""
_CONNECT_SECONDS = 10
_LOOK_SECONDS = 1
_LONGEST_WAIT_SECONDS = 1800


@dataclass(eq=False)
class _Member:
    """A Dask worker with an open node."""

    address: str
    node: str
    machine: Machine
    runtime: Runtime
    slots: int
    received: int = 0
    """How many of the run's shipments it has."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cluster(Workers):
    def __init__(self, options: Options, library: Library, say: Callable[[str], None]) -> None:
        super().__init__()
        self.library = library
        self._options = options
        self._say = say
        self._members: dict[str, _Member] = {}
        self._present: set[str] = set()
        self._nodes: list[str] = []
        self._shipments: list[Any] = []
        self._nearby: Workers | None = None
        self._failure: Exception | None = None
        self._ended = threading.Event()
        with ExitStack() as stack:
            self.scratch = stack.enter_context(scratch_folder())
            self._client = stack.enter_context(_connect(str(options.scheduler)))
            stack.callback(self._close_nodes)
            self._uses_gpus: bool | None = {"gpu": True, "cpu": False}.get(options.device)
            if options.device == "gpu" and (workers := self._dask_workers()):
                _require_gpus(workers)
            threading.Thread(target=self._keep_watch, daemon=True).start()
            first = self.slots()[0][0]
            self.runtime, self._main = first.runtime, first.machine
            self.enter_context(stack.pop_all())

    def _dask_workers(self) -> dict[str, Any]:
        identity = self._client.sync(self._client.scheduler.identity, n_workers=-1)
        return dict(sorted(identity["workers"].items()))

    def _keep_watch(self) -> None:
        """Take in the workers that come, and note those that go."""
        touched = time.monotonic()
        try:
            while not self._ended.is_set():
                if time.monotonic() - touched > cluster_node.IDLE_SECONDS / 10:
                    touched = time.monotonic()
                    self._client.run(cluster_node.touch, *self._nodes, on_error="ignore")
                workers = self._dask_workers()
                if workers and self._uses_gpus is None:
                    self._uses_gpus = any(map(_gpus_of, workers.values()))
                self._present = set(workers)
                for address in self._members.keys() - workers.keys():
                    self._members.pop(address, None)
                new = [
                    (address, info)
                    for address, info in workers.items()
                    if address not in self._members and (_gpus_of(info) or not self._uses_gpus)
                ]
                with ThreadPoolExecutor(32) as threads:
                    joined = list(threads.map(lambda each: self._admit(*each), new))
                self._members = self._members | {m.address: m for m in joined if m}
                self._ended.wait(_LOOK_SECONDS)
        except InputError as error:
            self._failure = error
        except Exception as error:
            self._failure = InputError(
                f"--scheduler: the cluster was lost ({cause(error)}). Finished trials are stored."
            )

    def _admit(self, address: str, info: dict[str, Any]) -> _Member | None:
        slots = min(info["nthreads"], _gpus_of(info)) if self._uses_gpus else info["nthreads"]
        device = "gpu" if self._uses_gpus else "cpu"
        self._nodes.append(name := uuid.uuid4().hex)
        place = f"--scheduler: the worker {info['name']}"
        try:
            # By value, so that a worker without the harness can say so.
            opened = self._client.run(
                _opener(),
                name,
                self._options.backend,
                device,
                slots,
                self.library,
                workers=[address],
            )[address]
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        except ImportError as error:
            raise InputError(f"{place} lacks {error.name}. Install the harness there.") from None
        except OSError:
            return None
        machine, runtime, slots, harness = pickle.loads(opened)
        if harness != harness_digest():
            raise InputError(f"{place} has another version of the harness. Install this one there.")
        machine = dataclasses.replace(machine, name=str(info["name"]))
        return _Member(address, name, machine, runtime, slots)

    def slots(self) -> list[tuple[_Member, int]]:
        began, said = time.monotonic(), False
        while not (members := list(self._members.values())) or self._failure:
            waited = time.monotonic() - began
            if self._failure:
                raise self._failure
            if waited > _LONGEST_WAIT_SECONDS:
                raise InputError(f"--scheduler: no worker came in {waited / 60:.0f} minutes.")
            if waited > 5 and not said:
                self._say(f"waiting for a Dask worker{' with a GPU' * bool(self._uses_gpus)}")
                said = True
            time.sleep(0.05)
        every = [(member, slot) for member in members for slot in range(member.slots)]
        return every[: self._options.jobs]

    def exchange(
        self, slot: tuple[_Member, int], call: bytes, limit: float, scope: Hashable
    ) -> Iterator[bytes]:
        replies, crash = self._supplied_call(
            slot[0], cluster_node.exchange, slot[1], call, limit, scope
        )
        yield from replies
        if crash:
            raise crash

    def _supplied_call(self, member: _Member, function: Callable[..., T], *arguments: object) -> T:
        with member.lock:
            for shipment in self._shipments[member.received :]:
                self._call(member, cluster_node.receive, shipment)
                member.received += 1
        return self._call(member, function, *arguments)

    def _call(self, member: _Member, function: Callable[..., T], *arguments: object) -> T:
        future = self._client.submit(
            function,
            member.node,
            *arguments,
            pure=False,
            workers=[member.address],
            resources={GPU: 1} if self._uses_gpus else None,
        )
        with suppress(Lost, KilledWorker, CancelledError):
            while member.address in self._present and not self._failure:
                with suppress(TimeoutError):
                    return cast("T", future.result(timeout=_LOOK_SECONDS))
        future.release()
        if self._members.get(member.address) is member:
            self._members.pop(member.address, None)
        raise Lost

    def machine(self, slot: tuple[_Member, int] | None = None) -> Machine:
        return self._main if slot is None else slot[0].machine

    def for_timing(self) -> nullcontext[Self]:
        return nullcontext(self)

    def call(self, work: Callable[[], T], limit: float | None = None) -> T:
        """Runs `work` in a new process on the report's machine, or on one just like it."""
        for member in list(self._members.values()):
            machine = dataclasses.replace(member.machine, name=self._main.name)
            if machine == self._main:
                with suppress(Lost):
                    call = cloudpickle.dumps(work)
                    return cast(
                        "T",
                        self._supplied_call(member, cluster_node.call_in_new_process, call, limit),
                    )
        raise Crash("could not start: no worker like the first is left")

    def nearby(self) -> Workers:
        if self._nearby is None:
            pool = start_pool(self._options.backend, "cpu", 1, 1, self.library)
            self._nearby = self.enter_context(pool)
        return self._nearby

    def share(self, files: Callable[[], Mapping[str, bytes]]) -> None:
        """Sends the files as a task's result, which workers fetch from each other."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            packed = pickle.dumps(files())
            self._shipments.append(self._client.submit(pickle.loads, packed, pure=False))

    def allow_for(self, trial_bytes: int) -> None:
        """Whoever started the Dask workers chose their threads."""

    def _close_nodes(self) -> None:
        self._ended.set()
        with suppress(Exception):
            self._client.run(
                cluster_node.close,
                *self._nodes,
                on_error="ignore",
                callback_timeout=_CONNECT_SECONDS,
            )


def _connect(address: str) -> Any:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"--scheduler: cannot reach {address} ({cause(error)}). Give the address that "
            "`dask scheduler` prints, as tcp://HOST:8786."
        ) from None


def _gpus_of(info: dict[str, Any]) -> int:
    return int(info["resources"].get(GPU, 0))


def _require_gpus(workers: dict[str, Any]) -> None:
    if not any(map(_gpus_of, workers.values())):
        raise InputError(
            f'--device gpu: no Dask worker has a GPU. Start them with --resources "{GPU}=1".'
        )


def _opener() -> Callable[..., bytes]:
    def open_node(*arguments: Any) -> Any:
        import pickle

        from harness.workers.cluster_node import open_

        return pickle.dumps(open_(*arguments))

    return open_node
