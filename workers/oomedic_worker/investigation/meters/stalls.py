"""Notices a probe that hangs in PyTorch's allocator, which its own process cannot."""

import time
from collections.abc import Callable
from pathlib import Path

from oomedic_probe.presence import calls_under_way

# The longest call, a snapshot, takes well under a second of CPU time.
STALL_SECONDS = 15
_CHECK_SECONDS = 1


class StallWatch:
    def __init__(self, scratch: Path, stalled: Callable[[], None]) -> None:
        self._scratch, self._stalled = scratch, stalled
        self._since: dict[tuple[Path, int], float] = {}
        self._next = 0.0

    def check(self) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + _CHECK_SECONDS
            self._since = {c: self._since.get(c, now) for c in calls_under_way(self._scratch)}
            if any(now - since >= STALL_SECONDS for since in self._since.values()):
                self._stalled()
