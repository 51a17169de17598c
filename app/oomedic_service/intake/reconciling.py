"""Picks up what happened while the service was down. No CI sends a delivery twice."""

import json
import logging
from collections.abc import Iterator
from datetime import datetime, timedelta

from pydantic import ValidationError
from sqlalchemy import ColumnElement, or_, select

from oomedic_service.bugs import lifecycle
from oomedic_service.ci import github_hooks
from oomedic_service.ci.download import Absent, Unreadable
from oomedic_service.ci.events import FailedBuild, FailedJob, load_event
from oomedic_service.ci.known import SYSTEMS
from oomedic_service.context import Context
from oomedic_service.github import NotFound
from oomedic_service.intake import inbox
from oomedic_service.queue.work import Claim, enqueue
from oomedic_service.repositories import read_repository, repository_row
from oomedic_service.store.columns import now
from oomedic_service.store.models import (
    OPEN_STATES,
    Bug,
    Delivery,
    DeliveryState,
    Failure,
    Investigation,
    Repository,
)

# As long as GitHub keeps its deliveries.
_LONGEST_GAP = timedelta(days=3)
_LONGEST_RUN = timedelta(days=2)
_LONGEST_REVIEW = timedelta(days=30)
# For clocks that differ, and for GitHub's lists, which lag.
_OVERLAP = timedelta(minutes=10)
_RETRY_AGES = tuple(timedelta(hours=hours) for hours in (0, 1, 6, 24))
_MAX_RUNS = 1000
_MAX_HEARD = 2000
_ACTIONS = {
    ("workflow_job", "completed"),
    ("issue_comment", "created"),
    ("pull_request", "closed"),
    ("pull_request", "reopened"),
}
_log = logging.getLogger(__name__)


def reconcile(context: Context, claim: Claim) -> None:
    """Recurring. Each part is its own work, so that one lost repository holds up no other."""
    with claim.transaction() as session:
        repositories = [repository_row(session, name) for name in context.settings.repositories]
        for repository in repositories:
            enqueue(session, "reconcile_repository", repository.id)
            for name, system in SYSTEMS.items():
                if system.needs and not system.lacks(context.settings):
                    gap = {"source": name, "since": _since(repository).isoformat()}
                    key = f"reconcile_ci:{repository.id}:{name}:{gap['since']}"
                    enqueue(session, "reconcile_ci", repository.id, key=key, payload=gap)
        if repositories and context.settings.github_app_id:
            since = min(map(_since, repositories)).isoformat()
            enqueue(
                session, "reconcile_app", key=f"reconcile_app:{since}", payload={"since": since}
            )


def reconcile_app(context: Context, claim: Claim) -> None:
    """An App can read the deliveries that failed, commands among them."""
    github = context.github
    for missed in github.missed_deliveries(datetime.fromisoformat(claim.payload["since"])):
        if (missed.event, missed.action) not in _ACTIONS or _has(
            context, "github", Delivery.delivery_id == missed.guid
        ):
            continue
        try:
            payload = json.dumps(github.delivery_payload(missed.id)).encode()
            event = github_hooks.parse(missed.event, payload)
        except (NotFound, ValidationError):
            continue
        row = inbox.arrival(context.settings, "github", missed.guid, missed.event, event)
        with claim.transaction() as session:
            inbox.store(session, row)


def reconcile_ci(context: Context, claim: Claim) -> None:
    """Asks another CI for the failures in each pipeline that has lately sent one."""
    source, since = claim.payload["source"], datetime.fromisoformat(claim.payload["since"])
    with context.session() as session:
        name = session.get_one(Repository, claim.subject_id).full_name
        sent = select(Delivery.body).filter_by(source=source, repository=name)
        newest = sent.where(Delivery.body != b"").order_by(Delivery.id.desc()).limit(_MAX_HEARD)
        events = [load_event(body) for body in session.scalars(newest)]
    pipelines = {it.build.rpartition("/")[0]: it for it in events if isinstance(it, FailedJob)}
    for heard in pipelines.values():
        try:
            for job in SYSTEMS[source].missed(context.settings, heard, since):
                keys = job.key, heard.model_copy(update={"id": job.id}).key
                if not _has(context, source, Delivery.subject.in_(keys)):
                    _store_missed(context, claim, job)
        except (Absent, Unreadable) as error:
            _log.warning("%s was not searched for missed jobs: %s", heard.build, error)


