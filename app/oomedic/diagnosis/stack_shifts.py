"""Matches the stacks of two commits, between which lines move and files are renamed."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from oomedic.memory.record import MemoryRecord, Site
from oomedic.records.result import Shift

_Pair = tuple[Site | None, Site | None]
# A stack that is gone and a new one are the same code if their sizes are this close.
_SAME_SIZE = 0.01
_MOST_SHIFTS = 5


def largest_shifts(before: MemoryRecord, after: MemoryRecord, noise_floor: int) -> list[Shift]:
    """Returns the stacks that grew most, or none if they explain little of the rise in need."""
    shifts = shifts_between(_with_refused(before), _with_refused(after))
    gains = {shift: shift.after_bytes - shift.before_bytes for shift in shifts}
    # What has no stack moves by a few MiB from run to run.
    grown = [s for s in shifts if gains[s] > (noise_floor / 10 if s.stack else noise_floor)]
    was, now = (each.need_bytes + (each.requested_bytes or 0) for each in (before, after))
    if sum(map(gains.__getitem__, grown)) < (now - was) / 4:
        return []
    return sorted(grown, key=lambda shift: -gains[shift])[:_MOST_SHIFTS]


def _with_refused(record: MemoryRecord) -> Sequence[Site]:
    """A request that was refused is in no site, and is often the whole difference."""
    stack, size = record.refused_stack, record.requested_bytes
    if not stack or not size:
        return record.sites
    held = sum(site.peak_bytes for site in record.sites if site.stack == stack)
    others = [site for site in record.sites if site.stack != stack]
    return [*others, Site(stack=stack, peak_bytes=held + size)]


def shifts_between(before: Sequence[Site], after: Sequence[Site]) -> list[Shift]:
    """Each stack's bytes at the two peaks, under its newer lines."""
    groups: dict[tuple[tuple[str, str], ...], tuple[list[Site], list[Site]]]
    groups = defaultdict(lambda: ([], []))
    for side, sites in enumerate((before, after)):
        for site in sorted(sites, key=lambda site: [frame.line for frame in site.stack[::-1]]):
            if site.peak_bytes:
                groups[tuple((f.path, f.function) for f in site.stack)][side].append(site)
    pairs = [pair for old, new in groups.values() for pair in _align(old, new)]
    gone = [old for old, new in pairs if old and not new]
    shifts = []
    for old, new in pairs:
        if new:
            was = old or _take_moved(gone, new)
            size = was.peak_bytes if was else 0
            shifts.append(Shift(stack=new.stack, before_bytes=size, after_bytes=new.peak_bytes))
    return shifts + [Shift(stack=s.stack, before_bytes=s.peak_bytes, after_bytes=0) for s in gone]


def _align(old: Sequence[Site], new: Sequence[Site]) -> tuple[_Pair, ...]:
    """Pairs one function's lines, in their order, so that the fewest bytes change."""

    @cache
    def best(i: int, j: int) -> tuple[int, tuple[_Pair, ...]]:
        moves: list[_Pair] = []
        if i < len(old) and j < len(new):
            moves.append((old[i], new[j]))
        moves += [(site, None) for site in old[i : i + 1]]
        moves += [(None, site) for site in new[j : j + 1]]
        options = []
        for was, now in moves:
            cost, rest = best(i + (was is not None), j + (now is not None))
            change = abs((now.peak_bytes if now else 0) - (was.peak_bytes if was else 0))
            options.append((cost + change, ((was, now), *rest)))
        return min(options, key=lambda option: option[0], default=(0, ()))

    return best(0, 0)[1]


def _take_moved(gone: list[Site], site: Site) -> Site | None:
    functions = [frame.function for frame in site.stack]
    for old in sorted(gone, key=lambda old: abs(old.peak_bytes - site.peak_bytes)):
        same_size = abs(old.peak_bytes - site.peak_bytes) <= site.peak_bytes * _SAME_SIZE
        if same_size or functions == [frame.function for frame in old.stack]:
            gone.remove(old)
            return old
    return None
