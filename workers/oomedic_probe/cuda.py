"""The GPU meter's side in the test: PyTorch's allocator, once the test itself starts CUDA.

Reading the allocator waits for its mutex while holding the GIL. If another thread holds that mutex
in cudaFree, and the device waits for a host callback in Python, the process hangs. Nothing in it
can help then, so the worker watches each call, and starts the trial again with fewer readings.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from oomedic_probe.holders import watch_for_errors
from oomedic_probe.imports import find_with_others
from oomedic_probe.journal import now
from oomedic_probe.snapshots import Snapshots, resume_collections

if TYPE_CHECKING:
    from oomedic_probe.session import Session

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


class _AfterImport:
    """Calls back when the test has imported a module. The probe never imports torch itself."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback = name, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = find_with_others(self, name) if name == self._name else None
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self._callback(module)

            loader.exec_module = exec_module
        return spec


class CudaProbe:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._readings = session.orders.get("readings", "often")
        self._torch: Any = None
        self.forked()
        watch_for_errors(session, "cuda", contextlib.nullcontext)
        if "torch" in sys.modules:
            self._queue(sys.modules["torch"])
        else:
            sys.meta_path.insert(0, _AfterImport("torch", self._queue))

    def forked(self) -> None:
        """A child cannot use its parent's CUDA. If there was none, it inherits the queued call."""
        resume_collections()
        self._armed = False
        # The OOM observer and the sampling thread both read.
        self._lock = _thread.RLock()
        self._snapshots: Snapshots | None = None
        self._statistics: dict[int, dict[str, Any]] = {}
        self._introduced: set[int] = set()
        self._read_at = 0.0

    def begin(self) -> None:
        """There is nothing to record before CUDA starts."""

    def stop(self) -> None:
        self._armed = False

    def _queue(self, torch: Any) -> None:
        with self._session.journal.attempt("attach to PyTorch"):
            self._torch = torch
            torch.cuda._lazy_call(self._arm)

    def _arm(self) -> None:
        """Runs within CUDA's initialisation, where an exception would fail the test."""
        journal = self._session.journal
        journal.write("cuda")
        if self._readings == "never":
            return
        with journal.attempt("watch the allocator"):
            presence = self._session.listen()
            self._read_at, self._armed = now(), True
            self._torch._C._cuda_attach_out_of_memory_observer(self._out_of_memory)
            if self._session.orders["stacks"]:
                self._snapshots = Snapshots(self._torch, journal, presence)

    def mark(self, thorough: bool) -> None:
        wanted = thorough or self._readings == "often"
        if wanted and self._armed and self._torch.cuda.is_initialized():
            with self._lock:
                changes = self._read_statistics()
                if self._snapshots:
                    self._snapshots.consider("asked" if thorough else "periodic", changes)

    def _read(self, device: int) -> dict[str, Any]:
        """This makes no CUDA context, as mem_get_info would."""
        with self._session.listen().calling():
            statistics: dict[str, Any] = self._torch.cuda.memory_stats_as_nested_dict(device)
        return statistics

    def _read_statistics(self) -> int:
        """Journals what has changed, and returns the number of allocations and frees so far."""
        since, self._read_at, changes = self._read_at, now(), 0
        for device in range(self._torch.cuda.device_count()):
            statistics = self._read(device)
            blocks = statistics["allocation"]["all"]
            changes += blocks["allocated"] + blocks["freed"]
            figures = _figures(statistics)
            used = device in self._statistics or figures["most_reserved"]
            if used and figures != self._statistics.get(device):
                self._statistics[device] = figures
                self._introduce(device)
                self._session.journal.write("allocator", device=device, since=since, **figures)
        return changes

    def _introduce(self, device: int) -> None:
        if device not in self._introduced:
            self._introduced.add(device)
            uuid = getattr(self._torch.cuda.get_device_properties(device), "uuid", None)
            ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
            self._session.journal.write(
                "device",
                device=device,
                uuid=str(uuid) if uuid else None,
                visible=os.environ.get("CUDA_VISIBLE_DEVICES"),
                rank=next((int(rank) for rank in ranks if rank.isdigit()), None),
            )

    def _out_of_memory(self, device: int, requested: int, allowed: int, free: int) -> None:
        """Runs before the stack unwinds, also for an OOM that the test goes on to catch."""
        journal = self._session.journal
        with journal.attempt("record an OOM"), self._lock:
            if not self._armed:
                return
            self._introduce(device)
            figures = _figures(self._read(device))
            journal.write(
                "oom",
                device=device,
                requested=requested,
                allowed=allowed,
                free=free,
                reserved=figures["reserved"],
                stranded=figures["stranded"],
                stack=_stack(sys._getframe().f_back),
            )
            changes = self._read_statistics()
            if self._snapshots:
                self._snapshots.consider("oom", changes)


def _figures(statistics: dict[str, Any]) -> dict[str, Any]:
    reserved, active = (statistics[name]["all"] for name in ("reserved_bytes", "active_bytes"))
    pools = statistics.get("reserved_bytes_by_private_pools")
    return {
        "reserved": reserved["current"],
        "most_reserved": reserved["peak"],
        "active": active["current"],
        "most_active": active["peak"],
        "stranded": statistics["inactive_split_bytes"]["all"]["current"],
        "private": None if pools is None else sum(p["all"]["current"] for p in pools.values()),
        # Running totals: taken from the device or given back to it, and handed to the test.
        "moved": reserved["allocated"] + reserved["freed"],
        "handed_out": active["allocated"],
    }


def _stack(frame: FrameType | None) -> list[tuple[str, int, str]]:
    frames = []
    while frame:
        frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return frames
