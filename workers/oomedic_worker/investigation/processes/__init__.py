"""Runs a repository's command with a deadline, and leaves no process behind."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from oomedic.errors import InputError, OomedicError
from oomedic_worker.investigation.processes.orphans import MARKER, end_marked, new_marker

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_WATCH_SECONDS = 0.05


class Cancelled(OomedicError):
    """The caller asked for the work to stop, and its processes have ended."""

    def __init__(self, message: str = "the investigation was cancelled") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Ending:
    # As subprocess gives it: a signal is negative. None after the deadline.
    status: int | None
    seconds: float


def run_supervised(
    command: Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str],
    output: Path,
    seconds: float,
    scratch: Path | None = None,
    cancelled: Callable[[], bool] | None = None,
    watch: Callable[[int], None] | None = None,
) -> Ending:
    """Calls `watch` with the tree's root as it runs. `scratch` is deleted if this process dies."""
    marker, started = new_marker(), time.monotonic()
    orders = [str(os.getpid()), str(seconds), str(output.absolute()), str(scratch or "")]
    try:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_SUPERVISOR), *orders, *command],
            cwd=folder,
            # Without SPT_NOENV, an engine that sets its process title erases the marker.
            env={**environment, MARKER: marker, "SPT_NOENV": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command[0]!r}: {error}") from None
    assert supervisor.stdout
    try:
        _attend(supervisor.stdout.fileno(), supervisor.pid, cancelled, watch)
    finally:
        said = supervisor.communicate()[0].decode()
        if not said:
            end_marked(lambda found: found == marker)
    kind, _, detail = said.partition(" ")
    if kind == "unstarted":
        raise InputError(f"cannot run {command[0]!r}: {detail}")
    if kind not in ("exit", "timeout"):
        raise OomedicError(f"the supervisor of {command[0]!r} was killed before it had finished")
    return Ending(int(detail) if detail else None, time.monotonic() - started)


def _attend(
    answer: int,
    root: int,
    cancelled: Callable[[], bool] | None,
    watch: Callable[[int], None] | None,
) -> None:
    poller = select.poll()
    poller.register(answer, select.POLLIN)
    asked = time.monotonic()
    while not poller.poll(_WATCH_SECONDS * 1000):
        if watch:
            watch(root)
        if cancelled and time.monotonic() - asked >= 1:
            asked = time.monotonic()
            if cancelled():
                raise Cancelled
