"""One process's allocator on one card: exact where its history reaches, and sampled elsewhere."""

import bisect
import heapq
from collections.abc import Iterator
from itertools import pairwise

from oomedic_worker.investigation.meters.journals import Entry, Journal
from oomedic_worker.investigation.meters.segments import Level
from oomedic_worker.investigation.meters.stacks import Stacks
from oomedic_worker.investigation.meters.torch_history import TorchHistory

# Over a longer time, a reading's peak cannot be matched with what else was on the card.
_LONGEST_READING_SECONDS = 2
# A server is asked for its history just before it is killed, and may work on in between.
_KILL_SECONDS = 2
_UNUSED = {"reserved": 0, "most_reserved": 0, "most_active": 0, "moved": 0, "handed_out": 0}


class Allocator:
    def __init__(
        self, journal: Journal, introduction: Entry, stacks: Stacks, started: float
    ) -> None:
        self.journal = journal
        self.rank: int | None = introduction["rank"]
        self._device = introduction["device"]
        self.history = TorchHistory(journal, self._device, stacks, started)
        self.ooms = self._all("oom")
        self._readings = list(pairwise([_UNUSED, *self._all("allocator")]))
        self.last_seen: float = journal.entries[-1]["time"]

    def _all(self, event: str) -> list[Entry]:
        return [entry for entry in self.journal.all(event) if entry["device"] == self._device]

    def levels(self) -> list[Level]:
        levels = [Level(self.journal.entries[0]["time"], 0, 0)]
        for level in heapq.merge(self.history.levels, self._sampled(), key=lambda each: each.time):
            # A doubt is about the level before it.
            new = level if level.is_exact else Level(*levels[-1][:3], level.more, level.less)
            levels.append(new._replace(time=max(level.time, levels[-1].time)))
        return levels

    def _sampled(self) -> Iterator[Level]:
        gaps = self.history.gaps
        for earlier, reading in self._readings:
            since, time = reading["since"], reading["time"]
            start, end = gaps[bisect.bisect(gaps, since, key=lambda gap: gap[1])]
            if time <= start:
                continue
            reserved, private = reading["reserved"], self.history.idle_private_bytes(time)
            net = reserved - earlier["reserved"]
            if moved := max(reading["moved"] - earlier["moved"], abs(net)):
                yield Level(max(since, start), 0, 0, (moved + net) // 2, (moved - net) // 2)
            if private is None:
                private = reserved if reading["private"] is None else reading["private"]
            firm = min(reading["active"] + reading["stranded"] + private, reserved)
            if time - since < _LONGEST_READING_SECONDS:
                # A peak that changed is a new one, also if the engine has reset the statistic.
                most = [
                    reading[name] * (reading[name] != earlier[name])
                    for name in ("most_reserved", "most_active")
                ]
                yield Level(min(time, end), max(reserved, *most), max(firm, most[1]))
            if time < end:
                yield Level(time, reserved, firm)

    def unrecorded_bytes(self, start: float, until: float) -> int:
        """Returns what was allocated between these times, and after the last piece of history."""
        start = max(start, self.history.gaps[-1][0] + _KILL_SECONDS * self.history.ends_when_asked)
        return sum(
            abs(reading["handed_out"] - earlier["handed_out"])
            for earlier, reading in self._readings
            if reading["time"] > start and reading["since"] < until
        )
