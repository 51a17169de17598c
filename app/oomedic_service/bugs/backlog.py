"""Waived tests. No webhook comes for them, so they are rerun on request or on a schedule."""

import uuid
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from oomedic.errors import InputError
from oomedic.waivers.reason import names_oom
from oomedic_service.bugs import ledger
from oomedic_service.context import Context
from oomedic_service.queue.work import Claim, Later, enqueue
from oomedic_service.repositories import config_of, repository_row
from oomedic_service.scheduling import budget, queueing, rounds
from oomedic_service.scheduling.placement import Place, place_of, usual_place
from oomedic_service.store.columns import now
from oomedic_service.store.models import (
    Bug,
    BugState,
    Failure,
    Investigation,
    InvestigationState,
    Repository,
    WaiverRow,
)
from oomedic_service.store.runners import live_runners

_DAY = timedelta(days=1)
_LOOK_AGAIN_SECONDS = 15
_QUEUED = "queued"


def request_sync(session: Session, repository: Repository) -> None:
    """Asks for the default branch's waivers to be read again."""
    enqueue(session, "sync_waivers", repository.id)


def request_next(session: Session, repository: Repository) -> None:
    enqueue(session, "rerun_waiver", repository.id)


def refusal(session: Session, waiver: WaiverRow) -> str | None:
    """Returns why this waiver cannot be rerun, or None if it can."""
    try:
        place = _place(waiver)
    except InputError as error:
        return str(error)
    named = select(Bug).filter_by(repository_id=waiver.repository_id, test=waiver.runnable)
    if (bug := session.scalar(named)) is None:
        return None
    failures = ledger.branch_failures(session, bug)
    known = _is_known(bug, failures)
    if bug.ignored_by or (bug.held and known):
        return f"A person has stopped this test's bug, {bug.id}. Retry it there."
    failed_there = place.platform in {each.platform for each in failures}
    if known and failed_there and rounds.active(session, bug) is None:
        return f"This test has an open bug; press Retry on bug {bug.id}."
    return None


def rerun(session: Session, waiver: WaiverRow, actor: str | None) -> Bug:
    """Raises InputError, before it has changed anything, if this waiver cannot be rerun."""
    _place(waiver)
    assert waiver.runnable is not None
    bug = ledger.bug_row(session, waiver.repository, waiver.runnable)
    if why := refusal(session, waiver):
        raise InputError(why)
    failures = ledger.branch_failures(session, bug)
    afresh = not (_is_known(bug, failures) or rounds.active(session, bug))
    for earlier in failures:
        earlier.open = not (afresh and earlier.source == ledger.BACKLOG)
    session.add(
        Failure(
            bug_id=bug.id,
            source=ledger.BACKLOG,
            job_key=f"{ledger.BACKLOG}:{uuid.uuid4().hex}",
            job_name=f"waiver at {waiver.path}:{waiver.line}",
            named_platform=waiver.platform,
            # If it fails there and passes at the tip, it has been fixed since.
            commit=waiver.commit or "",
            branch=waiver.repository.default_branch,
        )
    )
    waiver.bug_id, waiver.checked_at, waiver.outcome = bug.id, now(), _QUEUED
    waiver.requested = False
    bug.bug_url, bug.last_seen = bug.bug_url or waiver.bug_url, now()
    ledger.note(session, bug, "rerun", f"The test waived in {waiver.path} is rerun.", actor)
    if afresh:
        rounds.begin(session, bug, "The waived test is rerun.")
    else:
        rounds.advance(session, bug)
    return bug


def rerun_all(session: Session, repository: Repository, actor: str) -> int:
    """They start one at a time, so that CI's own failures never queue behind hundreds."""
    waivers = [each for each in _waivers(session, repository) if not refusal(session, each)]
    for waiver in waivers:
        waiver.requested = True
    request_next(session, repository)
    return len(waivers)


def tend(context: Context, claim: Claim) -> None:
    """Recurring. A push also asks for the waivers to be read, but its webhook can be lost."""
    for name in context.settings.repositories:
        with claim.transaction() as session:
            repository = repository_row(session, name)
            if (repository.waivers_read_at or now() - _DAY) <= now() - _DAY:
                request_sync(session, repository)
            request_next(session, repository)


def rerun_next(context: Context, claim: Claim) -> None:
    with claim.transaction() as session:
        waits_for = _start_next(session, session.get_one(Repository, claim.subject_id))
    if waits_for:
        # The pages show this, and a runner that comes is found without a further event.
        raise Later(_LOOK_AGAIN_SECONDS, waits_for)


def _start_next(session: Session, repository: Repository) -> str | None:
    """Returns what the reruns that a person asked for are waiting for, if not for their turn."""
    waivers = _waivers(session, repository)
    due = _due(session, repository, waivers)
    runners = live_runners(session) if due else []
    if any(
        each.state != InvestigationState.NEEDS_APPROVAL
        and queueing.served(runners, queueing.place_of_investigation(each))
        for each in queueing.unfinished(session, Investigation.repository_id == repository.id)
    ):
        return None
    if not budget.minutes_left(session, repository):
        return budget.WAITING_FOR if any(each.requested for each in waivers) else None
    awaited = set()
    for waiver in due:
        if refusal(session, waiver):
            waiver.requested = False
        elif queueing.served(runners, place := _place(waiver)):
            rerun(session, waiver, None)
            return None
        elif waiver.requested:
            awaited.add(place.tag or "with any tag")
    return f"A runner: {' or '.join(sorted(awaited))}." if awaited else None


def _due(session: Session, repository: Repository, waivers: list[WaiverRow]) -> list[WaiverRow]:
    """Those asked for, and then those of the schedule."""
    service = config_of(repository).service
    left = budget.minutes_left(session, repository)
    requested = [each for each in waivers if each.requested]
    today = select(func.count()).where(
        WaiverRow.repository_id == repository.id, WaiverRow.checked_at > now() - _DAY
    )
    # Half of the budget is always left for what fails in CI.
    spare = left >= service.gpu_hours_per_day * 30
    if not spare or (session.scalar(today) or 0) >= service.backlog_per_day:
        return requested
    rested = now() - service.backlog_rest_days * _DAY
    return requested + [each for each in waivers if (each.checked_at or rested) <= rested]


def _waivers(session: Session, repository: Repository) -> list[WaiverRow]:
    """Those that name an OOM first; then the longest unchecked, and then the oldest."""
    ours = select(WaiverRow).filter_by(repository_id=repository.id)
    idle = ours.where(WaiverRow.runnable.is_not(None), WaiverRow.outcome.is_distinct_from(_QUEUED))
    order = WaiverRow.checked_at.nulls_first(), WaiverRow.waived_at.nulls_last(), WaiverRow.id
    waivers = session.scalars(idle.order_by(*order))
    return sorted(waivers, key=lambda waiver: not names_oom(waiver.reason or ""))


def _is_known(bug: Bug, failures: list[Failure]) -> bool:
    """Whether the test is known to fail on the default branch, with a verdict on why."""
    return bool(failures) and bug.state != BugState.PASSING and bug.verdict is not None


def _place(waiver: WaiverRow) -> Place:
    if waiver.runnable is None:
        raise InputError("This waiver is not of a single test that the repository has.")
    platforms = config_of(waiver.repository).platforms
    if waiver.platform is None:
        return usual_place(platforms)
    for entry in platforms:
        if entry.name == waiver.platform:
            return place_of(entry)
    # A pass on other hardware would say nothing about it.
    raise InputError(f"Add a [[platforms]] entry named {waiver.platform!r} to say where it runs.")
