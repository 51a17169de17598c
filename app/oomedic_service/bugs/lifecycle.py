"""What the end of an investigation or of a pull request means for a bug."""

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from oomedic.records.commit import short_sha
from oomedic.records.result import CURES
from oomedic_service.bugs import backlog, closing, followers, ledger, rechecks
from oomedic_service.bugs.states import Step, move
from oomedic_service.context import Context
from oomedic_service.github.records import Pull
from oomedic_service.github.requests import request_answer
from oomedic_service.intake.reasons import Decision, Reason
from oomedic_service.queue.work import Claim
from oomedic_service.scheduling import causes, precedence, queueing, rounds
from oomedic_service.scheduling.planning import DEFECTS, PROVED_FIX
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
            bug = ledger.lock_bug(session, investigation.bug)
            if investigation.pr_number:
                ending = (investigation.verdict or "no result").replace("_", " ")
                ledger.note(session, bug, "concluded", f"In #{investigation.pr_number}: {ending}.")
            elif investigation.kind == "verify":
                rechecks.conclude(session, bug, investigation)
            elif investigation.kind == causes.JOIN:
                move(session, bug, Step.DELAYED)
            rounds.advance(session, bug)
        precedence.wake_waiting(session, investigation)
        backlog.request_next(session, investigation.repository)


def investigate_again(session: Session, bug: Bug, why: str) -> None:
    """For a result that no longer fits its branch. It never overrules a person."""
    ledger.lock_bug(session, bug)
    if not bug.held and bug.state != BugState.IGNORED and ledger.fails_on_branch(session, bug):
        ledger.note(session, bug, "retried", why)
        rounds.begin(session, bug, why)


