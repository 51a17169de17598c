"""One GPU's use over a trial, and how much of it was others'."""

import bisect
import contextlib
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

import psutil

from oomedic.errors import OomedicError
from oomedic.memory.record import Process
from oomedic.sizes import MIB
from oomedic_worker.investigation.meters.nvml import Card
from oomedic_worker.investigation.processes import Cancelled

# Listing processes is much slower than reading the total.
_LIST_SECONDS = 0.5
# The driver frees a process's memory after the process is gone, which can take minutes.
_RELEASE_SECONDS = 300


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
        self._ours: Collection[int] = ()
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

    def settle(self, ours: Collection[int], contexts: int, cancelled: Callable[[], bool]) -> None:
        """Waits until the card is rid of the trial, or the next would take it for a neighbour.

        `ours` are pids known to be the trial's, and at most `contexts` of its processes used CUDA.
        """
        self._ours, started = ours, time.monotonic()
        while (used := self._read()) is not None:
            self.after_bytes = used
            self._lists.append((time.time(), self.card.processes()))
            self._learn(root=None)
            if used <= self.before_bytes + idle_bytes(self.card) or not self._may_be_ours(contexts):
                return
            if time.monotonic() - started >= _RELEASE_SECONDS:
                if self.sees_the_trial and self._own_listed():
                    raise OomedicError(
                        f"GPU {self.card.visible_as} still holds the memory of a trial that "
                        f"ended {_RELEASE_SECONDS // 60} minutes ago"
                    )
                return
            if cancelled():
                raise Cancelled
            time.sleep(0.1)

    def _own_listed(self) -> bool:
        listed = self._lists[-1][1]
        return len(self._foreign(listed)) < len(listed)

    def _may_be_ours(self, contexts: int) -> bool:
        """Returns whether memory that has outlasted the trial may yet be released."""
        first, last = self._lists[0][1], self._lists[-1][1]
        listed = sum(filter(None, last.values())) - sum(filter(None, first.values()))
        unlisted = self.after_bytes - self.before_bytes - listed
        if unlisted > idle_bytes(self.card) and not self.card.unified:
            return True
        if self.sees_the_trial:
            return self._own_listed()
        # In a container the pids tell nothing. Once enough of them have gone, the rest are others.
        came = {pid for _, pids in self._lists for pid in pids} - first.keys()
        return len(came - last.keys()) < min(max(contexts, 1), len(came))

    def around(self, moment: float) -> list[Use]:
        """The last use read before the moment, and the first after it."""
        index = bisect.bisect(self.uses, moment, key=lambda use: use.time)
        return self.uses[max(index - 1, 0) : index + 1]

    @property
    def sees_the_trial(self) -> bool:
        """Whether NVML's pids mean what ours do. In a container they often do not."""
        return any(ours for _, ours in self._known.values())

    def others(self, moment: float) -> tuple[int, tuple[Process, ...]]:
        """After `settle`: what others held at that moment."""
        if self.sees_the_trial:
            index = bisect.bisect(self._lists, moment + 0.01, key=lambda entry: entry[0])
            listed = self._foreign(self._lists[max(index - 1, 0)][1])
            # What NVML puts down to no process, such as a display, is taken to have stayed.
            unlisted = self.before_bytes - sum(size or 0 for size in self._lists[0][1].values())
            return max(unlisted, 0) + sum(each.used_bytes or 0 for each in listed), listed
        first, last = self._lists[0][1], self._lists[-1][1]
        # Memory that outlasts the trial with no new process to hold it is not put down to others.
        arrived = last.keys() - first.keys() and self.after_bytes > self.before_bytes
        listed = tuple(Process(pid=pid, used_bytes=size) for pid, size in (last | first).items())
        return self.after_bytes if arrived else self.before_bytes, listed

    def _foreign(self, listed: dict[int, int | None]) -> tuple[Process, ...]:
        return tuple(
            Process(pid=pid, name=name, used_bytes=size)
            for pid, size in listed.items()
            for name, in_tree in [self._known.get(pid, ("", False))]
            if not in_tree and pid not in self._ours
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
