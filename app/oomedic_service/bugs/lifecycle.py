"""What the end of an investigation or of a pull request means for a bug."""

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session, undefer

from oomedic.records.result import CURES
from oomedic_service.bugs import backlog, ledger, replies
from oomedic_service.context import Context
from oomedic_service.github.records import Pull
from oomedic_service.github.requests import request_answer
from oomedic_service.intake.reasons import Decision, Reason
from oomedic_service.queue.work import Claim
from oomedic_service.scheduling import queueing, rounds
from oomedic_service.scheduling.planning import DEFECTS
from oomedic_service.store.columns import now
from oomedic_service.store.models import (
    Bug,
    BugState,
    Failure,
    Investigation,
    InvestigationState,
    Repository,
)


def conclude(context: Context, claim: Claim) -> None:
    with claim.transaction() as session:
        investigation = session.get(Investigation, claim.subject_id)
        if investigation is None or investigation.state == InvestigationState.CANCELLED:
            return
        if investigation.pr_number:
            request_answer(session, investigation)
        if investigation.bug:
            rounds.advance(session, ledger.lock_bug(session, investigation.bug))
        backlog.request_next(session, investigation.repository)


def investigate_again(session: Session, bug: Bug, why: str) -> None:
    """For a result that no longer fits its branch. It never overrules a person."""
    ledger.lock_bug(session, bug)
    if not bug.held and bug.state != BugState.IGNORED and ledger.fails_on_branch(session, bug):
        ledger.note(session, bug, "retried", why)
        rounds.begin(session, bug, why)


def unverified(session: Session, bug: Bug) -> list[Failure]:
    """Returns the open failures on platforms where no trial has passed since they first failed."""
    failures = ledger.branch_failures(session, bug)
    first = {failure.platform: failure.created_at for failure in failures}
    ours = select(Investigation).filter_by(bug_id=bug.id, pr_number=None, kind="repair")
    done = ours.filter_by(state=InvestigationState.DONE).options(undefer(Investigation.result))
    passed = {
        each.platform
        for each in session.scalars(done)
        if each.platform in first
        and (each.finished_at or each.created_at) >= first[each.platform]
        and (each.verdict in (*CURES, "not_reproduced") or (each.result or {}).get("remedy"))
    }
    return [failure for failure in failures if failure.platform not in passed]


def pull_request_closed(
    session: Session, bug: Bug, *, merged: bool, merge_commit: str | None, actor: str | None
) -> None:
    """Our own pull request. Its webhook and the periodic refresh may both report it."""
    ledger.lock_bug(session, bug)
    state = "merged" if merged else "closed"
    if bug.pr_number is None or bug.pr_state in (state, "merged"):
        return
    bug.pr_state, number = state, bug.pr_number
    verdict = bug.pr_verdict or bug.verdict
    # Another platform may have shown a defect that the pull request does not state yet.
    found = {bug.verdict, *(each.verdict for each in rounds.standing(session, bug))}
    if bug.fixed_at:
        ledger.note(session, bug, "pr_closed", f"#{number} was {state} after the fix.", actor)
    elif merged and verdict in CURES and found.isdisjoint(DEFECTS):
        bug.times_tuned += verdict == "tuning"
        if left := unverified(session, bug):
            _fix_in_part(session, bug, merge_commit, left, actor)
        else:
            _fix(session, bug, merge_commit, f"#{number} was merged.", actor)
    elif merged:
        bug.mitigated, bug.fix_commit = True, merge_commit
        bug.verdict = next((defect for defect in DEFECTS if defect in found), bug.verdict)
        ledger.note(session, bug, "mitigated", f"#{number}, a mitigation, was merged.", actor)
        hold(session, bug, f"A real fix. #{number} only made room for it.")
    else:
        ledger.note(session, bug, "pr_closed", f"#{number} was closed without merging.", actor)
        hold(session, bug, f"A fix by a person, who closed #{number}. Retry asks for a new one.")


def hold(session: Session, bug: Bug, waiting_for: str) -> None:
    rounds.abandon(session, bug, "The bug now waits for a person.")
    bug.held, bug.awaited_tags = True, None
    if bug.state != BugState.IGNORED:
        bug.state, bug.waiting_for = BugState.NEEDS_FIX, waiting_for