def unverified(session: Session, bug: Bug, *, fixing: bool) -> list[Failure]:
    """Returns the open failures on platforms where no trial has passed since they first failed.

    While `fixing`, a pass with a mitigation does not count.
    """
    patch = "fix" if fixing else "remedy"
    passes = ("not_reproduced", *(("already_fixed",) if fixing else CURES))
    failures = ledger.branch_failures(session, bug)
    first = {failure.platform: failure.created_at for failure in failures}
    ours = select(Investigation).filter_by(bug_id=bug.id, pr_number=None, kind="repair")
    done = ours.filter_by(state=InvestigationState.DONE).options(undefer(Investigation.result))
    passed = {
        each.platform
        for each in session.scalars(done)
        if each.platform in first
        and (each.finished_at or each.created_at) >= first[each.platform]
        and (each.verdict in passes or (each.result or {}).get(patch))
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
    elif merged and (verdict == PROVED_FIX or (verdict in CURES and found.isdisjoint(DEFECTS))):
        _cure_merged(session, bug, merge_commit, actor)
    elif merged:
        bug.mitigated, bug.fix_commit = True, merge_commit
        bug.verdict = next((defect for defect in DEFECTS if defect in found), bug.verdict)
        ledger.note(session, bug, "mitigated", f"#{number}, a mitigation, was merged.", actor)
        for each in ledger.followers(session, bug):
            if ledger.lock_bug(session, each).patched:
                each.mitigated, each.fix_commit = True, merge_commit
            else:
                followers.release(session, each, f"#{number} made no room for this test.")
        hold(session, bug, Step.UNFIXED, f"A real fix. #{number} only made room for it.")
    else:
        ledger.note(session, bug, "pr_closed", f"#{number} was closed without merging.", actor)
        why = f"A fix by a person, who closed #{number}. Retry asks for a new one."
        hold(session, bug, Step.HANDED_OVER, why)


def _cure_merged(session: Session, bug: Bug, commit: str | None, actor: str | None) -> None:
    verdict, number = bug.pr_verdict or bug.verdict, bug.pr_number
    scope = closing.scope_of(bug, rounds.standing(session, bug))
    bug.times_tuned += verdict == "tuning"
    # A raised memory marker closes its bug too, but the test no longer runs on that device.
    bug.given_back = verdict != "hardware_floor"
    bug.mitigated = bug.mitigated and verdict != PROVED_FIX
    if left := unverified(session, bug, fixing=verdict == PROVED_FIX):
        _fix_in_part(session, bug, commit, left, actor)
    else:
        text = f"#{number} was merged."
        closing.close_as_fixed(session, bug, commit, text, scope=scope, actor=actor, by_pull=number)


def fix_undone(session: Session, bug: Bug) -> None:
    """A force-push has taken the merge of its fix or mitigation off the default branch."""
    text = f"{short_sha(bug.fix_commit or '')} is no longer on {bug.repository.default_branch}."
    ledger.note(session, bug, "reopened", text)
    if bug.given_back and bug.pr_verdict == "tuning":
        bug.times_tuned = max(bug.times_tuned - 1, 0)
    bug.fix_commit, bug.mitigated, bug.given_back = None, False, False
    # CI may have failed first, and reopened it.
    if bug.fixed_at or bug.pr_state == "merged":
        for each in ledger.followers(session, bug):
            each.fix_commit, each.mitigated = None, False
        closing.reopen_failures(session, bug)
        rounds.begin(session, bug, text)


def hold(session: Session, bug: Bug, step: Step, waiting_for: str) -> None:
    queueing.abandon(session, bug, "The bug now waits for a person.")
    bug.held, bug.awaited_tags = True, None
    move(session, bug, step, waiting_for)


def show_pull_request(session: Session, bug: Bug) -> None:
    """Sets the state of a bug that has nothing left but its open pull request."""
    if (bug.pr_verdict or bug.verdict) in (*CURES, PROVED_FIX):
        move(session, bug, Step.PROPOSED, f"A review of #{bug.pr_number}.")
    else:
        move(session, bug, Step.UNFIXED, f"A real fix. #{bug.pr_number} is only a mitigation.")


def follow_pull(
    session: Session, repository: Repository, pull: Pull, actor: str | None
) -> Decision:
    """Brings the bugs in line with a pull request as it is now, ours or a person's."""
    leads = select(Bug).filter_by(repository_id=repository.id, lead_id=None)
    own = session.scalar(leads.filter_by(pr_number=pull.number))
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
    if bug.state == BugState.NEEDS_FIX and not bug.fixed_at:
        show_pull_request(session, bug)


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
    proven = {it.bug_id: it for it in session.scalars(proofs) if it.job["commit"] == pull.head_sha}
    landed = pull.merged and pull.base_branch == repository.default_branch
    there = Failure.pr_number == pull.number
    for bug in bugs:
        if ledger.has_failure(session, bug, there, Failure.open.is_(True)):
            ended = "merged" if pull.merged else "closed"
            text = f"#{pull.number}, in which it failed, was {ended}."
            ledger.note(session, bug, "pr_closed", text, actor)
        closing.close_failures(session, bug, there)
        if landed and bug.id in proven and ledger.fails_on_branch(session, bug):
            bug.mitigated = False
            closing.close_as_fixed(
                session,
                bug,
                pull.merge_commit_sha,
                f"#{pull.number}, verified as a real fix, was merged.",
                scope=closing.scope_of(bug, [proven[bug.id]]),
                actor=actor,
                by_pull=pull.number,
            )
        else:
            bug.held = bug.held and ledger.fails_on_branch(session, bug)
            rounds.advance(session, bug)
    return bool(bugs or unfinished)


def _fix_in_part(
    session: Session, bug: Bug, commit: str | None, left: list[Failure], actor: str | None
) -> None:
    """The other platforms get a round of their own, which starts from the merged patch."""
    for each in ledger.followers(session, bug):
        followers.release(session, ledger.lock_bug(session, each), f"#{bug.pr_number} was merged.")
    others = Failure.id.not_in([failure.id for failure in left])
    closing.close_failures(session, bug, Failure.pr_number.is_(None) & others)
    names = " and ".join(platform_names(left))
    text = f"#{bug.pr_number} was merged. The test has yet to pass on {names}."
    bug.fix_commit = commit
    ledger.note(session, bug, "pr_closed", text, actor)
    if not bug.ignored_by:
        rounds.begin(session, bug, text)


def platform_names(failures: list[Failure]) -> tuple[str, ...]:
    return tuple(sorted({failure.platform or "an unnamed platform" for failure in failures}))
