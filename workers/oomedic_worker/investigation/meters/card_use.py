"""Joins NVML's samples of a card with what its allocators held in between.

The two tell of one change a moment apart. So what is outside PyTorch, their difference, keeps its
value for as long as the allocators' changes around a sample can explain that sample.
"""

import bisect
import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from oomedic.sizes import MIB
from oomedic_worker.investigation.meters.segments import Level

# The driver's count and the allocator's may differ this long, and by this much.
_LAG_SECONDS = 0.5
_ROUNDING = 4 * MIB
_INSTANT = 1e-6


class Moment(NamedTuple):
    """The card's use, from this time on."""

    time: float
    reserved: int
    firm: int
    # The trial's own, outside PyTorch.
    outside: int
    others: int

    @property
    def used(self) -> int:
        return self.reserved + self.outside + self.others

    @property
    def needed(self) -> int:
        return self.firm + self.outside + self.others


class Share(NamedTuple):
    """One of NVML's samples, split between the trial and others."""

    time: float
    used: int
    others: int


def combine(uses: Sequence[Share], series: Sequence[list[Level]]) -> list[Moment]:
    levels = _total(series)
    moments = [Moment(0, 0, 0, 0, uses[0].others)]
    changes = _dated(uses, _outside(uses, levels), levels)
    both: tuple[Iterable[Level | Share], ...] = levels, changes
    for each in heapq.merge(*both, key=lambda each: each.time):
        if isinstance(each, Level):
            moments.append(Moment(each.time, each.reserved, each.firm, *moments[-1][3:]))
        else:
            moments.append(Moment(each.time, *moments[-1][1:3], each.used, each.others))
    return [moment for moment in moments if moment.time] or [moments[0]._replace(time=uses[0].time)]


def _index(levels: Sequence[Level], time: float) -> int:
    return max(bisect.bisect(levels, time, key=lambda level: level.time) - 1, 0)


def deaths(
    uses: Sequence[Share], series: Sequence[list[Level]], last_seen: Sequence[float]
) -> dict[int, float]:
    """Returns when each process went, by its index: when the card could no longer hold it."""
    gone: dict[int, float] = {}
    for earlier, use in pairwise(uses):
        silent = [n for n, seen in enumerate(last_seen) if seen < earlier.time and n not in gone]
        if not silent:
            continue
        held = {
            number: max(level.reserved - level.less, 0)
            for number, levels in enumerate(series)
            if number not in gone
            for level in [levels[_index(levels, earlier.time)]]
        }
        lacking = sum(held.values()) - use.used
        for number in sorted(silent, key=lambda number: abs(held[number] - lacking)):
            if lacking > held[number] / 2:
                gone[number] = earlier.time + _INSTANT
                lacking -= held[number]
    return gone


def _total(series: Sequence[list[Level]]) -> list[Level]:
    if len(series) == 1:
        return series[0]
    numbered = ([(level, number) for level in levels] for number, levels in enumerate(series))
    current = [Level(0, 0, 0)] * len(series)
    total = [Level(0, 0, 0)]
    for level, number in heapq.merge(*numbered, key=lambda pair: pair[0].time):
        sums = zip(total[-1][1:], level[1:], current[number][1:], strict=True)
        total.append(Level(level.time, *(whole + new - old for whole, new, old in sums)))
        current[number] = level
    return total


def _outside(uses: Sequence[Share], levels: Sequence[Level]) -> Iterator[int]:
    """Yields, for each sample, what is outside PyTorch. Memory that sleeps makes it negative."""
    steps = [levels[0]]
    steps += [b for a, b in pairwise(levels) if (a.reserved, a[3:]) != (b.reserved, b[3:])]
    exact = [
        use.used - level.reserved if level.is_exact else None
        for use in uses
        for level in [steps[_index(steps, use.time)]]
    ]
    outside = 0
    for use, (now, then) in zip(uses, pairwise([*exact, None]), strict=True):
        first, last = (_index(steps, use.time + lag) for lag in (-_LAG_SECONDS, _LAG_SECONDS))
        possible = [(use.used - level.reserved, level) for level in steps[first : last + 1]]
        if all(abs(value - outside) > _ROUNDING for value, _ in possible):
            least = min(value - level.more for value, level in possible)
            most = max(value + level.less for value, level in possible)
            outside = now if now is not None and now == then else min(max(outside, least), most)
        yield outside


def _dated(
    uses: Sequence[Share], values: Iterator[int], levels: Sequence[Level]
) -> Iterator[Share]:
    """Between two samples, a change is put where PyTorch held least: pools come and go then."""
    was = uses[0]._replace(used=0)
    for use, outside in zip(uses, values, strict=True):
        now = use._replace(used=outside)
        if now[1:] != was[1:]:
            between = levels[_index(levels, was.time) : _index(levels, now.time) + 1]
            sizes = [(level.firm, level.reserved) for level in between]
            number = min(reversed(range(len(between))), key=sizes.__getitem__)
            # A rise waits for the end of that stretch, and a fall comes at its start.
            ends = between[number + 1].time - _INSTANT if number + 1 < len(between) else now.time
            rose = now.used + now.others > was.used + was.others
            yield now._replace(time=max(ends if rose else between[number].time, was.time))
        was = now
