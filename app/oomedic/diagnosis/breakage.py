"""The check that a patch holds as CI runs it: after the earlier tests, and in those it reaches."""

from collections.abc import Sequence

from oomedic.diagnosis.lab import Inquiry
from oomedic.diagnosis.outcomes import VERBS, describe_outcome, lost_cases, make_check, outcomes_of
from oomedic.diagnosis.residue import why_not_replayed
from oomedic.diagnosis.shared import is_among
from oomedic.records.remedy import Remedy
from oomedic.records.result import Check
from oomedic.records.trial import Trial


def reached_tests(inquiry: Inquiry, remedy: Remedy) -> list[str]:
    """Returns the other tests that read an edited value, or that lose a waiver with this one."""
    applied = inquiry.lab.edit(remedy)
    readers = [reader for change in applied.changes for reader in change.readers]
    return list(dict.fromkeys([*readers, *applied.waivers.also_unwaived]))


def check_breakage(
    inquiry: Inquiry, remedy: Remedy, failing: Trial, patched: Trial, earlier: Sequence[str]
) -> Check:
    """`failing` ran out of memory, and `patched` passed alone with the remedy."""
    test, lab = inquiry.job.test, inquiry.lab
    if lost := lost_cases(test, failing, patched):
        detail = f"{lost[0]} ran in the failing trial, and does not run with the patch."
        return make_check("breakage", "found", detail, failing, patched, cause="case_skipped")
    readers = reached_tests(inquiry, remedy)
    if not readers and not earlier:
        detail = "No earlier test of the failed job is known, so the patch ran with the test alone."
        return make_check("breakage", "excluded", detail, patched, cause="alone")
    # The readers go first, so that the test still follows the ones that it followed in CI.
    others = [*(reader for reader in readers if reader not in earlier), *earlier]
    also = tuple(each for each in inquiry.job.also_failing if is_among(each, readers))
    session = lab.run("confirm", remedy.model_copy(update={"also": also}), tests=[*others, test])
    for reader in readers:
        if fault := _reader_fault(session, reader):
            return fault
    if session.outcome != "passed" and others != list(earlier):
        session = lab.run("confirm", remedy, tests=[*earlier, test])
    return _after_earlier_tests(inquiry, session, earlier, readers)


def _reader_fault(session: Trial, reader: str) -> Check | None:
    outcomes = outcomes_of(session, reader)
    if failed := [outcome for outcome in outcomes if outcome not in ("passed", "skipped")]:
        detail = f"The patch reaches {reader}, which {VERBS[failed[0]]} with it."
        return make_check("breakage", "found", detail, session, cause="other_test_fails")
    if not outcomes or "skipped" in outcomes:
        how = "was skipped" if outcomes else "was deselected or not collected"
        detail = f"The patch reaches {reader}, which {how} here, so the patch may break it."
        return make_check("breakage", "not_checked", detail, session, cause="other_test_not_run")
    return None


def _after_earlier_tests(
    inquiry: Inquiry, session: Trial, earlier: Sequence[str], readers: Sequence[str]
) -> Check:
    after = f" after the job's {_counted(earlier, 'earlier test')}" if earlier else ""
    if session.outcome != "passed":
        detail = f"With the patch the test passed alone, and then {describe_outcome(session)}"
        return make_check("breakage", "found", f"{detail}{after}.", session, cause="fails_as_in_ci")
    if why := why_not_replayed(inquiry, session, earlier):
        return make_check("breakage", "not_checked", why, session, cause="not_replayed")
    detail = f"With the patch the test passes{after or ' (no earlier test of the job is known)'}"
    if readers:
        detail += f", as well as the {_counted(readers, 'other test')} that the patch reaches"
    return make_check("breakage", "excluded", f"{detail}.", session)


def _counted(tests: Sequence[str], noun: str) -> str:
    return noun if len(tests) == 1 else f"{len(tests)} {noun}s"
