"""One GPU's record, from NVML's samples and the journals of the processes that used it."""

import bisect
import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from oomedic.memory.record import DeviceUse, MemoryRecord, Site
from oomedic.memory.replay import REMAINDER, Event, replay, timeline
from oomedic_worker.investigation.meters.card_watch import CardWatch, Use, idle_bytes
from oomedic_worker.investigation.meters.journals import Entry, Journal
from oomedic_worker.investigation.meters.meter import Reading, Run
from oomedic_worker.investigation.meters.nvml import Card
from oomedic_worker.investigation.meters.stacks import Stacks
from oomedic_worker.investigation.meters.torch_history import TorchHistory

_SNAPSHOT_FILE = "snapshot.pickle"
# The probe may report a change this long after it happened.
_LAG_SECONDS = 0.3


@dataclass(frozen=True)
class _User:
    """A process's allocator on this card."""

    journal: Journal
    # As that process counts devices.
    device: int
    rank: int | None
    reserved: list[Entry]

    def all(self, event: str) -> list[Entry]:
        return [entry for entry in self.journal.all(event) if entry["device"] == self.device]

    def reserved_near(self, moment: float) -> int:
        """The most that it may have had reserved, so that no more than is sure counts as other."""
        if moment > self.journal.entries[-1]["time"] + _LAG_SECONDS:
            return 0
        first, last = (
            bisect.bisect(self.reserved, when, key=lambda entry: entry["time"])
            for when in (moment, moment + _LAG_SECONDS)
        )
        return max((e["current"] for e in self.reserved[max(first - 1, 0) : last]), default=0)


def _which(entry: Entry, cards: Sequence[Card]) -> Card | None:
    """By UUID. Where PyTorch gives none that NVML knows, by the process's own list of devices."""
    for card in cards:
        if entry["uuid"] and (card.device.uuid or "").endswith(entry["uuid"]):
            return card
    names = entry["visible"].split(",") if entry["visible"] else [c.visible_as for c in cards]
    name = names[entry["device"]].strip() if entry["device"] < len(names) else None
    return next((card for card in cards if name in (card.visible_as, card.device.uuid)), None)


