"""The residue check: memory that other processes, or earlier tests, left on the device."""

from collections.abc import Sequence

from oomedic.diagnosis.lab import BudgetSpent, Lab, ran_out, tell
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check, CheckState, Culprit
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

# A failed job can have run thousands of tests first; GPU time allows only the latest.
MOST_REPLAYED = 50


def check_others(failing: Trial, noise_floor: int) -> tuple[Check, Culprit | None]:
    """For a test that ran out of memory alone."""
    if failing.memory is None:
        return _check("not_checked", "The device's use was not measured.", failing), None
    held = failing.memory.others_bytes
    if failing.memory.meter == "host":
        detail = "It fails alone, in a new process that has the whole memory limit to itself."
        return _check("excluded", detail, failing), None
    if held <= noise_floor:
        detail = f"It fails alone, on a device where others held {format_size(held)}."
        return _check("excluded", detail, failing), None
    largest = max(failing.memory.others, key=lambda p: p.used_bytes or 0, default=None)
    process = f"{largest.name or 'process'} (pid {largest.pid})" if largest else None
    who = f", most of it by {process}" if process else "; the driver does not say by whom"
    detail = f"{format_size(held)} of the device was held before the test started{who}."
    return _check("found", detail, failing), Culprit(process=process)


def check_earlier_tests(
    lab: Lab, remedy: Remedy, test: str, earlier: Sequence[str]
) -> tuple[Check, Culprit | None]:
    """For a test that passed alone."""
    replay = lab.run("replay", remedy, tests=[*earlier, test])
    count = "the test" if len(earlier) == 1 else f"the {len(earlier)} tests"
    if replay.outcome == "passed":
        return _check("excluded", f"It also passes after {count} that ran before it.", replay), None
    if not ran_out(replay):
        detail = f"After {count} that ran before it, it {tell(replay)}."
        return _check("not_checked", detail, replay), None
    suspects, last = _narrow(lab, remedy, test, list(earlier), replay)
    kept = {suspect: _left_behind(last, suspect) for suspect in suspects}
    culprit = max(suspects, key=lambda suspect: kept[suspect])
    detail = f"It passes alone, and {tell(last)} after {culprit}"
    if len(suspects) > 1:
        detail += f" and {len(suspects) - 1} more"
    if kept[culprit] > 0:
        detail += f"; that test leaves {format_size(kept[culprit])} behind"
    named = len(suspects) == 1 or kept[culprit] > 0
    return _check("found", f"{detail}.", last), Culprit(test=culprit if named else None)


def _narrow(
    lab: Lab, remedy: Remedy, test: str, suspects: list[str], failed: Trial
) -> tuple[list[str], Trial]:
    """Tries the test that left most behind, then halves. Returns a list that still fails."""
    while len(suspects) > 1:
        half = len(suspects) // 2
        parts = [suspects[half:], suspects[:half]]
        worst = max(suspects, key=lambda suspect: _left_behind(failed, suspect))
        if _left_behind(failed, worst) > 0:
            parts = [[worst], *(part for part in parts if part != [worst])]
        for part in parts:
            try:
                trial = lab.run("replay", remedy, tests=[*part, test])
            except BudgetSpent:
                return suspects, failed
            if ran_out(trial):
                suspects, failed = part, trial
                break
        else:
            break
    return suspects, failed


def _left_behind(trial: Trial, test: str) -> int:
    node = NodeId.parse(test)
    return sum(
        case.after_bytes - case.before_bytes
        for case in trial.cases
        if node.covers(case.test) and case.after_bytes is not None and case.before_bytes is not None
    )


def _check(state: CheckState, detail: str, trial: Trial) -> Check:
    return Check(name="residue", state=state, detail=detail, trials=(trial.number,))
