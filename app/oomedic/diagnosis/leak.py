"""The leak check: does any stack still grow late in the run?"""

from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.memory.blame import place
from oomedic.memory.growth import Growth, measure_growth
from oomedic.records.result import Check, CheckState, Shift
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

_MOST_SHIFTS = 5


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
    passed = [trial for trial in trials if trial.outcome == "passed"]
    checks = [check_leak(trial, noise_floor) for trial in passed]
    if not passed:
        checks = [check_leak_without_pass(trials, noise_floor)]
    elif shrunken := check_shrunken_leak(passed[0], trials, noise_floor):
        checks.append(shrunken)
    check, shifts = next((c for c in checks if c[0].state == "found"), checks[0])
    grown = sum(shift.after_bytes for shift in shifts)
    return Leak(check.state, check.detail, next(iter(check.trials), None), grown, shifts)


def check_leak(trial: Trial, noise_floor: int) -> tuple[Check, tuple[Shift, ...]]:
    """Judges a trial that passed, and so shows the whole run."""
    if trial.memory is None:
        return _check("not_checked", "The trial's memory was not measured.", trial), ()
    growth = measure_growth(trial.memory, noise_floor)
    if growth.unknown:
        return _check("not_checked", f"Growth cannot be judged: {growth.unknown}.", trial), ()
    if growth.total_bytes > noise_floor:
        return _found(growth, trial, noise_floor, "when the test ended")
    if growth.rises:
        detail = f"What still rises late in the run totals {format_size(growth.total_bytes)}, under"
    else:
        detail = f"None of {len(trial.memory.sites)} stacks still rises late in the run, against"
    return _check("excluded", f"{detail} a noise floor of {format_size(noise_floor)}.", trial), ()


def check_shrunken_leak(
    passed: Trial, trials: Sequence[Trial], noise_floor: int
) -> tuple[Check, tuple[Shift, ...]] | None:
    """A cut workload can take a leak under the noise floor. The runs that ran out still show it.

    They cannot tell it from a cache, so only stacks that never level off in `passed` count.
    """
    rises = measure_growth(passed.memory, noise_floor).rises if passed.memory else ()
    rising = {rise.site.stack for rise in rises if rise.site.stack}
    for trial in trials:
        if rising and trial.memory and trial.outcome == "oom":
            seen = measure_growth(trial.memory, noise_floor).amid_work().rises
            growth = Growth(tuple(rise for rise in seen if rise.site.stack in rising))
            if growth.total_bytes > noise_floor:
                return _found(growth, trial, noise_floor, "when memory ran out")
    return None


def check_leak_without_pass(
    trials: Sequence[Trial], noise_floor: int
) -> tuple[Check, tuple[Shift, ...]]:
    """A leak can be too large for any setting. Then only runs that were cut short can show it."""
    measured = [
        (measure_growth(trial.memory, noise_floor), trial)
        for trial in trials
        if trial.memory and trial.outcome == "oom"
    ]
    for growth, trial in sorted(measured, key=lambda pair: -pair[0].total_bytes):
        # Weights rise until the OOM too, but nothing comes and goes meanwhile.
        working = growth.amid_work()
        if working.total_bytes > noise_floor:
            return _found(working, trial, noise_floor, "when memory ran out")
    detail = (
        "No trial passed, and those that ran out show no stack that grows while the test works."
    )
    if not any(growth.unknown is None for growth, _ in measured):
        detail = "No trial ran far enough to show growth by stack."
    return Check(name="leak", state="not_checked", detail=detail), ()


def _found(
    growth: Growth, trial: Trial, noise_floor: int, moment: str
) -> tuple[Check, tuple[Shift, ...]]:
    top = growth.rises[0]
    detail = (
        f"{place(top.site.stack, trial.memory)} held {format_size(top.middle_bytes)} halfway "
        f"through the run and {format_size(top.end_bytes)}, still rising, {moment}"
    )
    if len(growth.rises) > 1:
        detail += f"; {len(growth.rises)} rising stacks total {format_size(growth.total_bytes)}"
    shifts = tuple(
        Shift(stack=rise.site.stack, before_bytes=rise.middle_bytes, after_bytes=rise.end_bytes)
        for rise in growth.rises[:_MOST_SHIFTS]
    )
    return _check("found", f"{detail} (noise floor {format_size(noise_floor)}).", trial), shifts


def _check(state: CheckState, detail: str, trial: Trial) -> Check:
    return Check(name="leak", state=state, detail=detail, trials=(trial.number,))
