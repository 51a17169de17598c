"""Keeps track of a trial's processes from outside, to know which of them the probe missed."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from oomedic_worker.investigation.meters.journals import Journal

_SECONDS = 0.25


@dataclass(frozen=True)
class Member:
    pid: int
    # As the process knows itself, which differs inside a container.
    own_pid: int
    name: str
    # The most private, writable memory that it was seen to have.
    data_bytes: int


class Census:
    def __init__(self) -> None:
        self.members: dict[int, Member] = {}
        self._next = time.monotonic() + _SECONDS

    def take(self, root: int) -> None:
        if (started := time.monotonic()) < self._next:
            return
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(root).children(recursive=True):
                with contextlib.suppress(OSError, KeyError):
                    self._count(process.pid)
        # On a machine with thousands of processes, one count takes a while.
        self._next = time.monotonic() + max(_SECONDS, (time.monotonic() - started) * 20)

    def _count(self, pid: int) -> None:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
        status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        data = int(status["VmData"].split()[0]) * 1024
        earlier = self.members.get(pid)
        self.members[pid] = Member(
            pid=pid,
            own_pid=int(status.get("NSpid", str(pid)).split()[-1]),
            name=status["Name"],
            data_bytes=max(data, earlier.data_bytes if earlier else 0),
        )

    def unreached(self, journals: Iterable[Journal]) -> list[Member]:
        reached = {journal.pid for journal in journals}
        return [member for member in self.members.values() if member.own_pid not in reached]
