"""Publishes a bug's standing results: as a pull request if there is a patch, else as an issue."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from sqlalchemy import func, select

from oomedic_service.bugs import ledger, lifecycle
from oomedic_service.bugs.states import UNDER_WAY, Step, move
from oomedic_service.context import Context
from oomedic_service.github import NoAccess, Refused
from oomedic_service.github.errors import NO_ACCESS_SECONDS
from oomedic_service.queue.work import Claim, Later
from oomedic_service.repositories import dry_run
from oomedic_service.store.evidence import read_evidence, store_evidence
from oomedic_service.store.models import Bug
from oomedic_worker.tasks.publishing import issues, pulls
from oomedic_worker.tasks.publishing.case import Case, Overtaken
from oomedic_worker.tasks.publishing.patch import Stale, StillWaived, patch_on_tip
from oomedic_worker.tasks.publishing.reporting import Report

DRY_RUN_FILE = "dry-run.md"
_LOOK_AGAIN_SECONDS = 60


def publish(context: Context, claim: Claim) -> None:
    case = Case.load(context, claim)
    if case is None:
        return
    with suppress(Overtaken), _waiting_for_access(case), again_if_stale(case):
        if dry_run(context.settings, case.bug.repository):
            _rehearse(case)
        # A later result is a comment on the issue that is there.
        has_thread = case.bug.pr_state == "open" or (case.bug.issue_number and not case.wants_pull)
        if case.manners.max_open and not has_thread:
            _respect_cap(case)
        context.github.pace()
        _publish(case)


def fail_publication(context: Context, claim: Claim, why: str) -> None:
    with claim.transaction() as session:
        bug = ledger.lock_bug(session, session.get_one(Bug, claim.subject_id))
        ledger.note(session, bug, "publish_failed", f"The result could not be published: {why}")
        if bug.state in UNDER_WAY:
            advice = (
                f"A person, because publishing failed: {why}. "
                "To finish by hand, download the patch from this page and run: git apply"
            )
            move(session, bug, Step.STOPPED, advice)


@contextmanager
def again_if_stale(case: Case) -> Iterator[None]:
    try:
        yield
    except Stale as stale:
        with case.current() as (session, bug):
            lifecycle.investigate_again(session, bug, str(stale))
    except StillWaived:
        step = Step.QUEUED if case.bug.awaited_tags else Step.HANDED_OVER
        names = " and ".join(case.unverified)
        case.settle(step, f"A pass on {names}. The test passes elsewhere, under the same waiver.")


def _publish(case: Case) -> None:
    branch, pull = pulls.find_pull(case) if case.wants_pull or case.bug.branch else ("", None)
    if pull and pull.state != "open":
        pulls.note_closed(case, pull)
    elif pull:
        pulls.update_pull(case, pull)
    elif case.wants_pull:
        pulls.open_pull(case, branch)
    else:
        issues.report_in_issue(case)


def _wait(case: Case, waiting_for: str, seconds: float = _LOOK_AGAIN_SECONDS) -> NoReturn:
    """The result is kept, so that no trial has to run again when the wait is over."""
    case.settle(Step.QUEUED, waiting_for)
    raise Later(seconds, waiting_for)


def _rehearse(case: Case) -> NoReturn:
    kind = "a pull request" if case.is_cure else "a draft" if case.wants_pull else "an issue"
    lead = case.tested[0].investigation.id
    with case.context.session() as session:
        rehearsed = read_evidence(session, lead, DRY_RUN_FILE) is not None
    if not rehearsed:
        report = Report(case, patch_on_tip(case) if case.wants_pull else None)
        title = report.title() if case.wants_pull else report.summary
        text = f"# {title}\n\n{report.markdown()}"
        with case.current() as (session, bug):
            store_evidence(session, lead, DRY_RUN_FILE, text.encode())
            ledger.note(session, bug, "dry_run", f"Dry run: would have opened {kind}: {title}")
    _wait(case, f"The end of the dry run. It would open {kind}, which {DRY_RUN_FILE} shows.")


def _respect_cap(case: Case) -> None:
    # One that has chosen its branch may have a pull request that is not recorded yet.
    opening = Bug.pr_number.is_(None) & Bug.branch.is_not(None) & Bug.state.in_(UNDER_WAY)
    others = select(func.count()).where(
        Bug.repository_id == case.bug.repository_id,
        Bug.id != case.bug.id,
        Bug.lead_id.is_(None),
        (Bug.pr_state == "open") | (Bug.issue_state == "open") | opening,
    )
    with case.context.session() as session:
        taken = session.scalar(others) or 0
    if taken >= case.manners.max_open:
        _wait(case, f"Room: {taken} pull requests and issues are open (pull_requests.max_open).")


@contextmanager
def _waiting_for_access(case: Case) -> Iterator[None]:
    try:
        yield
    except (NoAccess, Refused) as error:
        # GitHub answers 404 where the credentials may not see, or may not write.
        if isinstance(error, Refused) and error.status not in (403, 404):
            raise
        _wait(case, f"Access to GitHub, which oomedic doctor checks: {error}", NO_ACCESS_SECONDS)
