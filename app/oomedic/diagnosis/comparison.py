"""Compares the memory of two trials that ran at the same settings."""

from collections.abc import Sequence

from oomedic.diagnosis.need import least_need
from oomedic.diagnosis.stack_shifts import largest_shifts, shifts_between
from oomedic.records.result import Shift
from oomedic.records.trial import Trial


def excess(before: Trial, after: Trial, *, has_pool: bool) -> int | None:
    """How much more `after` needs than `before`, or None if a pool hides it."""
    old, new = least_need(before), least_need(after)
    if before.memory is None or after.memory is None or old is None or new is None:
        return None
    unmeasured = [
        trial
        for trial in (before, after)
        if trial.outcome == "passed" and not (trial.memory and trial.memory.pool_bytes)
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


def grown(before: Trial, after: Trial, noise_floor: int) -> tuple[Shift, ...]:
    if before.memory is None or after.memory is None:
        return ()
    return tuple(largest_shifts(before.memory, after.memory, noise_floor))


def shrunk(before: Trial, after: Trial, noise_floor: int) -> tuple[Shift, ...]:
    return tuple(
        Shift(stack=shift.stack, before_bytes=shift.after_bytes, after_bytes=shift.before_bytes)
        for shift in grown(after, before, noise_floor)
    )


def suspect_files(shifts: Sequence[Shift], trial: Trial) -> tuple[str, ...]:
    """Returns the repository's files on the grown stacks, or else on the refused one."""
    stacks = [shift.stack for shift in shifts]
    if not stacks and trial.memory:
        stacks = [trial.memory.refused_stack]
    paths = (frame.path for stack in stacks for frame in stack if frame.in_repository)
    return tuple(dict.fromkeys(paths))
