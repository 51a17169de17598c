"""Matches the stacks of two commits, between which lines move and files are renamed."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from oomedic.memory.record import Site
from oomedic.records.result import Shift

_Pair = tuple[Site | None, Site | None]
# A stack that is gone and a new one are the same code if their sizes are this close.
_SAME_SIZE = 0.01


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
