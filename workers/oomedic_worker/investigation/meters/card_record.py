"""One GPU's record, from NVML's samples and the journals of the processes that used it."""

import bisect
import heapq
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from oomedic.memory.pools import mark_pools
from oomedic.memory.record import DeviceUse, Frame, MemoryRecord, Site
from oomedic.memory.replay import Replay, replay, timeline
from oomedic_worker.investigation.meters.allocator import Allocator
from oomedic_worker.investigation.meters.card_use import Moment, Share, combine, deaths
from oomedic_worker.investigation.meters.card_users import User
from oomedic_worker.investigation.meters.card_watch import CardWatch, idle_bytes
from oomedic_worker.investigation.meters.meter import Reading, Run
from oomedic_worker.investigation.meters.outside import is_outside, outside_events
from oomedic_worker.investigation.meters.segments import Level
from oomedic_worker.investigation.meters.stacks import Stacks

_SNAPSHOT_FILE = "snapshot.pickle"
# In place of the stack of a pool outside PyTorch, during the replay.
_OUTSIDE_POOL = (Frame(path="", line=0),)


class CardRecord:
    def __init__(self, watch: CardWatch, users: Sequence[User], run: Run, *, polled: bool) -> None:
        self.watch, self._run, self._polled = watch, run, polled
        self._stacks = Stacks(run.checkout)
        self._allocators = [Allocator(*user, self._stacks, run.started) for user in users]
        ooms = [oom for each in self._allocators for oom in each.ooms if oom["time"] >= run.since]
        # A test may catch an OOM and go on. The one that it died of is the last.
        self.oom = max(ooms, key=lambda oom: oom["time"]) if ooms and run.out_of_memory else None
        self._moments = self._combine()
        judged = self._moments[max(sum(m.time < run.since for m in self._moments) - 1, 0) :]
        if not watch.card.unified:
            judged += [self._at_oom(oom["time"], oom["free"]) for oom in ooms]
        self._fullest = max(judged, key=lambda moment: moment.needed)
        self._peak_time = max(self._fullest.time, run.since)
        sampled = (use.used for use in watch.uses if use.time >= run.since)
        peak = max(itertools.chain(sampled, (moment.used for moment in judged)))
        self._peak = min(peak, watch.capacity_bytes)
        self._cached = 0 if self._has_blind_gaps else max(self._peak - self._fullest.needed, 0)
        self.headroom = watch.capacity_bytes - self._peak + self._cached
        rise = self._peak - watch.before_bytes
        self.touched = bool(users) or (rise > idle_bytes(watch.card) and self._unreached())
        self.use = DeviceUse(
            device=watch.card.device,
            before_bytes=watch.before_bytes,
            after_bytes=watch.after_bytes,
            peak_bytes=self._peak,
            rank=next((each.rank for each in self._allocators if each.rank is not None), None),
        )

    def _combine(self) -> list[Moment]:
        shares = [
            Share(use.time, use.used - others, others)
            for use in self.watch.uses
            for others in [min(self.watch.others(use.time)[0], use.used)]
        ]
        series = [each.levels() for each in self._allocators]
        last_seen = [each.last_seen for each in self._allocators]
        for number, time in deaths(shares, series, last_seen).items():
            series[number].append(Level(time, 0, 0))
            self._allocators[number].history.end(time)
        return combine(shares, series)

    def _unreached(self) -> bool:
        """Whether a rise here can be the trial's although no allocator says so."""
        return self.watch.sees_the_trial or not any(j.all("device") for j in self._run.journals)

    @property
    def _has_blind_gaps(self) -> bool:
        return not self._polled and any(each.history.has_gaps for each in self._allocators)

    def _at_oom(self, time: float, free: int) -> Moment:
        """The driver says at an OOM what is free, which no sample may have seen."""
        index = bisect.bisect(self._moments, time, key=lambda moment: moment.time)
        was, others = self._moments[max(index - 1, 0)], self.watch.others(time)[0]
        outside = self.watch.capacity_bytes - free - others - was.reserved
        return was._replace(time=time, outside=outside, others=others)

    def reading(self) -> Reading:
        run, watch = self._run, self.watch
        played, pool = self._replay()
        uses = [(moment.time, moment.used) for moment in self._moments] + list(watch.uses)
        record = MemoryRecord(
            meter="gpu",
            capacity_bytes=watch.capacity_bytes,
            peak_bytes=self._peak,
            cached_bytes=self._cached,
            others_bytes=self._fullest.others,
            others=watch.others(self._peak_time)[1],
            timeline=timeline(sorted((t - run.started, min(used, self._peak)) for t, used in uses)),
            steps=played.steps,
            sites=self._sites(played.sites),
            rises=played.rises and tuple(r for r in played.rises if r.stack != _OUTSIDE_POOL),
            outside_torch_bytes=max(self._fullest.outside - pool, 0) if self._allocators else None,
            limits=tuple(self._limits()),
            incomplete=self._why_incomplete(),
        )
        record = mark_pools(record.model_copy(update=self._refusal()), run.pool)
        return Reading(record, self._peak_time, self._snapshot())

    def _refusal(self) -> dict[str, object]:
        if not (oom := self.oom):
            return {}
        refused = next(each for each in self._allocators if oom in each.ooms)
        number = self._stacks.number(map(tuple, oom["stack"]))[0]
        return {
            "requested_bytes": oom["requested"],
            "stranded_bytes": oom["stranded"],
            # A process may have a cap of its own, as vLLM gives itself.
            "free_bytes": max(min(oom["free"], oom["allowed"] - oom["reserved"]), 0),
            "refused_stack": self._stacks.all()[number],
            "in_pytest": bool(refused.journal.all("pytest")),
        }

    def _replay(self) -> tuple[Replay, int]:
        """Also returns the size of the pool that is outside PyTorch at the peak."""
        run, stacks = self._run, self._stacks.all()
        sources = [each.history.events for each in self._allocators if each.history.events]
        pool = run.engine_at(self._peak_time).pool_bytes or 0
        until = self._peak_time - run.started
        earlier = (event for events in sources for event in events if event.seconds <= until)
        if not is_outside(pool, self._fullest.outside, earlier, stacks, run.pool):
            pool = 0
        if sources:
            sources.append(list(outside_events(self._moments, run.started, pool, len(stacks))))
        played = replay(
            list(heapq.merge(*sources, key=lambda event: event.seconds)),
            [*stacks, _OUTSIDE_POOL],
            self.watch.capacity_bytes,
            since=run.since - run.started,
            active=(run.active[0] - run.started, run.active[1] - run.started),
        )
        return played, pool

    def _sites(self, sites: Sequence[Site]) -> tuple[Site, ...]:
        """What the allocator has stranded belongs to no stack, and is part of the need."""
        if not sites:
            return ()
        pooled = {"stack": (), "pool": True}
        named = [
            site.model_copy(update=pooled) if site.stack == _OUTSIDE_POOL else site
            for site in sites
            if site.stack
        ]
        nothing = Site(stack=(), peak_bytes=0, kept_bytes=(0,) * len(sites[0].kept_bytes))
        rest = next((site for site in sites if not site.stack), nothing)
        own = self._peak - self._cached - self._fullest.others
        size = max(own - sum(site.peak_bytes for site in named), 0)
        named.append(rest.model_copy(update={"peak_bytes": size}))
        return tuple(sorted(named, key=lambda site: -site.peak_bytes))

    def _snapshot(self) -> Path | None:
        histories = [each.history for each in self._allocators]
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

    def _why_incomplete(self) -> str | None:
        least = self.watch.capacity_bytes // 400
        recorded = [each for each in self._allocators if each.history.events]
        if not self.touched:
            return "the test used none of the runner's GPUs"
        if not recorded:
            return "no history of PyTorch's allocator was recorded"
        if any(each.unrecorded_bytes(*self._run.active) > least for each in self._allocators):
            return "a process was killed before its last allocations were recorded"
        if self._has_blind_gaps:
            return "the allocator could be read only at the end, when its history was cut short"
        return None

    def _limits(self) -> Iterator[str]:
        if not any(each.history.events for each in self._allocators):
            yield (
                "No allocator history of PyTorch's was recorded on this device, so there are no "
                "stacks, and a spike between two samples may be missing."
            )
        if not self._polled:
            yield "Reading PyTorch's allocator while the test ran made it hang, so it was not."
        elif any(each.history.has_gaps for each in self._allocators):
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
