"""Finds a trial's processes by the marker in their environment, when their supervisor is gone."""

import contextlib
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path

import psutil

MARKER = "_OOMEDIC_OWNER"
_KILL_SECONDS = 30


def _identity(pid: int) -> str | None:
    """A pid is reused, and a pid with its start time is not. None if it no longer runs."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] in b"ZX" else f"{pid}.{int(fields[19])}"


def _scope() -> str:
    """Where an owner's pid has a meaning: this boot of this machine, and this namespace."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}.{Path('/proc/self/ns/pid').stat().st_ino}.{os.getuid()}"


def new_marker() -> str:
    return f"{_scope()}:{_identity(os.getpid())}:{secrets.token_hex(8)}"


def end_orphans() -> int:
    """Ends the processes of trials whose worker is dead, and returns how many there were."""
    if not Path("/proc/self/ns/pid").exists():
        return 0
    scope = _scope()

    def ownerless(marker: str) -> bool:
        where, _, rest = marker.partition(":")
        owner = rest.partition(":")[0]
        pid = owner.partition(".")[0]
        return where == scope and pid.isdecimal() and _identity(int(pid)) != owner

    return end_marked(ownerless)


def end_marked(chosen: Callable[[str], bool]) -> int:
    """Kills the processes whose marker is chosen, and their descendants, until none is left."""
    ended: set[int] = set()
    deadline = time.monotonic() + _KILL_SECONDS
    while (found := _marked(chosen)) and time.monotonic() < deadline:
        refused = 0
        for process in found:
            try:
                process.kill()
                ended.add(process.pid)
            except psutil.Error:
                refused += 1
        if refused == len(found):
            break
        time.sleep(0.02)
    return len(ended)


def _marked(chosen: Callable[[str], bool]) -> set[psutil.Process]:
    spared = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    found: set[psutil.Process] = set()
    for pid in set(psutil.pids()) - spared:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if chosen(process.environ().get(MARKER, "")):
                found.update([process, *process.children(recursive=True)])
    return found
