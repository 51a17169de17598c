"""Finds the stacks whose memory rose in a run, and tells what shape each rise has."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from oomedic.memory.events import REMAINDER
from oomedic.memory.record import Rise, Shape
from oomedic.memory.roles import decodes, is_test_code, runs_a_model, runs_backward, sets_up
from oomedic.memory.trend import Trend, find_trend, levels_off
from oomedic.memory.turns import LEAST_TURNS, Course, Loop

# Memory outside the allocator rises a few times in any run: a context, two pools, late kernels.
_LEAST_REMAINDER_TURNS = 8
# Each stack that is examined costs a pass over the run's allocations.
_MOST_READS, _FEWEST_STACKS = 20_000_000, 24
_MOST_RISES = 32
# Converting a weight frees about as much as it keeps. Work frees many times more.
_WORK_RATIO = 3


def find_rises(course: Course, least_bytes: int) -> tuple[Rise, ...]:
    """Returns the rises of `least_bytes` or more: growing ones first, and the largest of each."""
    loops = [course.loop(stack) for stack in _candidates(course, least_bytes)]
    loops.append(course.remainder())
    rises = []
    for loop in loops:
        least = _LEAST_REMAINDER_TURNS if loop.stack == REMAINDER else LEAST_TURNS
        trend = find_trend(loop.kept, least, _unseen(course, loop))
        if trend and trend.gained_bytes >= least_bytes:
            rises.append(_Climb(course, loop, trend).rise())
    rises.sort(key=lambda rise: (rise.shape != "growing", rise.before_bytes - rise.after_bytes))
    return _merged_beyond(rises, _MOST_RISES)


def _candidates(course: Course, least_bytes: int) -> list[int]:
    """Returns the stacks that reached several new highs, and first those that did so late."""
    ranks = {}
    for stack in course.positions:
        highs = list(accumulate(course.held_on_entry(stack), max))
        if highs[-1] - highs[0] >= least_bytes / 2 and len(set(highs)) >= LEAST_TURNS:
            ranks[stack] = highs[-1] - highs[len(highs) // 2], highs[-1] - highs[0]
    most = max(_MOST_READS // max(len(course.work), 1), _FEWEST_STACKS)
    return sorted(ranks, key=ranks.__getitem__, reverse=True)[:most]


def _unseen(course: Course, loop: Loop) -> dict[int, int]:
    """Returns, by turn, the gains that a meter found after a gap in its history."""
    if loop.stack == REMAINDER:
        return {}
    starts = [course.work[first] for first, _ in loop.turns]
    unseen = {}
    # A turn keeps the least that follows it, so a jump shows in the next one.
    for turn, (start, end) in enumerate(pairwise(starts), 1):
        events = (course.events[index] for index in course.changes(loop.stack, start, end))
        if jumps := sum(max(event.change, 0) for event in events if not event.activity):
            unseen[turn] = min(jumps, max(loop.kept[turn + 1] - loop.kept[turn], 0))
    return unseen


def _merged_beyond(rises: Sequence[Rise], most: int) -> tuple[Rise, ...]:
    """A kept graph grows in hundreds of stacks. The small ones still count, without a stack."""
    rest = [rise for rise in rises[most:] if rise.shape == "growing" and not rise.regrown]
    if not rest:
        return tuple(rises[:most])
    gained = sum(rise.after_bytes - rise.before_bytes for rise in rest)
    merged = Rise(
        stack=(), shape="growing", steps=rest[0].steps, before_bytes=0, after_bytes=gained
    )
    return (*rises[:most], merged)


class _Climb:
    """One stack's trend, seen among the work around it."""

    def __init__(self, course: Course, loop: Loop, trend: Trend) -> None:
        self._course, self._loop, self._trend = course, loop, trend
        self._frames = course.stacks[loop.stack][::-1]
        self._first = loop.turns[trend.turns[0]][0]
        self._last = loop.turns[trend.turns[-1]][1]
        self._top = loop.kept[trend.turns[-1] + 1]
        self._gained_by_all, self._freed = course.turnover(self._first, self._last)
        # How often each stack allocated meanwhile.
        self._beside = Counter(course.workers[self._first : self._last + 1])

    def rise(self) -> Rise:
        top = max(self._top, self._loop.kept[-1], self._trend.gained_bytes)
        return Rise(
            stack=self._frames[::-1],
            shape=self._shape(),
            steps=len(self._trend.turns),
            before_bytes=top - self._trend.gained_bytes,
            after_bytes=top,
            regrown=self._regrown(),
        )

    def _shape(self) -> Shape:
        if self._trend.saw_tooth or self._follows_its_input():
            return "saw_tooth"
        if self._within_set_up():
            return "loading"
        if self._within_one_pass() or self._used_up():
            return "one_pass"
        if self._levels_off() or self._replaces_other_memory():
            return "levels_off"
        if self._is_kv_cache():
            return "pool"
        gained = self._trend.gained_bytes - self._trend.unseen_bytes
        if self._runs_a_model() or self._freed > _WORK_RATIO * gained:
            return "growing"
        if any(map(sets_up, self._frames)) or self._held_for_later_work():
            return "loading"
        return "growing" if self._freed > gained / 20 else "unclear"

    @cached_property
    def _depth(self) -> int:
        """The loop's frame. One that seems to be in a model may be the calls of that model."""
        depth, frames = self._loop.depth, self._frames
        model = next((n for n, frame in enumerate(frames[: depth + 1]) if runs_a_model(frame)), 0)
        return model - 1 if model and self._called_repeatedly(model) else depth

    def _called_repeatedly(self, model: int) -> bool:
        """A pass begins with something that no layer repeats, such as an embedding."""
        course, frames = self._course, self._frames
        if frames[model].path.startswith("torch/") and sum(map(runs_a_model, frames)) == 1:
            return True  # A single layer has no loop.
        caller = course.paths[self._loop.stack][:model]
        inside = [s for s in course.positions if course.paths[s][:model] == caller]
        entry = min(inside, key=lambda stack: course.positions[stack][0])
        passes = self._beside[entry] + (course.positions[entry][0] < self._first)
        if passes < LEAST_TURNS:
            return False
        # Equal layers with nothing before them begin alike too, and keep much for the gradients.
        nested = max(self._beside[stack] for stack in inside) > 1.5 * passes
        return nested or self._freed > _WORK_RATIO * self._gained_by_all

    def _within_set_up(self) -> bool:
        if self._frames:
            named = [frame for frame in self._frames[: self._depth + 1] if sets_up(frame)]
            # A test's helper may be named `load_and_evaluate`, and then do all the work.
            return bool(named) and not (all(map(is_test_code, named)) and self._runs_a_model())
        stacks = self._course.stacks
        work = [self._course.workers[self._loop.turns[turn][0]] for turn in self._trend.turns]
        return sum(any(map(sets_up, stacks[stack])) for stack in work) > len(work) / 2

    def _within_one_pass(self) -> bool:
        """Its turns are layers. On a GPU, the thread of a backward pass has no frames."""
        if not self._frames:
            return self._loop.depth > 0
        return any(runs_a_model(f) or runs_backward(f) for f in self._frames[: self._depth + 1])

    def _used_up(self) -> bool:
        """A backward pass frees what waited for it piece by piece. A leak goes all at once."""
        course, stack = self._course, self._loop.stack
        if stack == REMAINDER or self._last != course.positions[stack][-1]:
            return False
        freed: Counter[int] = Counter()
        for index in course.changes(stack, course.work[self._last], len(course.events)):
            freed[course.work_done(index)] -= course.events[index].change
        if not freed.total() > self._top / 2 > max(freed.values(), default=0):
            return False
        return course.allocated(min(freed), max(freed), besides=stack) > self._top / 10

    def _follows_its_input(self) -> bool:
        """Only the last output is held, and it grows because each step's work does."""
        loop, early, late = self._loop, self._trend.turns[0], self._trend.turns[-2]
        if not self._regrown():
            return False
        was, now = (
            self._course.allocated(loop.turns[n][0], loop.turns[n + 1][0], besides=loop.stack)
            for n in (early, late)
        )
        return was > 0 and now / was - 1 > (loop.kept[late + 1] / loop.kept[early + 1] - 1) / 2

    def _levels_off(self) -> bool:
        """The clock is the caller's own work, so what else the test does afterwards is ignored."""
        course, loop, depth = self._course, self._loop, self._depth
        bodies = {course.paths[stack][depth:] for stack in self._beside}
        later = {stack for stack in course.positions if course.paths[stack][depth:] in bodies}
        own = course.paths[loop.stack][depth:]
        # A cache that a warm-up filled is used from another line, and allocates no more there.
        if any(course.paths[stack][depth:] == own for stack in later - self._beside.keys()):
            later = set(self._beside)
        start = loop.turns[0][0]
        clock = list(accumulate(map(later.__contains__, course.workers[start : loop.end])))
        return levels_off([clock[loop.turns[n][1] - start] for n in self._trend.turns], clock[-1])

    def _replaces_other_memory(self) -> bool:
        """A full cache takes new entries for those of another stack, and the total stays."""
        turns, kept = self._loop.turns, self._loop.kept
        # In each quarter, since something else may be let go once, or come and go.
        checked = self._trend.turns[1 :: max(len(self._trend.turns) // 5, 1)]
        if self._loop.stack == REMAINDER:
            return False
        totals = {n: self._course.least_total(turns[n - 1][1], turns[n][0]) for n in checked}
        return all(totals[b] - totals[a] < (kept[b] - kept[a]) / 10 for a, b in pairwise(checked))

    def _runs_a_model(self) -> bool:
        stacks = self._course.stacks
        return any(runs_a_model(frame) for stack in self._beside for frame in stacks[stack])

    def _held_for_later_work(self) -> bool:
        course, done = self._course, 0
        for index in course.work[self._last + 1 :]:
            if course.levels(self._loop.stack, index, index + 1)[0] < self._top / 2:
                break
            event = course.events[index]
            done += event.activity * (event.stack not in self._beside)
            frames = course.stacks[event.stack]
            if done > self._trend.gained_bytes / 20 or any(map(runs_a_model, frames)):
                return True
        return False

    def _is_kv_cache(self) -> bool:
        """A model regrows a block for each of its layers, at each step of one generation."""
        around, inside = self._frames[: self._depth + 1], self._frames[self._depth + 1 :]
        if not (any(map(decodes, around)) and any(map(runs_a_model, inside))):
            return False
        return self._regrown() and self._blocks(self._trend.turns[-2]) > 1.5

    def _regrown(self) -> bool:
        """Blocks that pile up double in number over the second half. Regrown ones do not."""
        turns = self._trend.turns
        middle = turns[(len(turns) - 1) // 2]
        return self._loop.stack != REMAINDER and self._blocks(turns[-1]) < 1.3 * self._blocks(
            middle
        )

    def _blocks(self, turn: int) -> float:
        """Returns what the stack keeps after a turn, in units of that turn's largest block."""
        course, loop = self._course, self._loop
        first, last = (course.work[position] for position in loop.turns[turn])
        indexes = course.changes(loop.stack, first - 1, last + 1)
        return loop.kept[turn + 1] / max(course.events[index].activity for index in indexes)
