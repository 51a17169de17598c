"""The first question: does the test run out of memory here, and whose fault is that?"""

from dataclasses import dataclass

from oomedic.diagnosis.flakiness import comes_and_goes
from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.outcomes import (
    describe_outcome,
    foreign_code,
    make_check,
    ran_out,
    refused_frame,
)
from oomedic.diagnosis.past import Past
from oomedic.diagnosis.residue import Residue, check_earlier_tests, check_others
from oomedic.errors import InputError
from oomedic.records.commit import short_sha
from oomedic.records.result import Check
from oomedic.records.trial import Trial
from oomedic.sizes import format_size

_PASSES_ALONE = 3


@dataclass(frozen=True)
class Reproduction:
    checks: tuple[Check, ...]
    residue: Residue | None = None
    failing: Trial | None = None
    # The job's commit at its own settings, if there is an OOM that a patch could answer.
    own: Trial | None = None
    notes: tuple[str, ...] = ()


def reproduce(inquiry: Inquiry) -> Reproduction:
    first = inquiry.lab.run("reproduce", inquiry.unwaive)
    if why := foreign_code(first):
        check = make_check("reproduction", "not_checked", why, first, cause="foreign_code")
        return Reproduction((check,))
    if first.outcome != "passed":
        return _failed_alone(inquiry, [first])
    residue = check_earlier_tests(inquiry, first)
    if residue.check.state == "found":
        detail = "Alone, the test passes at its own settings."
        check = make_check("reproduction", "excluded", detail, first)
        return Reproduction((check,), residue, residue.failing)
    passed = residue.passed or first
    then = _at_failing_commit(inquiry, first, passed)
    if isinstance(then, Reproduction):
        return Reproduction(then.checks, residue, then.failing, then.own)
    runs = [first]
    while len(runs) < _PASSES_ALONE:
        runs.append(inquiry.lab.run("reproduce", inquiry.unwaive))
        if runs[-1].outcome != "passed":
            return _failed_alone(inquiry, runs)
    least = min(trial.memory.headroom_bytes if trial.memory else 0 for trial in runs)
    detail = (
        f"The test passed {len(runs)} times alone at its own settings, with at least "
        f"{format_size(least)} of headroom."
    )
    check = make_check("reproduction", "excluded", detail, *runs, cause="passes_here")
    return Reproduction((check,), residue, notes=(then,) if then else ())


def _failed_alone(inquiry: Inquiry, runs: list[Trial]) -> Reproduction:
    *passes, trial = runs
    detail = f"Alone and at its own settings, the test {describe_outcome(trial)}"
    if not ran_out(trial):
        cause = "fails_otherwise"
        return Reproduction(
            (make_check("reproduction", "not_checked", f"{detail}.", trial, cause=cause),)
        )
    memory = trial.memory
    if memory and memory.meter == "gpu" and trial.finding and trial.finding.kind == "host":
        detail = (
            "The host's memory ran out, which the GPU meter does not see; "
            "run it with --memory-limit."
        )
        check = make_check("reproduction", "not_checked", detail, trial, cause="host_memory")
        return Reproduction((check,), failing=trial)
    if trial.outcome == "oom" and memory and memory.requested_bytes:
        detail += f" asking for {format_size(memory.requested_bytes)}"
    if frame := refused_frame(trial):
        detail += f" at {frame}"
    checks = [make_check("reproduction", "found", f"{detail}.", *runs)]
    residue = check_others(trial, inquiry.thresholds.noise_floor)
    # A pass without headroom is the same shortage as the OOM, and a setting may cure both.
    if flaky := any(each.safe for each in passes):
        checks.append(comes_and_goes("at its own settings", runs))
    ended = flaky or residue.check.state == "found"
    return Reproduction(tuple(checks), residue, trial, None if ended else trial)


def _at_failing_commit(inquiry: Inquiry, alone: Trial, as_in_ci: Trial) -> Reproduction | str:
    """For a test that passes at the tip. Returns a note, if any, unless it ran out there."""
    failed, history = inquiry.job.failed, inquiry.history
    if failed is None or failed == inquiry.job.commit:
        return ""
    where = f"At the failing commit, {short_sha(failed)}, the test"
    past = Past(inquiry, as_in_ci, same_settings=False)
    try:
        if history.same_code(failed, inquiry.job.commit):
            return ""
        trial = past.run("failing_commit", failed)
        if not ran_out(trial):
            return f"{where} {describe_outcome(trial)}."
        if (others := check_others(trial, inquiry.thresholds.noise_floor).check).state == "found":
            return f"{where} {describe_outcome(trial)}, but {others.detail}"
        # One failure there and one pass here can both be chance.
        again = past.run("failing_commit", failed, again=True)
    except InputError as error:
        return f"{where} could not be run: {error}."
    detail = f"{where} {describe_outcome(trial)}; at the tip it passes."
    found = make_check("reproduction", "found", detail, trial, alone)
    if not ran_out(again):
        flaky = comes_and_goes("at the failing commit", [trial, again])
        return Reproduction((found, flaky), failing=trial)
    detail = "At the failing commit the test ran out of memory in both of 2 runs."
    steady = make_check("flakiness", "excluded", detail, trial, again)
    return Reproduction((found, steady), failing=trial, own=alone)
