"""Turns a card's use outside PyTorch into events, and takes an engine's pool out of it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from oomedic.config.pool import Pool
from oomedic.memory.events import REMAINDER, Event
from oomedic.memory.pool_frames import is_pool
from oomedic.memory.record import Frame
from oomedic_worker.investigation.meters.card_use import Moment

# An engine rounds the size that it prints.
_TOLERANCE = 0.03


def is_outside(
    pool: int,
    outside: int,
    events: Iterable[Event],
    stacks: Sequence[tuple[Frame, ...]],
    declared: Pool,
) -> bool:
    """Returns whether there is room for the pool outside, and PyTorch's events do not hold it."""
    if not pool or outside < pool * (1 - _TOLERANCE):
        return False
    live: Counter[int] = Counter()
    for event in events:
        live[event.stack] += event.change
    marked = sum(size for stack, size in live.items() if size and is_pool(stacks[stack], declared))
    return all(abs(size - pool) > pool * _TOLERANCE for size in (marked, *live.values()))


def outside_events(
    moments: Sequence[Moment], started: float, pool: int, pool_stack: int
) -> Iterator[Event]:
    """All above what lay beside the finished pool is put down to the pool, up to its size."""
    built = (each.outside for each in moments if each.outside >= pool * (1 - _TOLERANCE))
    beside = max(next(built, 0) - pool, 0)

    def parts(outside: int) -> dict[int, int]:
        pooled = min(max(outside - beside, 0), pool)
        return {pool_stack: pooled, REMAINDER: max(outside - pooled, 0)}

    for earlier, moment in pairwise(moments):
        if moment.outside != earlier.outside:
            was = parts(earlier.outside)
            for stack, size in parts(moment.outside).items():
                if change := size - was[stack]:
                    activity = 0 if stack == REMAINDER else max(change, 0)
                    yield Event(moment.time - started, stack, change, activity)
