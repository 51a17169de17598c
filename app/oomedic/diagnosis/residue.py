"""The residue check: memory that other processes, or earlier tests, left on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.diagnosis.flakiness import comes_and_goes
from oomedic.diagnosis.holders import holder_of_residue
from oomedic.diagnosis.lab import BudgetSpent, Inquiry
from oomedic.diagnosis.outcomes import describe_outcome, make_check, outcomes_of, ran_out
from oomedic.memory.record import Holder
from oomedic.records.nodeid import NodeId
from oomedic.records.result import Check, Culprit
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

# A failed job can have run thousands of tests first; GPU time allows only the latest.
MOST_REPLAYED = 50


@dataclass(frozen=True)
class Residue:
    check: Check
    culprit: Culprit | None = None
    # The shortest sequence that ran out of memory, or the whole one if it passed.
    failing: Trial | None = None
    holder: Holder | None = None
    passed: Trial | None = None


def earlier_tests(inquiry: Inquiry, commit: str | None = None) -> list[str]:
    """Returns the failed job's latest tests before this one that the commit has."""
    others = [test for test in dict.fromkeys(inquiry.job.after) if test != inquiry.job.test]
    return [test for test in others[-MOST_REPLAYED:] if inquiry.lab.has_test(test, commit)]


def check_others(failing: Trial, noise_floor: int) -> Residue:
    """Looks at what others held when a test ran out of memory alone."""
    if failing.memory is None:
        detail = "The device's use was not measured."
        return Residue(make_check("residue", "not_checked", detail, failing, cause="not_measured"))
    held = failing.memory.others_bytes
    if failing.memory.meter == "host":
        detail = "It fails alone, in a new process that has the whole memory limit to itself."
        return Residue(make_check("residue", "excluded", detail, failing))
    if held <= noise_floor:
        detail = f"It fails alone, on a device where others held {format_size(held)}."
        return Residue(make_check("residue", "excluded", detail, failing))
    largest = max(failing.memory.others, key=lambda p: p.used_bytes or 0, default=None)
    process = f"{largest.name or 'process'} (pid {largest.pid})" if largest else None
    who = f", most of it by pid {largest.pid}" if largest else "; the driver does not say by whom"
    detail = f"{format_size(held)} of the device was held before the test started{who}."
    check = make_check("residue", "found", detail, failing, cause="held_by_others")
    return Residue(check, Culprit(process=process))


def check_earlier_tests(inquiry: Inquiry, alone: Trial) -> Residue:
    """Replays the failed job's earlier tests before a test that passed alone."""
    earlier = earlier_tests(inquiry)
    if not earlier:
        detail = "It passes alone, and no earlier test of the failed job is known."
        return Residue(make_check("residue", "excluded", detail, alone))
    replay = inquiry.lab.run("replay", inquiry.unwaive, tests=[*earlier, inquiry.job.test])
    count = "the test" if len(earlier) == 1 else f"the {len(earlier)} tests"
    if ran_out(replay):
        suspects, failing = _narrow(inquiry, earlier, replay)
        # With nothing left behind to explain it, one failure may be chance.
        if sum(left_behind(failing, test) for test in suspects) <= inquiry.thresholds.noise_floor:
            again = inquiry.lab.run("replay", inquiry.unwaive, tests=failing.tests)
            if again.outcome == "passed":
                return Residue(comes_and_goes("after the earlier tests", [failing, again]))
        return _found(suspects, failing)
    if replay.outcome != "passed":
        detail = f"After {count} that ran before it, it {describe_outcome(replay)}."
        return Residue(make_check("residue", "not_checked", detail, replay, cause="replay_failed"))
    if why := why_not_replayed(inquiry, replay, earlier):
        return Residue(make_check("residue", "not_checked", why, replay, cause="not_replayed"))
    detail = f"It also passes after {count} that ran before it."
    return Residue(make_check("residue", "excluded", detail, replay), passed=replay)


def why_not_replayed(inquiry: Inquiry, session: Trial, earlier: Sequence[str]) -> str | None:
    """Names an earlier test that CI ran and the session did not. One waived since is excused."""
    for test in earlier:
        ran = set(outcomes_of(session, test)) - {"skipped", "error"}
        if not ran and not inquiry.history.is_waived(test):
            return f"{test} ran before it in CI, and here it was skipped, deselected or broken."
    return None


def _found(suspects: list[str], failing: Trial) -> Residue:
    culprit = max(suspects, key=lambda suspect: left_behind(failing, suspect))
    kept = left_behind(failing, culprit)
    detail = f"It passes alone, and {describe_outcome(failing)} after {culprit}"
    if len(suspects) > 1:
        detail += f" and {len(suspects) - 1} more"
    if kept > 0:
        detail += f"; that test leaves {format_size(kept)} behind"
    check = make_check("residue", "found", f"{detail}.", failing, cause="left_by_earlier_test")
    named = len(suspects) == 1 or kept > 0
    holder = holder_of_residue(failing, kept) if kept > 0 else None
    held_by = holder.path if holder else ()
    return Residue(
        check, Culprit(test=culprit if named else None, held_by=held_by), failing, holder
    )


def _narrow(inquiry: Inquiry, suspects: list[str], failed: Trial) -> tuple[list[str], Trial]:
    """Tries the test that left most behind, then halves. Returns a list that still fails."""
    while len(suspects) > 1:
        half = len(suspects) // 2
        parts = [suspects[half:], suspects[:half]]
        worst = max(suspects, key=lambda suspect: left_behind(failed, suspect))
        if left_behind(failed, worst) > 0:
            parts = [[worst], *(part for part in parts if part != [worst])]
        for part in parts:
            try:
                trial = inquiry.lab.run("replay", inquiry.unwaive, tests=[*part, inquiry.job.test])
            except BudgetSpent:
                return suspects, failed
            if ran_out(trial):
                suspects, failed = part, trial
                break
        else:
            break
    return suspects, failed


def left_behind(trial: Trial, test: str) -> int:
    node = NodeId.parse(test)
    return sum(
        case.after_bytes - case.before_bytes
        for case in trial.cases
        if node.covers(case.test) and case.after_bytes is not None and case.before_bytes is not None
    )
