"""Compares the memory of two trials that ran at the same settings."""

from collections.abc import Sequence

from oomedic.diagnosis.stack_shifts import shifts_between
from oomedic.memory.blame import Blame
from oomedic.memory.record import Frame, MemoryRecord
from oomedic.records.result import Shift
from oomedic.records.trial import Trial
from oomedic.search import Reading

_MOST_SHIFTS = 5


def demand(trial: Trial) -> int | None:
    """peak - pool - others' use. For a trial that ran out, the least that it would have been."""
    memory = trial.memory
    if memory is None:
        return None
    if trial.outcome == "starved":
        return memory.engine.profiled_bytes or memory.peak_bytes - memory.others_bytes
    if trial.outcome == "oom":
        lacking = -(Reading.of(trial).headroom or 0)
        return memory.demand_bytes + memory.headroom_bytes + lacking
    return memory.demand_bytes


def excess(before: Trial, after: Trial, *, has_pool: bool) -> int | None:
    """How much more `after` needs than `before`, or None if a pool hides it."""
    old, new = demand(before), demand(after)
    if before.memory is None or after.memory is None or old is None or new is None:
        return None
    unmeasured = [
        trial
        for trial in (before, after)
        if trial.outcome == "passed" and Reading.of(trial).pool is None
    ]
    if not has_pool or not unmeasured:
        return new - old
    if len(unmeasured) == 1 or not (before.memory.sites and after.memory.sites):
        return None
    # The engine did not print its pool. The pool gives way to whatever grew, so it is the stack
    # that shrank most, and that is added back.
    shifts = shifts_between(before.memory.sites, after.memory.sites)
    moves = [shift.after_bytes - shift.before_bytes for shift in shifts]
    return new - old - min([0, *moves])


def parameter_to_compare(before: Trial, after: Trial, noise_floor: int) -> str | None:
    """A record is of the fullest parameter. Names one to run alone, where that would mislead."""
    old, new = (
        {case.test: (case.peak_bytes, case.pool_bytes or 0) for case in run if case.peak_bytes}
        for run in (before.cases, after.cases)
    )
    if not old or not new:
        return None
    was_fullest, fullest = max(old, key=old.__getitem__), max(new, key=new.__getitem__)
    more = {
        test: (peak - pool) - (old[test][0] - old[test][1])
        for test, (peak, pool) in new.items()
        if test in old
    }
    grew = max(more, key=more.__getitem__, default=None)
    if grew is None or more[grew] <= noise_floor:
        # Nothing seems to have grown, but two different parameters must not be compared.
        shared = any(case.test == fullest for case in before.cases)
        return fullest if shared and fullest != was_fullest else None
    return None if was_fullest == fullest and more.get(fullest, 0) > noise_floor else grew


def foreign_code(trial: Trial) -> str | None:
    """Why the trial says nothing of its commit, if it ran another copy's code."""
    if trial.memory is None or not trial.memory.foreign_code:
        return None
    return (
        f"At {trial.commit[:10]} the test imports {', '.join(trial.memory.foreign_code)} from "
        "another copy of the code, so commits cannot be compared; build each with tests.setup."
    )


def grown(before: Trial, after: Trial, noise_floor: int) -> tuple[Shift, ...]:
    if before.memory is None or after.memory is None:
        return ()
    shifts = shifts_between(before.memory.sites, after.memory.sites)
    shifts.sort(key=lambda shift: shift.before_bytes - shift.after_bytes)
    large = [s for s in shifts if s.after_bytes - s.before_bytes > noise_floor / 10]
    return tuple(large[:_MOST_SHIFTS])


def shrunk(before: Trial, after: Trial, noise_floor: int) -> tuple[Shift, ...]:
    return tuple(
        Shift(stack=shift.stack, before_bytes=shift.after_bytes, after_bytes=shift.before_bytes)
        for shift in grown(after, before, noise_floor)
    )


def place(stack: Sequence[Frame], record: MemoryRecord | None) -> str:
    frame = Blame([record] if record else []).frame(stack)
    return str(frame) if frame else "memory without a stack"
