"""The check that the failure is explained: would the test fail at its own settings every time?"""

from collections.abc import Sequence

from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.need import Projection
from oomedic.diagnosis.outcomes import describe_outcome, make_check, ran_out
from oomedic.records.result import Check
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

_MORE_FAILURES = 3


def comes_and_goes(where: str, runs: Sequence[Trial]) -> Check:
    failures = sum(map(ran_out, runs))
    detail = (
        f"The failure comes and goes: {where}, the test ran out of memory in {failures} of "
        f"{len(runs)} runs."
    )
    return make_check("flakiness", "found", detail, *runs, cause="comes_and_goes")


def check_explained(
    inquiry: Inquiry, failing: Trial, passing: Trial, projection: Projection | None
) -> Check:
    """Costs no run where the figures of the two trials agree that the test cannot fit."""
    if failing.outcome == "starved":
        detail = "The engine said that its KV pool was too small."
        return make_check("flakiness", "excluded", detail, failing)
    if projection and _accounts_for(projection, failing, inquiry.thresholds.noise_floor):
        detail = (
            "At the test's own settings, what the passing run held comes to "
            f"{format_size(projection.capacity + projection.shortfall())} of "
            f"{format_size(projection.capacity)}."
        )
        return make_check("flakiness", "excluded", detail, failing, passing)
    return check_steady(inquiry)


def check_steady(inquiry: Inquiry) -> Check:
    """Runs the test at its own settings until it passes, or has failed three more times."""
    runs = [trial for trial in inquiry.lab.trials if trial.purpose == "reproduce"]
    for _ in range(_MORE_FAILURES):
        if not all(map(ran_out, runs)):
            break
        runs.append(inquiry.lab.run("reproduce", inquiry.unwaive))
    if any(trial.outcome == "passed" for trial in runs):
        return comes_and_goes("at its own settings", runs)
    if not ran_out(runs[-1]):
        detail = f"Run again at its own settings, the test {describe_outcome(runs[-1])}."
        return make_check("flakiness", "not_checked", detail, *runs, cause="fails_otherwise")
    detail = f"At its own settings the test ran out of memory in all of {len(runs)} runs."
    return make_check("flakiness", "excluded", detail, *runs)


def _accounts_for(projection: Projection, failing: Trial, noise_floor: int) -> bool:
    """The projection must fill the device, and the refused request must be no surprise to it."""
    memory = failing.memory
    if memory is None:
        return False
    free = memory.headroom_bytes if memory.free_bytes is None else memory.free_bytes
    lacked = max((memory.requested_bytes or 0) - free, 0)
    return projection.shortfall() + noise_floor >= lacked
