"""Keeps open pull requests mergeable, and follows or closes a bug's pull request and issue."""

from contextlib import suppress

from sqlalchemy import select

from oomedic.report import code
from oomedic_service.bugs import ledger, lifecycle
from oomedic_service.context import Context
from oomedic_service.github import NotFound
from oomedic_service.github.records import Pull
from oomedic_service.github.requests import request_refresh
from oomedic_service.queue.work import Claim, Later
from oomedic_service.repositories import dry_run
from oomedic_service.store.models import Bug, BugState, Repository
from oomedic_worker.tasks.publishing.branch import is_ours
from oomedic_worker.tasks.publishing.case import Case, Overtaken
from oomedic_worker.tasks.publishing.publication import again_if_stale
from oomedic_worker.tasks.publishing.pulls import is_untouched, rebuild_pull, states_results

# How long GitHub is given to work out whether there is a conflict.
_UNKNOWN_SECONDS = 120


def refresh_all(context: Context, claim: Claim) -> None:
    with claim.transaction() as session:
        open_thread = (Bug.pr_state == "open") | (Bug.issue_state == "open")
        for bug in session.scalars(select(Bug).where(open_thread).order_by(Bug.id)).all():
            if context.settings.watched(bug.repository.full_name):
                request_refresh(session, bug)


def refresh(context: Context, claim: Claim) -> None:
    with context.session() as session:
        bug = session.get(Bug, claim.subject_id)
    if bug is None or bug.lead_id:
        return
    if bug.issue_number and bug.issue_state == "open":
        _follow_issue(context, claim, bug, bug.issue_number)
    if bug.pr_number and bug.pr_state == "open":
        _follow_pull(context, claim, bug, bug.pr_number)


def rebuild(context: Context, claim: Claim) -> None:
    """For a pull request that lacks a new waiver, or whose base was rewritten."""
    case = Case.load(context, claim)
    if case and case.bug.pr_number and not dry_run(context.settings, case.bug.repository):
        pull = case.repo.pull(case.bug.pr_number)
        if pull.state == "open":
            _rebuild(case, pull, "lacks a change to")


def _follow_issue(context: Context, claim: Claim, bug: Bug, number: int) -> None:
    repo = context.github.repository(bug.repository.full_name)
    try:
        state = repo.issue(number).state
    except NotFound:
        state = "closed"
    if state == "open" and bug.fixed_at and not dry_run(context.settings, bug.repository):
        claim.check()
        repo.edit_issue(number, state="closed")
        state = "withdrawn"
    if state != "open":
        with claim.transaction() as session:
            ledger.lock_bug(session, session.get_one(Bug, bug.id)).issue_state = state


def _follow_pull(context: Context, claim: Claim, bug: Bug, number: int) -> None:
    pull = context.github.repository(bug.repository.full_name).pull(number)
    with claim.transaction() as session:
        row = ledger.lock_bug(session, session.get_one(Bug, bug.id))
        if row.pr_number == pull.number:
            row.pr_draft = pull.draft
        if pull.state != "open":
            repository = session.get_one(Repository, bug.repository_id)
            lifecycle.follow_pull(session, repository, pull, pull.merged_by)
            return
    if dry_run(context.settings, bug.repository):
        return
    if bug.fixed_at and bug.fix_commit:
        _withdraw(context, claim, bug, pull)
    elif pull.mergeable is None and claim.age_seconds < _UNKNOWN_SECONDS:
        raise Later(10, "GitHub is working out whether it can be merged")
    elif pull.mergeable is False and (case := Case.load(context, claim)):
        _rebuild(case, pull, "conflicts with")


def _withdraw(context: Context, claim: Claim, bug: Bug, pull: Pull) -> None:
    """A person's fix was merged, and triage has said so there. Ours would only cost memory."""
    repo = context.github.repository(bug.repository.full_name)
    if is_ours(repo, pull.head_sha):
        claim.check()
        repo.close_pull(pull.number)
        raise Later(0, "its pull request has been closed")


def _rebuild(case: Case, pull: Pull, trouble: str) -> None:
    # In any other state a result is on its way, and will be put on the tip anyway.
    if case.bug.state not in (BugState.IN_REVIEW, BugState.NEEDS_FIX):
        return
    case.context.github.pace()
    # Only the patch that the report is about may be pushed under it.
    if case.proposes_patch and states_results(case, pull) and is_untouched(case, pull):
        with suppress(Overtaken), again_if_stale(case):
            rebuild_pull(case, pull)
        return
    commands = f"git switch {pull.head_branch} && git pull --no-rebase origin {pull.base_branch}"
    waiver = f" Then remove the waiver at {code(case.bug.waived_by)}." if case.bug.waived_by else ""
    case.repo.comment(
        pull.number,
        "conflict",
        f"This {trouble} {code(pull.base_branch)}. It is no longer just the patch that was tested, "
        f"so oomedic leaves it alone. To bring it up to date: {code(commands)}{waiver}",
    )
