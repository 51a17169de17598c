"""One GPU's use over a trial, and how much of it was others'."""

import bisect
import contextlib
import time
from collections.abc import Collection
from typing import NamedTuple

import psutil

from oomedic.memory.record import Process
from oomedic.sizes import MIB
from oomedic_worker.investigation.meters.nvml import Card

# Listing processes is much slower than reading the total.
_LIST_SECONDS = 0.5
# The driver frees a process's memory a moment after the process is gone.
_SETTLE_SECONDS = 5


def idle_bytes(card: Card) -> int:
    """Up to this much, as a display server takes, is no one's work."""
    return max(card.device.capacity_bytes // 100, 256 * MIB)


class Use(NamedTuple):
    time: float
    used: int


class CardWatch:
    def __init__(self, card: Card) -> None:
        self.card = card
        self.uses: list[Use] = []
        self._lists = [(time.time(), card.processes())]
        # Each listed pid that this machine shows: its name, and whether it is in the trial's tree.
        self._known: dict[int, tuple[str, bool]] = {}
        self._learn(root=None)
        # What was there before is not the trial's, even if one of its processes gets that number.
        self._known = dict.fromkeys(self._lists[0][1], ("", False)) | self._known
        # What a card shares with the host is in part the system's, as a driver's reserve is.
        self._system = 0
        if card.unified:
            listed = sum(size or 0 for size in self._lists[0][1].values())
            self._system = max((card.used_bytes() or 0) - listed, 0)
        self.capacity_bytes = card.device.capacity_bytes - card.reserved_bytes - self._system
        self.before_bytes = self.after_bytes = self._read() or 0

    def _read(self) -> int | None:
        if (used := self.card.used_bytes()) is None:
            return None
        self.uses.append(Use(time.time(), max(used - self._system, 0)))
        return self.uses[-1].used

    def _learn(self, root: int | None) -> None:
        for pid in self._lists[-1][1].keys() - self._known.keys():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                self._known[pid] = process.name(), any(p.pid == root for p in process.parents())

    def sample(self, root: int) -> None:
        earlier = self.uses[-1].used if self.uses else 0
        moved = abs((self._read() or earlier) - earlier) > idle_bytes(self.card)
        if moved or time.time() - self._lists[-1][0] >= _LIST_SECONDS:
            self._lists.append((time.time(), self.card.processes()))
            self._learn(root)

    def settle(self) -> None:
        deadline = time.monotonic() + _SETTLE_SECONDS
        while (used := self._read()) is not None:
            self.after_bytes = used
            if used <= self.before_bytes + idle_bytes(self.card) or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        self._lists.append((time.time(), self.card.processes()))
        self._learn(root=None)

    def around(self, moment: float) -> list[Use]:
        """The last use read before the moment, and the first after it."""
        index = bisect.bisect(self.uses, moment, key=lambda use: use.time)
        return self.uses[max(index - 1, 0) : index + 1]

    @property
    def sees_the_trial(self) -> bool:
        """Whether NVML's pids mean what ours do. In a container they often do not."""
        return any(ours for _, ours in self._known.values())

    def others(self, moment: float, ours: Collection[int]) -> tuple[int, tuple[Process, ...]]:
        """What others held at that moment. `ours` are pids known to be the trial's."""
        if self.sees_the_trial:
            index = bisect.bisect(self._lists, moment + 0.01, key=lambda entry: entry[0])
            listed = self._foreign(self._lists[max(index - 1, 0)][1], ours)
            # What NVML puts down to no process, such as a display, is taken to have stayed.
            unlisted = self.before_bytes - sum(size or 0 for size in self._lists[0][1].values())
            return max(unlisted, 0) + sum(each.used_bytes or 0 for each in listed), listed
        first, last = self._lists[0][1], self._lists[-1][1]
        # Memory that outlasts the trial with no new process to hold it is not put down to others.
        arrived = last.keys() - first.keys() and self.after_bytes > self.before_bytes
        listed = tuple(Process(pid=pid, used_bytes=size) for pid, size in (last | first).items())
        return self.after_bytes if arrived else self.before_bytes, listed

    def _foreign(self, listed: dict[int, int | None], ours: Collection[int]) -> tuple[Process, ...]:
        return tuple(
            Process(pid=pid, name=name, used_bytes=size)
            for pid, size in listed.items()
            for name, in_tree in [self._known.get(pid, ("", False))]
            if not in_tree and pid not in ours
        )

    def trial_processes(self) -> list[Process]:
        return [
            Process(
                pid=pid,
                name=name,
                used_bytes=max(listed.get(pid) or 0 for _, listed in self._lists) or None,
            )
            for pid, (name, ours) in self._known.items()
            if ours
        ]
