"""What a person can do to a bug, from the dashboard or in a comment.

Each joins the caller's transaction, and raises InputError if it does not apply.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.errors import InputError
from oomedic_service.bugs import followers, ledger, lifecycle, proposals, replies
from oomedic_service.bugs.states import Step, move
from oomedic_service.scheduling import queueing, rounds
from oomedic_service.store.models import (
    Approval,
    Bug,
    BugState,
    Failure,
    Investigation,
    InvestigationState,
)


def available(session: Session, bug: Bug) -> tuple[str, ...]:
    states = {each.state for each in _unfinished(session, bug)}
    applies = {
        "retry": _cannot_retry(session, bug) is None,
        "cancel": bool(states),
        "approve": InvestigationState.NEEDS_APPROVAL in states,
        "decline": InvestigationState.NEEDS_APPROVAL in states,
        "ignore": bug.state not in (BugState.IGNORED, BugState.FIXED),
    }
    return tuple(action for action, applying in applies.items() if applying)


def awaiting_approval(session: Session, bug: Bug) -> list[Investigation]:
    waiting = InvestigationState.NEEDS_APPROVAL
    return [each for each in _unfinished(session, bug) if each.state == waiting]


def retry(session: Session, bug: Bug, actor: str) -> None:
    """Investigates afresh, whatever a person had stopped."""
    if why := _cannot_retry(session, ledger.lock_bug(session, bug)):
        raise InputError(why)
    ledger.note(session, bug, "retried", "A new investigation was asked for.", actor)
    bug.ignored_by, bug.held, bug.alone = None, False, bug.alone or bug.lead_id is not None
    # Each pull request's newest failure.
    failures = {each.pr_number: each for each in reversed(ledger.open_failures(session, bug))}
    if failures.pop(None, None):
        rounds.begin(session, bug, f"{actor} asked for a new one.")
        # A pull request's own answer is asked for again only if it never came.
        failures = {n: each for n, each in failures.items() if _was_stopped(session, bug, n)}
    elif not failures:
        move(session, bug, Step.OPENED)
        proposals.settle(session, bug)
    for failure in failures.values():
        proposals.investigate(session, bug, failure)


def cancel(session: Session, bug: Bug, actor: str) -> None:
    unfinished = _unfinished(session, ledger.lock_bug(session, bug))
    if not unfinished:
        raise InputError("Nothing is queued or running for this bug.")
    on_branch = rounds.active(session, bug) is not None
    _stop(session, bug, unfinished, f"Cancelled by {actor}.")
    ledger.note(session, bug, "cancelled", "The investigation was cancelled.", actor)
    if on_branch or not ledger.fails_on_branch(session, bug):
        if on_branch or ledger.has_failure(session, bug, Failure.open.is_(True)):
            why = f"A retry. {actor} cancelled the investigation."
            lifecycle.hold(session, bug, Step.STOPPED, why)
        if bug.pr_state == "open":
            lifecycle.show_pull_request(session, bug)


def ignore(session: Session, bug: Bug, actor: str) -> None:
    """Its failures are still counted, and start nothing."""
    if ledger.lock_bug(session, bug).state in (BugState.IGNORED, BugState.FIXED):
        raise InputError(f"This bug is already {bug.state}.")
    _stop(session, bug, _unfinished(session, bug), f"{actor} chose to ignore the bug.")
    bug.ignored_by, bug.awaited_tags = actor, None
    if bug.lead_id:
        followers.request_advance(session, bug.lead_id)
        followers.detach(bug)
    move(session, bug, Step.IGNORED)
    ledger.note(session, bug, "ignored", "It is ignored until someone retries it.", actor)


def approve(session: Session, bug: Bug, actor: str, commit: str) -> None:
    """`commit` is the one that the person saw, so a stale page cannot approve a later push."""
    _awaiting(session, bug, commit)
    approve_commit(session, bug.repository_id, commit, actor)


def decline(session: Session, bug: Bug, actor: str, commit: str) -> None:
    """Drops one fork's commit. Others go on waiting, and a retry brings it back."""
    for investigation in _awaiting(session, ledger.lock_bug(session, bug), commit):
        queueing.stop(investigation, f"Declined by {actor}.")
    ledger.note(session, bug, "declined", f"Commit {commit} is not to run.", actor)
    rounds.advance(session, bug)


def _awaiting(session: Session, bug: Bug, commit: str) -> list[Investigation]:
    found = [each for each in awaiting_approval(session, bug) if each.job["commit"] == commit]
    if not found:
        raise InputError("That commit is not waiting for approval. It may have been replaced.")
    return found


def approve_commit(session: Session, repository_id: int, commit: str, actor: str) -> int:
    """Returns how many investigations it lets go."""
    if not queueing.approved(session, repository_id, commit):
        session.add(Approval(repository_id=repository_id, commit=commit, actor=actor))
    waiting = select(Investigation).filter_by(
        repository_id=repository_id, state=InvestigationState.NEEDS_APPROVAL
    )
    released = [each for each in session.scalars(waiting) if each.job["commit"] == commit]
    for investigation in released:
        bug = investigation.bug and ledger.lock_bug(session, investigation.bug)
        queueing.release(session, investigation)
        if bug:
            ledger.note(session, bug, "approved", f"Commit {commit} may run.", actor)
            rounds.advance(session, bug)
        if investigation.kind == "repair" and investigation.pr_number:
            text = f"CI ran out of memory here. {commit} was approved, and its result will follow."
            replies.reply(session, repository_id, investigation.pr_number, "approval", text)
    return len(released)


def _cannot_retry(session: Session, bug: Bug) -> str | None:
    if bug.state == BugState.FIXED:
        return "This bug is fixed. It reopens by itself if the test runs out of memory again."
    if bug.step == Step.WAIVED:
        return "This test passed, and is waived. Rerun it from the backlog."
    if bug.state == BugState.IGNORED and not bug.ignored_by:
        return "This test does not run out of memory. Rerun it from the backlog."
    on_branch = ledger.fails_on_branch(session, bug)
    repairs = [each for each in _unfinished(session, bug) if each.kind != "verify"]
    if any(not (on_branch and each.pr_number) for each in repairs):
        return "An investigation is already under way. Cancel it first."
    return None


def _was_stopped(session: Session, bug: Bug, number: int | None) -> bool:
    there = select(Investigation.state).filter_by(bug_id=bug.id, pr_number=number, kind="repair")
    last = session.scalar(there.order_by(Investigation.id.desc()).limit(1))
    return last == InvestigationState.CANCELLED


def _unfinished(session: Session, bug: Bug) -> list[Investigation]:
    return queueing.unfinished(session, Investigation.bug_id == bug.id)


def _stop(session: Session, bug: Bug, unfinished: list[Investigation], why: str) -> None:
    for investigation in unfinished:
        queueing.stop(investigation, why)
    queueing.abandon(session, bug, why)
