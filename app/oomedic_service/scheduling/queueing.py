"""Puts investigations in their runners' queues, and takes them out."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from oomedic.records.commit import short_sha
from oomedic.records.job import Job
from oomedic_service.bugs.states import Step, move
from oomedic_service.github.requests import request_dispatch
from oomedic_service.queue.work import enqueue, runner_queue
from oomedic_service.repositories import config_of
from oomedic_service.scheduling import budget
from oomedic_service.scheduling.placement import Place
from oomedic_service.store.columns import now
from oomedic_service.store.database import lock
from oomedic_service.store.models import (
    Approval,
    Bug,
    Failure,
    Investigation,
    InvestigationState,
    Repository,
    RunnerRow,
    WaiverRow,
)
from oomedic_service.store.runners import covers, live_runners

_SIBLINGS_SECONDS = 10
ACTIVE = (InvestigationState.RUNNING, InvestigationState.QUEUED, InvestigationState.NEEDS_APPROVAL)


def repair_job(bug: Bug, failure: Failure, place: Place, commit: str) -> Job:
    return Job(
        test=bug.test,
        commit=commit,
        config=config_of(bug.repository),
        platform=place.platform,
        good=failure.good,
        failed=None if failure.commit in ("", commit) else failure.commit,
        after=(failure.finding or {}).get("after", ()),
        invocation=(failure.finding or {}).get("invocation"),
        bugs=tuple(url for url in (bug.bug_url, bug.issue_url) if url),
    )


def queue(
    session: Session,
    repository: Repository,
    bug: Bug | None,
    job: Job,
    place: Place,
    *,
    pr_number: int | None = None,
    from_fork: bool = False,
) -> Investigation:
    """Every investigation starts here, so that none can bypass a fork's approval."""
    investigation = Investigation(
        bug_id=bug.id if bug else None,
        repository_id=repository.id,
        kind="join" if job.shared else job.kind,
        platform=place.platform,
        tag=place.tag,
        runner_kind=place.runner,
        state=InvestigationState.NEEDS_APPROVAL,
        job=job.model_dump(mode="json") | {"bisect": not from_fork},
        ref=f"refs/pull/{pr_number}/head" if pr_number else None,
        pr_number=pr_number,
        round=bug.round if bug and not pr_number else 0,
    )
    session.add(investigation)
    session.flush()
    if not from_fork or approved(session, repository.id, job.commit):
        # A matrix's other parameters are likely to be reported within moments.
        first = (
            job.kind == "repair" and "[" in job.test and not (pr_number or job.shared or job.start)
        )
        release(session, investigation, delay=_SIBLINGS_SECONDS * first)
    return investigation


def approved(session: Session, repository_id: int, commit: str) -> bool:
    # An approval that is being given at this moment must see the new row, or be seen.
    lock(session, f"approval:{repository_id}:{commit}")
    given = select(Approval.id).filter_by(repository_id=repository_id, commit=commit)
    return session.scalar(given) is not None


def release(session: Session, investigation: Investigation, delay: float = 0) -> None:
    investigation.state = InvestigationState.QUEUED
    if investigation.runner_kind == "actions":
        request_dispatch(session, investigation, delay)
    else:
        enqueue(
            session,
            "investigate",
            investigation.id,
            queue=runner_queue(investigation.tag),
            delay=delay,
        )


def unfinished(session: Session, *where: ColumnElement[bool]) -> list[Investigation]:
    """The furthest along first."""
    found = select(Investigation).where(Investigation.state.in_(ACTIVE), *where)
    return sorted(session.scalars(found), key=lambda each: (ACTIVE.index(each.state), each.id))


def stop(investigation: Investigation, why: str) -> None:
    """Its runner sees the state, and ends the trial."""
    investigation.state = InvestigationState.CANCELLED
    investigation.error, investigation.finished_at = why, now()


def abandon(session: Session, bug: Bug, why: str) -> None:
    """Ends the bug's work on the default branch without an answer. The caller holds its lock."""
    for each in unfinished(
        session, Investigation.bug_id == bug.id, Investigation.pr_number.is_(None)
    ):
        stop(each, why)
    queued = update(WaiverRow).filter_by(bug_id=bug.id, outcome="queued")
    session.execute(queued.values(outcome="cancelled"))


def served(runners: Sequence[RunnerRow], place: Place) -> bool:
    # Listing GitHub's runners takes admin access, so they are taken to exist.
    return place.runner == "actions" or any(covers(runner, place.tag) for runner in runners)


def place_of_investigation(investigation: Investigation) -> Place:
    return Place(investigation.platform, investigation.tag, investigation.runner_kind)


def show(session: Session, bug: Bug, investigation: Investigation) -> None:
    """Sets the bug's state to that of its unfinished investigation."""
    attended = served(live_runners(session), place_of_investigation(investigation))
    if investigation.state == InvestigationState.NEEDS_APPROVAL:
        commit, number = investigation.job["commit"], investigation.pr_number
        approval = f"A maintainer's approval of {short_sha(commit)}, from a fork, in #{number}."
        move(session, bug, Step.UNAPPROVED, approval)
        return
    move(session, bug, Step.QUEUED, waits_for(session, investigation))
    if investigation.state == InvestigationState.RUNNING and attended:
        move(session, bug, Step.STARTED)


def waits_for(session: Session, investigation: Investigation) -> str:
    tag = investigation.tag
    if not served(live_runners(session), place_of_investigation(investigation)):
        flags = " ".join(f"--tag {each}" for each in (tag or "TAG").split(","))
        return f"A runner{f' tagged {tag}' if tag else ''}. Start one: oomedic worker {flags}"
    if not budget.minutes_left(session, investigation.repository):
        return budget.WAITING_FOR
    return f"Its turn on a runner{f' tagged {tag}' if tag else ''}."
