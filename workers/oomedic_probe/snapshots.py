"""Records the history of PyTorch's allocator, and decides when a piece of it is worth its cost."""

from __future__ import annotations

import _thread
import contextlib
import gc
import inspect
import time
from collections.abc import Iterator
from typing import Any

from oomedic_probe import layout
from oomedic_probe.journal import Journal, now
from oomedic_probe.pieces import TRACE_ENTRIES, Packer
from oomedic_probe.presence import Presence

# A snapshot holds the GIL. All but those that were asked for may take this much of the run.
_FREE_SECONDS = 0.2
_SHARE = 0.03
# While the ring has room, the wait for the next is this many times what the last one took.
_WAIT = 50
# Past this many entries the history is only sampled, or a long test's would not fit in the worker.
_MOST_ENTRIES = 500_000
_SAMPLE_ENTRIES = 10_000
# Bound now, because tests freeze and patch the clock.
_CPU_CLOCKS = (time.thread_time, time.process_time)
_paused = False


class Snapshots:
    def __init__(self, torch: Any, journal: Journal, presence: Presence) -> None:
        self._torch, self._journal, self._presence = torch, journal, presence
        self._packer = Packer()
        self._started = self._next = now()
        self._spent, self._worked = 0.0, _CPU_CLOCKS[1]()
        self._changes = self._entries = 0
        self._reason = ""
        memory = torch.cuda.memory
        wanted = {
            "context": "alloc",
            "stacks": "python",
            "max_entries": TRACE_ENTRIES,
            "skip_actions": ["free_requested"],
        }
        inner = getattr(memory, "_record_memory_history_impl", memory._record_memory_history)
        known = inspect.signature(inner).parameters
        memory._record_memory_history(
            "all", **{name: value for name, value in wanted.items() if name in known}
        )

    def consider(self, reason: str, changes: int) -> None:
        """`changes` counts the process's allocations and frees so far."""
        if self._is_due(reason, abs(changes - self._changes)):
            self._changes, self._reason = changes, reason
            self._next = now() + 60  # Stands if the snapshot fails.
            started = _CPU_CLOCKS[0]()
            self._take(reason)
            cost = _CPU_CLOCKS[0]() - started
            self._spent += cost
            self._next = now() + max(cost * _WAIT, (now() - self._started) / 25)

    def _is_due(self, reason: str, unseen: int) -> bool:
        if reason == "asked":
            return unseen > 0
        # On a busy machine the process gets only a part of the time that passes.
        run = min(now() - self._started, _CPU_CLOCKS[1]() - self._worked)
        affordable = self._spent < _FREE_SECONDS + _SHARE * run
        if reason == "oom":
            # An autotuner may catch thousands.
            return affordable or self._reason != "oom"
        filling = unseen > TRACE_ENTRIES * 0.4 and self._entries < _MOST_ENTRIES
        return affordable and unseen > 0 and (filling or now() >= self._next)

    def _take(self, reason: str) -> None:
        most = TRACE_ENTRIES if self._entries < _MOST_ENTRIES else _SAMPLE_ENTRIES
        with _without_collections():
            taken = now()
            with _without_inductor(self._torch), self._presence.calling():
                snapshot = self._torch.cuda.memory._snapshot()
            piece = self._packer.pack(snapshot, most)
            self._entries += sum(map(len, piece["traces"]))
            self._journal.write("piece", layout.HISTORY, reason=reason, taken=taken, **piece)
            del snapshot, piece


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A snapshot's many objects would start one, which is slow and frees the test's garbage."""
    global _paused
    _paused = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        resume_collections()


def resume_collections() -> None:
    """Also for a child that was forked during a snapshot."""
    global _paused
    if _paused:
        _paused = False
        gc.enable()


@contextlib.contextmanager
def _without_inductor(torch: Any) -> Iterator[None]:
    """A snapshot asks whether torch has `_inductor`, and asking imports it, which takes seconds."""
    lazily, thread = torch.__getattr__, _thread.get_ident()

    def find(name: str) -> Any:
        if name == "_inductor" and _thread.get_ident() == thread:
            raise AttributeError(name)
        return lazily(name)

    torch.__getattr__ = find
    try:
        yield
    finally:
        torch.__getattr__ = lazily
