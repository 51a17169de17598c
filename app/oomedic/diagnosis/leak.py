"""The leak check: do the test's stacks gain more than the noise floor, step after step?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from oomedic.diagnosis.holders import holder_of
from oomedic.memory.blame import place
from oomedic.memory.record import Frame, MemoryRecord, Rise, Shape
from oomedic.records.result import CheckState, Shift
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

_MOST_SHIFTS = 5
_HARMLESS: dict[Shape, str] = {
    "loading": "is loading or set-up",
    "one_pass": "belongs to one pass of a model",
    "levels_off": "levels off while its caller goes on",
    "saw_tooth": "is given back again and again",
    "pool": "is the engine's cache",
}

_Stacks = Collection[tuple[Frame, ...]]


@dataclass(frozen=True)
class Leak:
    """What the trials of one commit show of growth."""

    state: CheckState
    # One sentence with the figures, or with the reason why there are none.
    detail: str
    # The trial whose record this rests on.
    trial: int | None = None
    # The growth in all, also when it is under the noise floor.
    grown_bytes: int = 0
    # Largest first, with what each stack held when its rise began and when it ended.
    shifts: tuple[Shift, ...] = ()
    held_by: tuple[str, ...] = ()


def find_leak(trials: Sequence[Trial], noise_floor: int) -> Leak:
    """Judges the runs of one commit: those that passed, or else those that ran out of memory."""
    leak = _find_growth(trials, noise_floor)
    holder = holder_of([shift.stack for shift in leak.shifts], trials)
    return replace(leak, held_by=holder.path) if holder else leak


def _find_growth(trials: Sequence[Trial], noise_floor: int) -> Leak:
    passed = [trial for trial in trials if trial.outcome == "passed"]
    cut_short = [trial for trial in trials if trial.outcome == "oom"]
    if passed:
        answers = [_judge(trial, noise_floor) for trial in passed]
        if found := next((each for each in answers if each.state == "found"), None):
            return found
        # A smaller batch can take a leak under the noise floor. A run that ran out has its size.
        harmless = _stacks(cut_short, {"growing"}) - (_stacks(passed, {"growing"}) - {()})
        larger = (_judge(trial, noise_floor, harmless) for trial in cut_short)
        return next((each for each in larger if each.state == "found"), answers[0])
    # A run that ends early sees only a first tooth, or a cache that is still filling.
    harmless = _stacks(cut_short, {"levels_off", "saw_tooth"}) - {()}
    answers = [_judge(trial, noise_floor, harmless) for trial in cut_short]
    order = ("excluded", "not_checked", "found")
    return max(
        answers,
        key=lambda each: (order.index(each.state), each.grown_bytes),
        default=Leak("not_checked", "No trial ran far enough to show growth."),
    )


def _judge(trial: Trial, noise_floor: int, harmless: _Stacks = ()) -> Leak:
    memory = trial.memory
    if memory is None:
        return Leak("not_checked", "The trial's memory was not measured.", trial.number)
    growing = _largest(memory, "growing", harmless)
    grown, floor = _gained(growing), f"the noise floor of {format_size(noise_floor)}"
    if grown > noise_floor:
        return _found(trial, growing, floor)
    unclear = _largest(memory, "unclear", harmless)
    why = memory.incomplete
    if memory.rises is None:
        why = "the meter recorded no allocations by stack"
    elif grown + _gained(unclear) > noise_floor:
        why = (
            f"{place(unclear[0].stack, memory)} gained {format_size(_gained(unclear[:1]))} with "
            "no other work beside it, which may be loading or a leak"
        )
    if why:
        return Leak("not_checked", f"Growth cannot be judged: {why}.", trial.number, grown)
    detail = f"No stack keeps growing by more than {floor}"
    if growing:
        detail = f"What keeps growing totals {format_size(grown)}, under {floor}"
    others = [rise for rise in memory.rises or () if rise.shape in _HARMLESS]
    if (top := max(others, key=lambda rise: _gained([rise]), default=None)) and (
        _gained([top]) > noise_floor
    ):
        detail += f"; the rise at {place(top.stack, memory)} {_HARMLESS[top.shape]}"
    return Leak("excluded", f"{detail}.", trial.number, grown)


def _found(trial: Trial, growing: Sequence[Rise], floor: str) -> Leak:
    top, grown = growing[0], _gained(growing)
    ending = " until memory ran out" if trial.outcome == "oom" else ""
    detail = (
        f"{place(top.stack, trial.memory)} grew step after step, from "
        f"{format_size(top.before_bytes)} to {format_size(top.after_bytes)}{ending}"
    )
    if grown > _gained([top]) * 1.05:
        detail += f"; with the other growing stacks that is {format_size(grown)}"
    shifts = tuple(
        Shift(stack=rise.stack, before_bytes=rise.before_bytes, after_bytes=rise.after_bytes)
        for rise in growing[:_MOST_SHIFTS]
    )
    return Leak("found", f"{detail}, against {floor}.", trial.number, grown, shifts)


def _largest(memory: MemoryRecord, shape: Shape, harmless: _Stacks) -> list[Rise]:
    """Returns the rises of one shape, largest first, in the process or device with most of them."""
    each = (
        [rise for rise in record.rises or () if rise.shape == shape and rise.stack not in harmless]
        for record in (memory, *memory.beside)
    )
    return sorted(max(each, key=_gained), key=lambda rise: -_gained([rise]))


def _stacks(trials: Sequence[Trial], shapes: Collection[Shape]) -> set[tuple[Frame, ...]]:
    return {rise.stack for rise in _rises(trials) if rise.shape in shapes}


def _rises(trials: Sequence[Trial]) -> Iterator[Rise]:
    for memory in (trial.memory for trial in trials if trial.memory):
        for record in (memory, *memory.beside):
            yield from record.rises or ()


def _gained(rises: Sequence[Rise]) -> int:
    return sum(rise.after_bytes - rise.before_bytes for rise in rises)
