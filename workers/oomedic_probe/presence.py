"""A small shared file, by which others see that a process lives, is stuck, or has answered.

The process holds a lock on it until it dies, which also tells across a container's border.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import time
from collections.abc import Iterator
from pathlib import Path

from oomedic_probe import layout

# The file's bytes: the state of a request, and the number of the call that is under way, or 0.
_REQUEST, _CALL = 0, 1
_ANSWERED, _ASKED, _ANSWERING, _GIVEN_UP = range(4)
_ANSWER_SECONDS = 20
_POLL_SECONDS = 0.01
# Bound now, because tests freeze and patch the clock.
_TIME = (time.monotonic, time.sleep)


class Presence:
    """The process's own side."""

    def __init__(self, stem: str) -> None:
        self.path = Path(stem + layout.PRESENCE)
        self._calls = 0
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            os.ftruncate(descriptor, 2)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The mapping keeps the lock, even if the test closes every descriptor.
            self._shared = mmap.mmap(descriptor, 2)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        self._shared.close()

    @contextlib.contextmanager
    def answering(self) -> Iterator[bool]:
        """Yields whether another process waits for a thorough reading."""
        asked = self._shared[_REQUEST] != _ANSWERED
        if asked:
            self._shared[_REQUEST] = _ANSWERING
        try:
            yield asked
        finally:
            if self._shared[_REQUEST] == _ANSWERING:
                self._shared[_REQUEST] = _ANSWERED

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Marks a call that holds the GIL, so that only the worker can see it hang."""
        self._calls += 1
        self._shared[_CALL] = self._calls % 255 + 1
        try:
            yield
        finally:
            self._shared[_CALL] = 0


def _lives(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


@contextlib.contextmanager
def _living(scratch: Path) -> Iterator[dict[Path, int]]:
    with contextlib.ExitStack() as opened:
        found = {}
        for path in (scratch / layout.PROCESSES).glob(f"*{layout.PRESENCE}"):
            with contextlib.suppress(OSError):
                descriptor = os.open(path, os.O_RDWR)
                opened.callback(os.close, descriptor)
                if _lives(descriptor):
                    found[path] = descriptor
        yield found


def _byte(descriptor: int, position: int) -> int:
    return int.from_bytes(os.pread(descriptor, 1, position), "big")


def calls_under_way(scratch: Path) -> set[tuple[Path, int]]:
    """Returns each living process that is within `calling`, with that call's number."""
    with _living(scratch) as living:
        return {(path, call) for path, each in living.items() if (call := _byte(each, _CALL))}


def ask_others(scratch: Path, own: Presence | None) -> None:
    """Has every other process take a thorough reading. One that hangs is waited for only once."""
    monotonic, sleep = _TIME
    with _living(scratch) as living:
        waiting = [
            descriptor
            for path, descriptor in living.items()
            if not (own and own.path == path) and _byte(descriptor, _REQUEST) != _GIVEN_UP
        ]
        for descriptor in waiting:
            os.pwrite(descriptor, bytes([_ASKED]), _REQUEST)
        deadline = monotonic() + _ANSWER_SECONDS
        while waiting and monotonic() < deadline:
            sleep(_POLL_SECONDS)
            waiting = [d for d in waiting if _lives(d) and _byte(d, _REQUEST) != _ANSWERED]
        for descriptor in waiting:
            os.pwrite(descriptor, bytes([_GIVEN_UP]), _REQUEST)
