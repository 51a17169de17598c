"""One process's events, as lines of JSON that are on disk as soon as they happen."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from oomedic_probe import layout


def append(path: str, content: bytes) -> None:
    # Opened for each write: a test may close our descriptor, and reuse its number for its own file.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(descriptor, content)
    finally:
        os.close(descriptor)


# Bound now, because tests freeze and patch the clock.
_CLOCK = (time.time,)


def now() -> float:
    return _CLOCK[0]()


class Journal:
    def __init__(self, scratch: Path) -> None:
        # A pid alone is not enough: it survives exec, and repeats across containers.
        self.stem = str(scratch / layout.PROCESSES / f"{os.getpid()}-{os.urandom(4).hex()}")
        self._faults: set[str] = set()

    def write(self, event: str, suffix: str = layout.JOURNAL, **fields: object) -> None:
        with contextlib.suppress(Exception):
            line = json.dumps({"event": event, "time": now(), **fields}, separators=(",", ":"))
            append(self.stem + suffix, f"{line}\n".encode())

    def limit(self, sentence: str) -> None:
        """Notes, once, something that could not be measured."""
        if sentence not in self._faults:
            self._faults.add(sentence)
            self.write("limit", sentence=sentence)

    @contextlib.contextmanager
    def attempt(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
                return  # The process is at its limit, which is what the trial is there to see.
            # Not the error's text: it may hold the test's data, and this sentence is published.
            self.limit(f"The probe could not {action}: {type(error).__name__}.")
