"""What a trial shows of the memory that the test needs, also at settings that it did not run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isclose, prod

from oomedic.diagnosis.stack_shifts import shifts_between
from oomedic.knobs.knob import Knobs, Number
from oomedic.memory.record import Frame, MemoryRecord
from oomedic.records.trial import Trial
from oomedic.search import Reading


def least_need(trial: Trial) -> int | None:
    """Returns the need. For a trial that ran out, it is the least that it would have been."""
    memory = trial.memory
    if memory is None:
        return None
    if trial.outcome == "starved":
        return memory.engine.profiled_bytes or memory.need_bytes
    if trial.outcome == "oom":
        return memory.need_bytes + memory.headroom_bytes + lacked_bytes(trial)
    return memory.need_bytes


def lacked_bytes(trial: Trial) -> int:
    """Returns the least by which a trial that ran out missed the device."""
    return -(Reading.of(trial).headroom or 0)


def workload_cut(own: Knobs, settings: Mapping[str, Number]) -> float:
    """Returns how many times larger the test's own batch, length and limits are than these."""
    largest: dict[str, float] = {}
    for knob in own.knobs:
        if knob.role in ("batch", "length", "limit") and knob.value and settings.get(knob.name):
            ratio = knob.value / settings[knob.name]
            largest[knob.role] = max(largest.get(knob.role, 1.0), ratio)
    return prod(largest.values())


@dataclass(frozen=True)
class Projection:
    """A passing run, carried back to the settings of the run that failed."""

    capacity: int
    # What does not follow the workload, with the failing run's pool and others' use.
    fixed: int
    # What follows it, at the passing run's size.
    moving: int
    cut: float

    def shortfall(self, without: int = 0) -> int:
        """Returns by how much it misses the device, if the passing run had held that much less."""
        moving = max(self.moving - without, 0)
        fixed = self.fixed - max(without - self.moving, 0)
        return round(fixed + moving * self.cut) - self.capacity


def callers(stack: Sequence[Frame]) -> list[tuple[str, str]]:
    """Returns what stays of a stack when a patch or a commit moves its lines."""
    return [(frame.path, frame.function) for frame in stack]


def project(failing: MemoryRecord, passing: MemoryRecord, cut: float, has_pool: bool) -> Projection:
    """Without a fraction to size it, a pool follows the workload as any other memory does."""
    old, new = (
        [site for site in record.sites if site.stack and not (has_pool and site.pool)]
        for record in (failing, passing)
    )
    shifts = [shift for shift in shifts_between(old, new) if shift.after_bytes]
    pool, held = failing.pool_bytes, passing.need_bytes
    if not has_pool:
        pool, held = 0, held + passing.pool_bytes
    elif passing.pool_bytes and not any(site.pool for site in passing.sites):
        # The engine printed its pool, and the stack of that size is not to be counted twice.
        shifts = [s for s in shifts if not isclose(s.after_bytes, passing.pool_bytes, rel_tol=0.05)]
    elif not passing.pool_bytes and shifts:
        # The engine printed no pool, so the stack that shrank most is taken for it.
        shifts.sort(key=lambda shift: shift.before_bytes - shift.after_bytes)
        shrunk = shifts.pop()
        pool = max(shrunk.before_bytes - shrunk.after_bytes, 0)
    # A run that was refused early never reached the rest, and that may as well be weights.
    got_as_far = failing.need_bytes + (0 if has_pool else failing.pool_bytes) >= held
    moving = sum(
        shift.after_bytes
        for shift in shifts
        if not isclose(shift.before_bytes, shift.after_bytes, rel_tol=0.02)
        and (
            shift.before_bytes
            or got_as_far
            or callers(shift.stack) == callers(failing.refused_stack)
        )
    )
    moving = min(moving, held)
    fixed = held - moving + pool + failing.others_bytes
    return Projection(failing.capacity_bytes, fixed, moving, cut)
