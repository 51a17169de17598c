"""Finds the loop in which a stack allocates, and what the stack keeps from one turn to the next.

No meter sees a loop. But a stack's turns are separated by the allocations of other stacks, and the
frames that it shares with those lead down to the loop's own.
"""

import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from oomedic.memory.events import REMAINDER, Event
from oomedic.memory.record import Frame
from oomedic.memory.roles import sets_up

# One or two allocations are events; three make a trend.
LEAST_TURNS = 3


@dataclass(frozen=True)
class Loop:
    """Positions are indexes into `Course.work`."""

    stack: int
    # The loop is in this frame, counted from the outermost.
    depth: int
    # The positions of each turn's first and last allocation.
    turns: tuple[tuple[int, int], ...]
    # The least that the stack held before each turn, and what it held after the last.
    kept: tuple[int, ...]
    # The position at which the run, or the engine that the loop belongs to, ends.
    end: int


class Course:
    """A run's events, indexed for questions about one stack at a time."""

    def __init__(
        self,
        events: Sequence[Event],
        stacks: Sequence[tuple[Frame, ...]],
        window: range,
        resizes: Collection[int],
    ) -> None:
        """`resizes` are frees that only make room for a larger block."""
        self.events, self.stacks = events, stacks
        # The events in which the test's own work allocated, and their stacks.
        self.work = [index for index in window if events[index].activity]
        self.workers = [events[index].stack for index in self.work]
        self._window = window
        self._totals = list(accumulate(e.change * (e.stack != REMAINDER) for e in events))
        self._freed = list(
            accumulate(max(e.activity - e.change, 0) * (e.stack != REMAINDER) for e in events)
        )
        # By stack: its events, and what it held after each.
        self._indexes: dict[int, list[int]] = defaultdict(lambda: [-1])
        self._levels: dict[int, list[int]] = defaultdict(lambda: [0])
        self.positions: dict[int, list[int]] = defaultdict(list)
        live: dict[int, int] = defaultdict(int)
        for index, (_, stack, change, _) in enumerate(events):
            live[stack] += change
            if index not in resizes:
                self._indexes[stack].append(index)
                self._levels[stack].append(live[stack])
        for position, stack in enumerate(self.workers):
            self.positions[stack].append(position)
        numbers: dict[Frame, int] = {}
        # Outermost first, and as numbers, which compare faster than frames.
        self.paths = {
            stack: tuple(numbers.setdefault(frame, len(numbers)) for frame in stacks[stack][::-1])
            for stack in (*self.positions, REMAINDER)
        }
        self._setting_up = {stack for stack in self.positions if any(map(sets_up, stacks[stack]))}

    def levels(self, stack: int, after: int, before: int) -> list[int]:
        """Returns all that the stack held from one event up to, but without, another."""
        indexes = self._indexes[stack]
        first, last = bisect.bisect_right(indexes, after), bisect.bisect_left(indexes, before)
        return self._levels[stack][first - 1 : max(first, last)]

    def changes(self, stack: int, after: int, before: int) -> list[int]:
        """Returns the indexes of the stack's events between two others."""
        indexes = self._indexes[stack]
        return indexes[bisect.bisect_right(indexes, after) : bisect.bisect_left(indexes, before)]

    def work_done(self, index: int) -> int:
        """Returns the position of the first allocation after an event."""
        return bisect.bisect(self.work, index)

    def least_total(self, after: int, before: int) -> int:
        """Returns the least that all stacks held together between two positions."""
        return min(self._totals[self.work[after] : self.work[before]])

    def allocated(self, first: int, end: int, *, besides: int) -> int:
        """Returns the bytes that all stacks but one allocated from a position up to another."""
        events = (self.events[index] for index in self.work[first:end])
        return sum(event.activity for event in events if event.stack != besides)

    def turnover(self, first: int, last: int) -> tuple[int, int]:
        """Returns the bytes that all stacks gained, and that they freed, from first to last."""
        start, end = self.work[first], self.work[last]
        gained = self._totals[end] - self._totals[start] + self.events[start].change
        return gained, self._freed[end] - self._freed[start]

    def held_on_entry(self, stack: int) -> list[int]:
        """Returns what the stack held before each of its allocations."""
        indexes = (self.work[position] for position in self.positions[stack])
        return [self.levels(stack, index - 1, index)[0] for index in indexes]

    def loop(self, stack: int) -> Loop:
        """Returns the outermost loop with enough turns, in the life of one engine."""
        positions, end = self._fullest_life(stack)
        shared = {other: self._shared(stack, other) for other in self.positions}
        whole = len(self.paths[stack])
        exits = [
            min(map(shared.__getitem__, self.workers[was + 1 : now]), default=whole + 1)
            for was, now in pairwise(positions)
        ]
        depth = sorted(exits)[LEAST_TURNS - 2] if len(exits) >= LEAST_TURNS - 1 else whole + 1
        starts = [0, *(n for n, left in enumerate(exits, 1) if left <= depth), len(positions)]
        turns = [(positions[first], positions[then - 1]) for first, then in pairwise(starts)]
        spans = [(self.work[first], self.work[last]) for first, last in turns]
        return Loop(stack, depth, tuple(turns), self._kept(stack, spans), end)

    def remainder(self) -> Loop:
        """Returns the rises of the memory without a stack that had work between them."""
        rises: dict[int, list[int]] = defaultdict(list)
        for index in self.changes(REMAINDER, self._window.start, self._window.stop):
            if self.events[index].change > 0 and (done := self.work_done(index)):
                rises[done - 1].append(index)
        spans = [(indexes[0], indexes[-1]) for indexes in rises.values()]
        turns = tuple((position, position) for position in rises)
        kept = self._kept(REMAINDER, spans) if spans else ()
        return Loop(REMAINDER, 0, turns, kept, len(self.work))

    def _kept(self, stack: int, spans: Sequence[tuple[int, int]]) -> tuple[int, ...]:
        kept = [self.levels(stack, spans[0][0] - 1, spans[0][0])[0]]
        kept += [min(self.levels(stack, was[1], now[0])) for was, now in pairwise(spans)]
        # What follows the last turn is teardown, so it is taken to keep what the one before did.
        gain = max(kept[-1] - kept[-2], 0) if len(kept) > 1 else 0
        last = self.levels(stack, spans[-1][1], spans[-1][1] + 1)[0]
        return (*kept, max(min(last, kept[-1] + gain), kept[-1]))

    def _shared(self, stack: int, other: int) -> int:
        """Returns the depth of the innermost call that two stacks can have in common."""
        ours, theirs = self.paths[stack], self.paths[other]
        if not ours:
            return 0  # Any other allocation separates the turns of a stack without frames.
        pairs = enumerate(zip(ours, theirs, strict=False))
        depth = next((n for n, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
        if depth < min(len(ours), len(theirs)):
            first, second = self.stacks[stack][-1 - depth], self.stacks[other][-1 - depth]
            if (first.path, first.function) == (second.path, second.function):
                return depth
        return depth - 1 if depth else len(ours) + 1  # With nothing in common, another thread's.

    def _fullest_life(self, stack: int) -> tuple[list[int], int]:
        """A test may start several engines. One ends where all is let go and the next is set up."""
        positions, held = self.positions[stack], self.held_on_entry(stack)
        set_ups = [
            n
            for n, (was, now) in enumerate(pairwise(positions), 1)
            if not self._setting_up.isdisjoint(self.workers[was + 1 : now])
        ]
        if len(set_ups) > len(positions) / (LEAST_TURNS + 1):
            return positions, len(self.work)  # Each turn builds something.
        ends = [n for n in set_ups if held[n] - held[0] < (held[n - 1] - held[0]) / 10]
        start, end = max(pairwise([0, *ends, len(positions)]), key=lambda life: held[life[1] - 1])
        return positions[start:end], positions[end] if end < len(positions) else len(self.work)