class CardRecord:
    def __init__(
        self, watch: CardWatch, cards: Sequence[Card], run: Run, ours: Collection[int]
    ) -> None:
        self.watch, self._run, self._ours = watch, run, ours
        self._users = [
            _User(journal, device, entry["rank"], reserved)
            for journal in run.journals
            for entry in journal.all("device")
            if _which(entry, cards) is watch.card
            for device in [entry["device"]]
            for reserved in [[e for e in journal.all("reserved") if e["device"] == device]]
        ]
        ooms = [e for user in self._users for e in user.all("oom") if e["time"] >= run.since]
        # A test may catch an OOM and go on. The one that it died of is the last.
        self.oom = max(ooms, key=lambda e: e["time"]) if ooms and run.out_of_memory else None
        self._uses = sorted([*watch.uses, *self._spikes()])
        self._peak = max(
            [use for use in self._uses if use.time >= run.since] or self._uses,
            key=lambda use: use.used,
        )
        self.headroom = watch.capacity_bytes - self._peak.used
        rise = self._peak.used - watch.before_bytes
        self.touched = bool(self._users) or (rise > idle_bytes(watch.card) and self._unreached())
        self.use = DeviceUse(
            device=watch.card.device,
            before_bytes=watch.before_bytes,
            after_bytes=watch.after_bytes,
            peak_bytes=self._peak.used,
            rank=next((user.rank for user in self._users if user.rank is not None), None),
        )

    def _unreached(self) -> bool:
        """Whether a rise here can be the trial's although no allocator says so."""
        return self.watch.sees_the_trial or not any(j.all("device") for j in self._run.journals)

    def _spikes(self) -> Iterator[Use]:
        """What sampling misses, and the allocator knows: its own peak, and the use at an OOM."""
        capacity = self.watch.capacity_bytes
        for user in self._users:
            for earlier, entry in zip([{"peak": 0}, *user.reserved], user.reserved, strict=False):
                # A peak that changed is a new one, also if the engine has reset the statistic.
                most = entry["peak"] if entry["peak"] != earlier["peak"] else entry["current"]
                yield Use(entry["time"], min(most + self._beside(user, entry["time"]), capacity))
            if not self.watch.card.unified:
                yield from (Use(e["time"], capacity - e["free"]) for e in user.all("oom"))

    def _beside(self, user: _User, moment: float) -> int:
        """What else was surely on the card then: the lesser of just before and just after."""
        uses = self.watch.around(moment - 2 * _LAG_SECONDS)[:1]
        uses += self.watch.around(moment + _LAG_SECONDS)[-1:]
        least = min(use.used - user.reserved_near(use.time) for use in uses)
        return max(least, self.watch.others(moment, self._ours)[0])

    def _outside_torch(self, use: Use) -> int:
        others = self.watch.others(use.time, self._ours)[0]
        return max(use.used - others - sum(u.reserved_near(use.time) for u in self._users), 0)

    def _outside_events(self) -> Iterator[Event]:
        held = 0
        for use in self.watch.uses:
            if change := self._outside_torch(use) - held:
                held += change
                yield Event(use.time - self._run.started, REMAINDER, change)

    def reading(self) -> Reading:
        run, watch, stacks = self._run, self.watch, Stacks(self._run.checkout)
        histories = [
            TorchHistory(user.journal, user.device, stacks, run.started) for user in self._users
        ]
        sources = [history.events for history in histories if history.events]
        if sources:
            sources.append(list(self._outside_events()))
        played = replay(
            list(heapq.merge(*sources, key=lambda event: event.seconds)),
            stacks.all(),
            watch.capacity_bytes,
            since=run.since - run.started,
            active=(run.active[0] - run.started, run.active[1] - run.started),
        )
        others_bytes, others = watch.others(self._peak.time, self._ours)
        record = MemoryRecord(
            meter="gpu",
            capacity_bytes=watch.capacity_bytes,
            peak_bytes=self._peak.used,
            others_bytes=min(others_bytes, self._peak.used),
            others=others,
            timeline=timeline([(use.time - run.started, use.used) for use in self._uses]),
            steps=played.steps,
            freed_bytes=played.freed_bytes,
            rises=played.rises,
            sites=_topped_up(played.sites, self._peak.used - others_bytes),
            requested_bytes=self.oom["requested"] if self.oom else None,
            stranded_bytes=self.oom["stranded"] if self.oom else None,
            outside_torch_bytes=self._outside_at_peak() if self._users else None,
            limits=tuple(self._limits(histories)),
        )
        return Reading(record, self._peak.time, self._snapshot(histories))

    def _outside_at_peak(self) -> int:
        if self.oom and len(self._users) == 1:
            used = self.watch.capacity_bytes - self.oom["free"]
            others = self.watch.others(self.oom["time"], self._ours)[0]
            return int(max(used - others - self.oom["reserved"], 0))
        sampled = [use for use in self.watch.uses if use.time >= self._run.since] or self.watch.uses
        nearly = max(use.used for use in sampled) - idle_bytes(self.watch.card)
        # One sample can fall between an allocation and the probe's word of it.
        return median_low(self._outside_torch(use) for use in sampled if use.used >= nearly)

    def _snapshot(self, histories: Sequence[TorchHistory]) -> Path | None:
        pieces = [(each, each.at_oom) for each in histories if each.at_oom and self.oom]
        pieces += [
            (each, each.fullest)
            for each in sorted(histories, key=lambda each: -len(each.events))
            if each.fullest
        ]
        if not pieces:
            return None
        path = self._run.folder / _SNAPSHOT_FILE
        path.write_bytes(pieces[0][0].snapshot(pieces[0][1]))
        return path

    def _limits(self, histories: Sequence[TorchHistory]) -> Iterator[str]:
        if not any(history.events for history in histories):
            yield (
                "No allocator history of PyTorch's was recorded on this device, so there are no "
                "stacks, and a spike between two samples may be missing."
            )
        if any(history.has_gaps for history in histories):
            yield (
                "The test allocates faster than its history can be read. The stacks are exact at "
                "each snapshot and for the stretch before it, and unknown in between."
            )
        if self.touched and not self.watch.sees_the_trial:
            yield (
                "NVML did not list the trial's processes, as is usual in a container. Others' use "
                "is taken from before and after the run."
            )
        if self.watch.card.unified:
            yield (
                "This GPU shares the host's memory. Its use is read from MemAvailable, which any "
                "process on the machine moves."
            )


def _topped_up(sites: Sequence[Site], own_bytes: int) -> tuple[Site, ...]:
    """The allocator's cache belongs to no stack, and is part of the peak."""
    if not sites:
        return ()
    named = [site for site in sites if site.stack]
    nothing = Site(stack=(), peak_bytes=0, kept_bytes=(0,) * len(sites[0].kept_bytes))
    rest = next((site for site in sites if not site.stack), nothing)
    size = max(own_bytes - sum(site.peak_bytes for site in named), 0)
    named.append(rest.model_copy(update={"peak_bytes": size}))
    return tuple(sorted(named, key=lambda site: -site.peak_bytes))
