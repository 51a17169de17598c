"""Replays allocations into what a record holds: the peak, its sites, and what each site kept."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from oomedic.memory.events import Event, quantum_bytes
from oomedic.memory.record import Frame, MemoryRecord, Rise, Sample, Site
from oomedic.memory.rises import find_rises
from oomedic.memory.turns import Course

_STEPS = 96
_SAMPLES = 240
_LARGEST_AT_PEAK = 20
_LARGEST_KEPT = 8
_MOST_BESIDE = 7


@dataclass(frozen=True)
class Replay:
    peak_bytes: int
    peak_seconds: float
    timeline: tuple[Sample, ...] = ()
    sites: tuple[Site, ...] = ()
    steps: tuple[float, ...] = ()
    rises: tuple[Rise, ...] | None = None


def replay(
    events: Sequence[Event],
    stacks: Sequence[tuple[Frame, ...]],
    capacity_bytes: int,
    *,
    since: float = -math.inf,
    active: tuple[float, float] = (-math.inf, math.inf),
) -> Replay:
    """The peak is the highest from `since` on. Steps divide the activity within `active`.

    The sites sum to the peak: the one without a stack takes in all that are too small to list.
    """
    if not events:
        return Replay(0, 0.0)
    top, totals = _totals(events, since)
    at_peak: dict[int, int] = defaultdict(int)
    for event in events[: top + 1]:
        at_peak[event.stack] += event.change
    quantum = quantum_bytes(capacity_bytes)
    bounds = _step_bounds(events, quantum, active)
    resizes = _resizes(events, quantum)
    troughs = _troughs(events, bounds, resizes)
    stacks = [*stacks, ()]  # The last is the remainder's.
    window = range(*(sum(event.seconds <= moment for event in events) for moment in active))
    course = Course(events, stacks, window, resizes)
    return replace(
        totals,
        sites=_sites(stacks, at_peak, troughs, quantum),
        steps=tuple(round(events[end - 1].seconds, 4) for end in bounds[1:]),
        rises=find_rises(course, quantum),
    )


def replay_totals(events: Sequence[Event], since: float) -> Replay:
    """Returns only the peak and the timeline."""
    return _totals(events, since)[1] if events else Replay(0, 0.0)


def _totals(events: Sequence[Event], since: float) -> tuple[int, Replay]:
    uses = list(_uses(events))
    first = max(sum(event.seconds < since for event in events) - 1, 0)
    top = max(range(first, len(events)), key=lambda index: uses[index][1])
    return top, Replay(uses[top][1], max(uses[top][0], since), timeline(uses))


def fastest_growing(records: Iterable[MemoryRecord]) -> tuple[MemoryRecord, ...]:
    """Those worth keeping beside the fullest record, with only what shows their growth."""

    def gain(record: MemoryRecord) -> int:
        rises = [rise for rise in record.rises or () if rise.shape in ("growing", "unclear")]
        return sum(rise.after_bytes - rise.before_bytes for rise in rises)

    growing = [each for each in records if gain(each)]
    growing.sort(key=gain, reverse=True)
    return tuple(each.model_copy(update={"timeline": ()}) for each in growing[:_MOST_BESIDE])


def timeline(uses: Sequence[tuple[float, int]]) -> tuple[Sample, ...]:
    """Thins (seconds, bytes), in order of time, to the highest of each interval."""
    if not uses:
        return ()
    start = uses[0][0]
    width = (uses[-1][0] - start) / _SAMPLES or 1.0
    highest: dict[int, tuple[float, int]] = {}
    for use in uses:
        interval = int((use[0] - start) / width)
        if interval not in highest or use[1] > highest[interval][1]:
            highest[interval] = use
    return tuple(
        Sample(seconds=round(seconds, 4), used_bytes=used) for seconds, used in highest.values()
    )


def _uses(events: Iterable[Event]) -> Iterable[tuple[float, int]]:
    used = 0
    for event in events:
        used += event.change
        yield event.seconds, used


def _step_bounds(events: Sequence[Event], quantum: int, active: tuple[float, float]) -> list[int]:
    """Step n is events[bounds[n]:bounds[n + 1]]."""
    ticks = [
        (index, min(event.activity, quantum))
        for index, event in enumerate(events)
        if event.activity and active[0] <= event.seconds <= active[1]
    ]
    total = sum(tick for _, tick in ticks)
    steps = min(_STEPS, total // quantum)
    if not steps:
        return []
    # Without its last half tick, the run ends before the frees that close the test.
    length = (total - quantum / 2) / steps
    bounds, clock = [ticks[0][0]], 0
    for index, tick in ticks:
        clock += tick
        if clock >= length * len(bounds) and len(bounds) <= steps:
            bounds.append(index + 1)
    return bounds


def _resizes(events: Sequence[Event], quantum: int) -> set[int]:
    """The frees that only make room for a larger buffer, such as a workspace that is regrown.

    Scratch that grows with the length looks the same, except that it is the newest when it goes.
    """
    large = [i for i, event in enumerate(events) if abs(event.change) >= quantum]
    # The stacks whose latest large event was an allocation, oldest first.
    holding: dict[int, None] = {}
    resizes = set()
    for index, following in itertools.pairwise(large):
        event, then = events[index], events[following]
        outlived = next(reversed(holding), event.stack) != event.stack
        if outlived and then.stack == event.stack and 0 < -event.change < then.change:
            resizes.add(index)
        holding.pop(event.stack, None)
        if event.change > 0 and event.activity:
            holding[event.stack] = None
    return resizes


def _troughs(
    events: Sequence[Event], bounds: Sequence[int], resizes: Collection[int]
) -> list[dict[int, int]]:
    live: dict[int, int] = defaultdict(int)
    troughs = []
    for start, end in zip([0, *bounds], bounds, strict=False):
        least = dict(live)
        for index, (_, stack, change, _) in enumerate(events[start:end], start):
            live[stack] += change
            if live[stack] < least.get(stack, 0) and index not in resizes:
                least[stack] = live[stack]
        troughs.append({stack: size for stack, size in least.items() if size > 0})
    return troughs[1:]


def _sites(
    stacks: Sequence[tuple[Frame, ...]],
    at_peak: dict[int, int],
    troughs: list[dict[int, int]],
    least: int,
) -> tuple[Site, ...]:
    def largest(sizes: dict[int, int], count: int) -> list[int]:
        named = [stack for stack, size in sizes.items() if size >= least and stacks[stack]]
        return sorted(named, key=lambda stack: -sizes[stack])[:count]

    kept: dict[int, int] = defaultdict(int)
    grown: dict[int, int] = defaultdict(int)
    for number, trough in enumerate(troughs):
        for stack, size in trough.items():
            kept[stack] = max(kept[stack], size)
            if number > len(troughs) // 2:
                grown[stack] = max(grown[stack], size - troughs[len(troughs) // 2].get(stack, 0))
    listed = dict.fromkeys(
        largest(at_peak, _LARGEST_AT_PEAK)
        + largest(kept, _LARGEST_KEPT)
        + largest(grown, _LARGEST_KEPT)
    )

    def rest(sizes: dict[int, int]) -> int:
        return max(sum(size for stack, size in sizes.items() if stack not in listed), 0)

    sites = [
        Site(
            stack=stacks[stack],
            peak_bytes=at_peak.get(stack, 0),
            kept_bytes=tuple(trough.get(stack, 0) for trough in troughs),
        )
        for stack in listed
    ]
    # Python and its imports were there before the test, which cannot be said to have kept them.
    before = rest(troughs[0]) if troughs else 0
    added = tuple(max(rest(trough) - before, 0) for trough in troughs)
    others = Site(stack=(), peak_bytes=rest(at_peak), kept_bytes=added)
    if others.peak_bytes or any(others.kept_bytes):
        sites.append(others)
    return tuple(sorted(sites, key=lambda site: -site.peak_bytes))
