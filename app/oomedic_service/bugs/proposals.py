"""A bug on someone's pull request. It is answered there, and never with a pull request of ours."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.records.commit import short_sha
from oomedic.report import code
from oomedic_service.bugs import ledger, replies
from oomedic_service.bugs.states import Step, move
from oomedic_service.intake.reasons import Decision, Reason
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import queueing
from oomedic_service.store.models import Bug, BugState, Failure, Investigation, InvestigationState

_DEFECT_KNOWN = (BugState.WAITING, BugState.RUNNING, BugState.IN_REVIEW, BugState.NEEDS_FIX)


def answer_failure(session: Session, bug: Bug, failure: Failure, *, before_fix: bool) -> Decision:
    number = failure.pr_number
    assert number is not None
    subject = f"{bug.test} in #{number}"
    if bug.ignored_by:
        return Decision(Reason.HELD, f"{subject}: bug {bug.id} is ignored.")
    same = Failure.pr_number == number, Failure.commit == failure.commit, Failure.id != failure.id
    if ledger.has_failure(session, bug, Failure.open.is_(True), *same):
        return Decision(Reason.COUNTED, f"{subject}: already known at this commit.")
    if known := _known_cause(session, bug, before_fix):
        # The pull request is not at fault, so trials of it would be wasted.
        failure.open = False
        text = f"{code(bug.test)} ran out of memory. {known}"
        replies.reply(session, bug.repository_id, number, f"known-{bug.id}", text)
        return Decision(Reason.ON_PULL_REQUEST, f"{subject}: known from the default branch.")
    investigation = investigate(session, bug, failure)
    if investigation.state == InvestigationState.NEEDS_APPROVAL:
        return Decision(Reason.NEEDS_APPROVAL, f"{subject}: a fork's commit needs approval.")
    return Decision(Reason.ON_PULL_REQUEST, f"{subject}: to be answered there.")


def investigate(session: Session, bug: Bug, failure: Failure) -> Investigation:
    number = failure.pr_number
    assert number is not None
    ours = Investigation.bug_id == bug.id, Investigation.kind == "repair"
    for earlier in queueing.unfinished(session, *ours, Investigation.pr_number == number):
        queueing.stop(earlier, f"The investigation of {short_sha(failure.commit)} took its place.")
    place = ledger.place_failure(config_of(bug.repository), failure)
    job = queueing.repair_job(bug, failure, place, failure.commit)
    investigation = queueing.queue(
        session, bug.repository, bug, job, place, pr_number=number, from_fork=failure.from_fork
    )
    if investigation.state == InvestigationState.NEEDS_APPROVAL:
        text = f"CI ran out of memory here. {replies.approval_wanted(investigation)}"
        replies.reply(session, bug.repository_id, number, "approval", text)
    if not ledger.fails_on_branch(session, bug):
        bug.held = False
        move(session, bug, Step.OPENED)
        settle(session, bug)
    return investigation


def settle(session: Session, bug: Bug) -> None:
    """Sets the state of a bug that has no open failure on the default branch."""
    ours = Investigation.bug_id == bug.id, Investigation.kind == "repair"
    unfinished, failures = queueing.unfinished(session, *ours), ledger.open_failures(session, bug)
    if failures and bug.state == BugState.FIXED:
        move(session, bug, Step.OPENED)
    if unfinished:
        queueing.show(session, bug, unfinished[0])
    elif failures:
        number = failures[0].pr_number
        newest = select(Investigation).where(*ours, Investigation.pr_number == number)
        last = session.scalar(newest.order_by(Investigation.id.desc()).limit(1))
        bug.verdict = last.verdict if last else None
        if last and last.error:
            move(session, bug, Step.STOPPED, f"A retry in #{number}. {last.error}")
        else:
            step = Step.PASSED if bug.verdict == "not_reproduced" else Step.HANDED_OVER
            author = f"The author of #{number}. It is not known to fail on the default branch."
            move(session, bug, step, author)
    elif bug.fixed_at and bug.waived_by:
        waiver = f"The end of the waiver at {bug.waived_by}. The test passed, and does not run."
        move(session, bug, Step.WAIVED, waiver)
    else:
        move(session, bug, Step.FIXED)


def _known_cause(session: Session, bug: Bug, before_fix: bool) -> str | None:
    branch = code(bug.repository.default_branch)
    if before_fix:
        return f"That was dealt with on {branch} in {bug.fix_commit}, which this branch lacks."
    # After a mitigation the bug is open, and yet the default branch passes.
    unmended = bug.state in _DEFECT_KNOWN and bug.pr_state != "merged"
    if unmended and ledger.fails_on_branch(session, bug):
        number = bug.pr_number or bug.issue_number
        see = f"see #{number}" if number else "that is being looked into"
        return f"It does so on {branch} too, without this pull request: {see}."
    return None