def follow_pull(
    session: Session, repository: Repository, pull: Pull, actor: str | None
) -> Decision:
    """Brings the bugs in line with a pull request as it is now, ours or a person's."""
    own = session.scalar(select(Bug).filter_by(repository_id=repository.id, pr_number=pull.number))
    touched = own is not None
    if pull.state != "open":
        if own:
            commit = pull.merge_commit_sha if pull.merged else None
            pull_request_closed(session, own, merged=pull.merged, merge_commit=commit, actor=actor)
        touched |= _proposal_closed(session, repository, pull, actor)
    elif own:
        _reopened(session, ledger.lock_bug(session, own), actor)
    if not touched:
        return Decision(Reason.NOT_USED, f"#{pull.number} concerns no bug.")
    return Decision(Reason.UPDATED, f"#{pull.number} is {'merged' if pull.merged else pull.state}.")


def _reopened(session: Session, bug: Bug, actor: str | None) -> None:
    if bug.pr_state != "closed":
        return
    bug.pr_state, bug.held = "open", False
    ledger.note(session, bug, "pr_reopened", f"#{bug.pr_number} was reopened.", actor)
    if bug.state == BugState.NEEDS_FIX:
        ledger.show_pull_request(bug)


def _proposal_closed(
    session: Session, repository: Repository, pull: Pull, actor: str | None
) -> bool:
    here = Investigation.repository_id == repository.id, Investigation.pr_number == pull.number
    failing = select(Failure.bug_id).where(Failure.pr_number == pull.number, Failure.open)
    checked = select(Investigation.bug_id).where(*here)
    concerned = select(Bug).filter_by(repository_id=repository.id).order_by(Bug.id)
    bugs = session.scalars(concerned.where(Bug.id.in_(failing) | Bug.id.in_(checked))).all()
    for bug in bugs:
        ledger.lock_bug(session, bug)
    unfinished = queueing.unfinished(session, *here)
    for investigation in unfinished:
        queueing.stop(investigation, f"#{pull.number} was closed.")
    proofs = select(Investigation).where(*here).filter_by(verdict="real_fix")
    proven = {
        each.bug_id for each in session.scalars(proofs) if each.job["commit"] == pull.head_sha
    }
    landed = pull.merged and pull.base_branch == repository.default_branch
    for bug in bugs:
        _close_failures(session, bug, Failure.pr_number == pull.number)
        if landed and bug.id in proven and ledger.fails_on_branch(session, bug):
            bug.mitigated = False
            text = f"#{pull.number}, verified as a real fix, was merged."
            _fix(session, bug, pull.merge_commit_sha, text, actor)
            for number in (bug.pr_number if bug.pr_state == "open" else None, bug.issue_number):
                if number and number != pull.number:
                    advice = f"{text} This is no longer needed."
                    replies.reply(session, repository.id, number, f"fixed-{pull.number}", advice)
        else:
            bug.held = bug.held and ledger.fails_on_branch(session, bug)
            rounds.advance(session, bug)
    return bool(bugs or unfinished)


def _fix(session: Session, bug: Bug, commit: str | None, text: str, actor: str | None) -> None:
    rounds.abandon(session, bug, text)
    _close_failures(session, bug, Failure.pr_number.is_(None))
    bug.fix_commit, bug.fixed_at, bug.held = commit, now(), False
    ledger.note(session, bug, "fixed", text, actor)
    rounds.advance(session, bug)


def _fix_in_part(
    session: Session, bug: Bug, commit: str | None, left: list[Failure], actor: str | None
) -> None:
    """The other platforms get a round of their own, which starts from the merged patch."""
    others = Failure.id.not_in([failure.id for failure in left])
    _close_failures(session, bug, Failure.pr_number.is_(None) & others)
    names = " and ".join(platform_names(left))
    text = f"#{bug.pr_number} was merged. The test has yet to pass on {names}."
    bug.fix_commit = commit
    ledger.note(session, bug, "pr_closed", text, actor)
    rounds.begin(session, bug, text)


def platform_names(failures: list[Failure]) -> tuple[str, ...]:
    return tuple(sorted({failure.platform or "an unnamed platform" for failure in failures}))


def _close_failures(session: Session, bug: Bug, where: ColumnElement[bool]) -> None:
    session.execute(update(Failure).where(Failure.bug_id == bug.id, where).values(open=False))