def reconcile_repository(context: Context, claim: Claim) -> None:
    started = now()
    with context.session() as session:
        name = session.get_one(Repository, claim.subject_id).full_name
    if not context.settings.watched(name):
        return
    try:
        repository = read_repository(context, claim, name, started)
    except NotFound:
        # Its row says so now, and the next pass covers the same time.
        return
    _retry_failed(claim, name)
    for job in _failed_jobs(context, repository):
        if not _has(context, "github", Delivery.subject == job.key):
            _store_missed(context, claim, job)
    _follow_pulls(context, claim, repository)
    with claim.transaction() as session:
        session.get_one(Repository, repository.id).reconciled_at = started


def _store_missed(context: Context, claim: Claim, job: FailedJob | FailedBuild) -> None:
    row = inbox.arrival(context.settings, job.source, f"job-{job.id}"[-200:], "missed job", job)
    with claim.transaction() as session:
        inbox.store(session, row)


def _retry_failed(claim: Claim, name: str) -> None:
    """By now someone may have mended the token, or the log may have come."""
    # Not commands, which would surprise their author a day later.
    of_jobs = Delivery.source != "api", Delivery.subject.startswith(Delivery.source + ":")
    due = or_(
        *(
            (Delivery.retries == retries) & (Delivery.received_at <= now() - age)
            for retries, age in enumerate(_RETRY_AGES)
        )
    )
    failed = select(Delivery).filter_by(state=DeliveryState.FAILED)
    # A build that could not be read names no repository yet.
    failed = failed.where((Delivery.repository == name) | Delivery.repository.is_(None))
    with claim.transaction() as session:
        recent = Delivery.received_at > now() - _LONGEST_GAP
        for delivery in session.scalars(failed.where(*of_jobs, due, recent)).all():
            delivery.state, delivery.decision = DeliveryState.PENDING, None
            delivery.retries += 1
            enqueue(session, "triage", delivery.id)


def _since(repository: Repository) -> datetime:
    last = repository.reconciled_at or repository.watched_since
    return max(last - _OVERLAP, now() - _LONGEST_GAP, repository.watched_since)


def _has(context: Context, source: str, identity: ColumnElement[bool]) -> bool:
    with context.session() as session:
        known = select(Delivery.id).filter_by(source=source).where(identity)
        return session.scalar(known.limit(1)) is not None


def _failed_jobs(context: Context, repository: Repository) -> Iterator[FailedJob]:
    repo = context.github.repository(repository.full_name)
    # GitHub's times are whole seconds.
    since = _since(repository).replace(microsecond=0)
    # Further back, a job's delivery may have expired here, and it would count as new.
    kept = now() - timedelta(days=context.settings.keep_deliveries_days)
    earliest = max(repository.watched_since.replace(microsecond=0), kept)
    for status in github_hooks.FAILED:
        for run in repo.runs(status=status, created_after=since - _LONGEST_RUN, limit=_MAX_RUNS):
            if run.updated_at and run.updated_at < since:
                continue
            for job in repo.jobs(run.id):
                if (
                    job.conclusion in github_hooks.FAILED
                    and (job.completed_at or now()) >= earliest
                ):
                    sent = github_hooks.WorkflowJob.model_validate(job, from_attributes=True)
                    if not sent.never_ran:
                        yield sent.failure(repository.full_name)


def _follow_pulls(context: Context, claim: Claim, repository: Repository) -> None:
    """People's pull requests on which a bug is open. Ours have a refresh of their own."""
    repo = context.github.repository(repository.full_name)
    with context.session() as session:
        failing = select(Failure.pr_number).join(Bug).where(Failure.open).distinct()
        numbers = set(session.scalars(failing.where(Bug.repository_id == repository.id)))
        checked = select(Investigation.pr_number).join(Bug).filter(Bug.state.in_(OPEN_STATES))
        proven = Investigation.repository_id == repository.id, Investigation.verdict == "real_fix"
        recent = Investigation.finished_at > now() - _LONGEST_REVIEW
        numbers.update(session.scalars(checked.where(*proven, recent, Bug.fixed_at.is_(None))))
    for number in sorted(number for number in numbers if number):
        try:
            pull = repo.pull(number)
        except NotFound:
            continue
        if pull.state != "open":
            with claim.transaction() as session:
                lifecycle.follow_pull(session, repository, pull, pull.merged_by)
