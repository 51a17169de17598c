"""The host meter: RLIMIT_DATA is the device, and VmData is its use."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oomedic.memory.events import REMAINDER, Event
from oomedic.memory.pools import mark_pools
from oomedic.memory.record import Device, DeviceUse, MemoryRecord, MeterName, Process
from oomedic.memory.replay import Replay, fastest_growing, replay, replay_totals
from oomedic.sizes import MIB
from oomedic_worker.investigation.meters.capture import read_capture
from oomedic_worker.investigation.meters.census import Census
from oomedic_worker.investigation.meters.holders import read_holders
from oomedic_worker.investigation.meters.journals import Entry, Journal
from oomedic_worker.investigation.meters.meter import Reading, Run
from oomedic_worker.investigation.meters.refusal import refused_stack
from oomedic_worker.investigation.meters.stacks import UNATTRIBUTED, Stacks

# A shell or a compiler that the probe cannot reach is not worth naming unless it is this large.
_NOTABLE_BYTES = 64 * MIB
# Reading a capture is slow, so only these many, which gained this share of the limit, are read.
_MOST_PROCESSES = 8
_LEAST_GROWTH = 0.005
_NO_STACKS = (
    "No stacks were recorded, so growth cannot be traced to a line. The peak is estimated from "
    "VmPeak."
)


class HostMeter:
    name: MeterName = "host"

    def __init__(self, limit_bytes: int) -> None:
        self.devices = (Device(name="host memory (RLIMIT_DATA)", capacity_bytes=limit_bytes),)
        self.environment: dict[str, str] = {}
        self.orders: dict[str, object] = {}

    def wait_until_idle(self, cancelled: Callable[[], bool] | None = None) -> bool:
        return True  # The limit is each process's own, so no other can take from it.

    def watch(
        self, scratch: Path | None = None, cancelled: Callable[[], bool] | None = None
    ) -> "_HostWatch":
        return _HostWatch(self.devices[0])


@dataclass(frozen=True)
class _Measured:
    replay: Replay
    limits: tuple[str, ...] = ()
    slack_bytes: int = 0


class _HostWatch:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._census = Census()

    def sample(self, root: int) -> None:
        self._census.take(root)

    def used_at(self, time: float) -> None:
        return None

    def read(self, run: Run) -> Reading | None:
        measured: dict[int, _Measured] = {}
        fullest = self._fullest(run, measured)
        if fullest is None:
            return None
        capacity, played, limits = self._device.capacity_bytes, fullest.replay, fullest.limits
        missed = [
            Process(pid=member.pid, name=member.name, used_bytes=member.data_bytes)
            for member in self._census.unreached(run.journals)
            if member.data_bytes >= _NOTABLE_BYTES or member.name.startswith("python")
        ]
        outside = max((process.used_bytes or 0 for process in missed), default=0)
        if outside > played.peak_bytes:
            played = Replay(outside, played.peak_seconds)
            limits = (
                "The probe did not reach the fullest process, so it has no stacks, and its peak "
                "is the highest of a few samples a second.",
            )
        peak = min(played.peak_bytes, capacity)
        beside = list(self._beside(run, measured, fullest))
        unread = any(other.rises is None for other in beside)
        record = MemoryRecord(
            meter="host",
            capacity_bytes=capacity,
            peak_bytes=peak,
            slack_bytes=fullest.slack_bytes if played.sites else 0,
            devices=(DeviceUse(device=self._device, peak_bytes=peak),),
            timeline=played.timeline,
            steps=played.steps,
            sites=played.sites,
            rises=played.rises,
            beside=fastest_growing(beside),
            holders=read_holders(run),
            refused_stack=refused_stack(run),
            missed=tuple(missed),
            limits=limits,
            incomplete="a process that grew has no stacks" if unread else None,
        )
        return Reading(mark_pools(record, run.pool), run.started + played.peak_seconds)

    def _beside(
        self, run: Run, known: dict[int, _Measured], fullest: _Measured
    ) -> Iterator[MemoryRecord]:
        """A leak can be in any process that is large enough to hold one."""
        capacity = self._device.capacity_bytes
        for journal in sorted(run.journals, key=_ceiling, reverse=True)[:_MOST_PROCESSES]:
            marks = _readings(journal)
            if not marks or marks[-1]["time"] < run.since:
                continue
            if _ceiling(journal) - marks[0]["data"] < capacity * _LEAST_GROWTH:
                continue
            played = (known.get(id(journal)) or self._measure(journal, run)).replay
            if played.timeline is not fullest.replay.timeline:
                yield MemoryRecord(
                    meter="host",
                    capacity_bytes=capacity,
                    peak_bytes=played.peak_bytes,
                    steps=played.steps,
                    sites=played.sites,
                    rises=played.rises,
                )

    def _fullest(self, run: Run, known: dict[int, _Measured]) -> _Measured | None:
        best: _Measured | None = None
        best_score = peak = 0
        for journal in sorted(run.journals, key=_ceiling, reverse=True):
            marks = _readings(journal)
            gone = not marks or marks[-1]["time"] < run.since
            # Reading a capture is slow, and most processes cannot be the fullest.
            if gone or _ceiling(journal) <= best_score:
                continue
            measured = known[id(journal)] = self._measure(journal, run)
            peak = max(peak, measured.replay.peak_bytes)
            # A fork starts as full as its parent, and only the parent has the stacks for that.
            handicap = self._device.capacity_bytes // 100 if journal.all("forked") else 0
            if best is None or measured.replay.peak_bytes - handicap > best_score:
                best, best_score = measured, measured.replay.peak_bytes - handicap
        return best and replace(best, replay=replace(best.replay, peak_bytes=peak))

    def _measure(self, journal: Journal, run: Run) -> _Measured:
        capacity, stacks = self._device.capacity_bytes, Stacks(run.checkout)
        events: list[Event] = []
        why: tuple[str, ...] = ()
        if journal.all("capture_full"):
            why = ("The test made too many allocations for memray's capture to hold.",)
        elif journal.all("capture"):
            try:
                events = read_capture(journal, stacks, capacity, run.started)
            except (OSError, ValueError, RuntimeError):
                why = ("memray's capture could not be read; its version may not be the worker's.",)
        since = run.since - run.started
        if not events:
            estimated = replay_totals(_estimates(_readings(journal), run.started), since)
            return _Measured(estimated, (*why, _NO_STACKS))
        # memray sees every allocation, so the remainder is the heap's freed space. That fills the
        # limit too, but it differs from run to run, and belongs to no stack.
        live = replay(
            [event for event in events if event.stack != REMAINDER],
            stacks.all(),
            capacity,
            since=since,
            active=(run.active[0] - run.started, run.active[1] - run.started),
        )
        whole = replay_totals(events, since)
        played = replace(live, peak_bytes=whole.peak_bytes, timeline=whole.timeline)
        return _Measured(played, slack_bytes=max(whole.peak_bytes - live.peak_bytes, 0))


def _readings(journal: Journal) -> list[Entry]:
    return [mark for mark in journal.all("mark") if "data" in mark]


def _ceiling(journal: Journal) -> float:
    """No more than this was ever in use. Unknown if the process was killed after its last mark."""
    marks = _readings(journal)
    if not marks or not journal.all("finish"):
        return math.inf
    return int(marks[-1]["peak"] - min(mark["size"] - mark["data"] for mark in marks))


def _estimates(marks: Sequence[Entry], started: float) -> list[Event]:
    """The kernel keeps the peak of all mappings, so a new peak between two marks is not lost."""
    events, used = [], 0
    for earlier, mark in zip([marks[0], *marks], marks, strict=False):
        uses = [mark["data"]]
        if mark["peak"] > earlier["peak"]:
            uncounted = max(each["size"] - each["data"] for each in (earlier, mark))
            uses.insert(0, mark["peak"] - uncounted)
        for use in uses:
            events.append(Event(mark["time"] - started, UNATTRIBUTED, use - used))
            used = use
    return events
