"""Keeps open pull requests mergeable, and notices those whose end was not heard of."""

from contextlib import suppress

from sqlalchemy import select

from oomedic.report import code
from oomedic_service.bugs import ledger, lifecycle
from oomedic_service.context import Context
from oomedic_service.github.records import Pull
from oomedic_service.github.requests import request_refresh
from oomedic_service.queue.work import Claim, Later
from oomedic_service.repositories import dry_run
from oomedic_service.store.models import Bug, BugState, Repository
from oomedic_worker.tasks.publishing.branch import is_ours, push_patch
from oomedic_worker.tasks.publishing.case import Case, Overtaken
from oomedic_worker.tasks.publishing.patch import patch_on_tip
from oomedic_worker.tasks.publishing.publication import again_if_stale
from oomedic_worker.tasks.publishing.pulls import states_results

# How long GitHub is given to work out whether there is a conflict.
_UNKNOWN_SECONDS = 120


def refresh_all(context: Context, claim: Claim) -> None:
    with claim.transaction() as session:
        for bug in session.scalars(select(Bug).filter_by(pr_state="open").order_by(Bug.id)).all():
            if context.settings.watched(bug.repository.full_name):
                request_refresh(session, bug)


def refresh(context: Context, claim: Claim) -> None:
    with context.session() as session:
        bug = session.get(Bug, claim.subject_id)
    if bug is None or bug.pr_number is None or bug.pr_state != "open":
        return
    pull = context.github.repository(bug.repository.full_name).pull(bug.pr_number)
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
    if bug.state == BugState.FIXED and bug.fix_commit:
        _withdraw(context, claim, bug, pull)
    elif pull.mergeable is None and claim.age_seconds < _UNKNOWN_SECONDS:
        raise Later(10, "GitHub is working out whether it can be merged")
    # In any other state a result is on its way, and will be put on the tip anyway.
    elif pull.mergeable is False and bug.state in (BugState.IN_REVIEW, BugState.NEEDS_FIX):
        case = Case.load(context, claim)
        # Only the patch that the report is about may be pushed under it.
        if case and case.proposes_patch and states_results(case, pull):
            with suppress(Overtaken), again_if_stale(case):
                _resolve_conflict(case, pull)
        elif case:
            _leave_to_people(case, pull)


def _withdraw(context: Context, claim: Claim, bug: Bug, pull: Pull) -> None:
    """A person's fix was merged, and triage has said so there. Ours would only cost memory."""
    repo = context.github.repository(bug.repository.full_name)
    if is_ours(repo, pull.head_sha):
        claim.check()
        repo.close_pull(pull.number)
        raise Later(0, "its pull request has been closed")


def _resolve_conflict(case: Case, pull: Pull) -> None:
    repo, base = case.repo, case.bug.repository.default_branch
    case.context.github.pace()
    if pull.base_branch != base or not is_ours(repo, pull.head_sha):
        _leave_to_people(case, pull)
        return
    patch = patch_on_tip(case)
    case.check()
    message = f"Merge {base}, and make the same change on it"
    sha = push_patch(repo, pull.head_branch, pull.head_sha, patch, message, case.manners)
    with case.locked() as (session, bug):
        if bug.pr_number == pull.number and bug.pushed_sha != sha:
            bug.pushed_sha = sha
            text = f"#{pull.number} conflicted, and was brought up to {patch.tip[:10]}."
            ledger.note(session, bug, "pr_refreshed", text)


def _leave_to_people(case: Case, pull: Pull) -> None:
    commands = f"git switch {pull.head_branch} && git pull --no-rebase origin {pull.base_branch}"
    case.repo.comment(
        pull.number,
        "conflict",
        f"This conflicts with {code(pull.base_branch)}. It is no longer just the patch that was "
        f"tested, so oomedic leaves it alone. To resolve the conflict: {code(commands)}",
    )
