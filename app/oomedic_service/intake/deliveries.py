"""The work of triage: each stored delivery ends with a reason."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic_service.bugs import backlog, lifecycle
from oomedic_service.ci.download import Absent, NotYet, Unreadable
from oomedic_service.ci.events import (
    Command,
    Event,
    FailedBuild,
    FailedJob,
    PullRequestChanged,
    Pushed,
    load_event,
)
from oomedic_service.ci.logs import read_job
from oomedic_service.ci.reports import MAX_TESTS_PER_JOB
from oomedic_service.ci.system import Access
from oomedic_service.context import Context
from oomedic_service.github import Refused
from oomedic_service.github.requests import request_refresh
from oomedic_service.intake import commands, failures, provenance, trust
from oomedic_service.intake.builds import place_build
from oomedic_service.intake.reasons import Decision, Effect, Reason, together
from oomedic_service.intake.sightings import gather_sightings
from oomedic_service.queue.work import Claim, Later
from oomedic_service.repositories import config_of, read_repository
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, Delivery, DeliveryState, Repository

# A change of config ends the wait sooner.
_CONFIG_WAIT_SECONDS = 3600


def triage(context: Context, claim: Claim) -> None:
    with context.session() as session:
        delivery = session.get(Delivery, claim.subject_id)
        if delivery is None or delivery.state != DeliveryState.PENDING:
            return
        event = load_event(delivery.body)
        outcome: Decision | Effect | None = _repeats(session, delivery)
    try:
        try:
            outcome = outcome or _consider(context, claim, delivery, event)
        except NotYet as error:
            outcome = _wait(context, claim, delivery, event, error)
    except Unreadable as error:
        outcome = Decision(Reason.NO_LOG, f"The log cannot be read: {error}.")
    except Refused as error:
        outcome = Decision(Reason.ERROR, str(error))
    except Later as waiting:
        with claim.transaction() as session:
            session.get_one(Delivery, delivery.id).reason = f"Waiting: {waiting.why}"
        raise
    # The effect and its record are one commit, so that a crash repeats neither.
    with claim.transaction() as session:
        decision = outcome if isinstance(outcome, Decision) else outcome(session)
        _close(session, delivery.id, decision)
    if delivery.source == "api":
        context.database.erase_deleted()


def give_up(context: Context, claim: Claim, why: str) -> None:
    with claim.transaction() as session:
        _close(session, claim.subject_id, Decision(Reason.ERROR, why))
    context.database.erase_deleted()


def _close(session: Session, delivery_id: int, decision: Decision) -> None:
    delivery = session.get(Delivery, delivery_id)
    if delivery and delivery.state == DeliveryState.PENDING:
        delivery.state, delivery.decision = decision.reason.state, decision.reason
        delivery.reason = decision.text
        if delivery.source == "api":
            # It holds a whole log, with whatever secrets were printed in it.
            delivery.body = b""


def _repeats(session: Session, delivery: Delivery) -> Decision | None:
    """A signature does not cover a delivery's id, so a new id does not make it new."""
    if delivery.subject is None:
        return None
    earlier = select(Delivery.delivery_id).where(
        Delivery.subject == delivery.subject,
        Delivery.id < delivery.id,
        Delivery.state != DeliveryState.FAILED,
    )
    first = session.scalar(earlier.limit(1))
    return Decision(Reason.DUPLICATE, f"It repeats delivery {first}.") if first else None


def _consider(
    context: Context, claim: Claim, delivery: Delivery, event: Event
) -> Decision | Effect:
    if isinstance(event, FailedBuild):
        placed = place_build(context, event)
        if isinstance(placed, Decision):
            return placed
        event = placed
        with claim.transaction() as session:
            row = session.get_one(Delivery, delivery.id)
            row.repository, row.commit = event.repository, event.commit
            row.body = event.model_dump_json(exclude_none=True).encode()
    name = context.settings.watched(event.repository)
    if name is None:
        return Decision(Reason.UNWATCHED, f"{event.repository} is no longer watched.")
    repository = read_repository(context, claim, name, delivery.received_at)
    match event:
        case FailedJob():
            return _failed_job(context, repository, event, _seconds_to_wait(context, delivery) > 0)
        case Command():
            return commands.consider(context, repository, event)
        case PullRequestChanged():
            pull = context.github.repository(name).pull(event.number)
            return lambda session: lifecycle.follow_pull(session, repository, pull, event.actor)
        case Pushed():
            return lambda session: _pushed(session, repository)


def _failed_job(
    context: Context, repository: Repository, job: FailedJob, patient: bool
) -> Decision | Effect:
    if repository.config is None:
        # A bug is named by its test's id, which depends on tests.root.
        raise Later(_CONFIG_WAIT_SECONDS, f"{repository.config_error}.")
    origin = trust.judge(provenance.trace(context, repository, job))
    if isinstance(origin, Decision):
        return origin
    access = Access(context.settings, context.github.repository(repository.full_name))
    reading = read_job(access, job, config_of(repository).log_rules)
    if reading.log.findings and not origin.pull:
        other = provenance.trace_checkout(access.repo, repository, job, reading.log.commits)
        origin = trust.judge(other) if other else origin
        if isinstance(origin, Decision):
            return Decision(origin.reason, f"The job checked out another commit. {origin.text}")
    if origin.pull:
        job = job.model_copy(update={"commit": origin.pull.head_sha})
    seen = gather_sightings(context, access, repository, job, origin, reading, patient=patient)
    if isinstance(seen, Decision):
        return seen
    tests = len({finding.test for finding in reading.log.findings if finding.test})
    rest = f"Of {tests} tests, the first {MAX_TESTS_PER_JOB} count." * (tests > MAX_TESTS_PER_JOB)
    return lambda session: together(
        [failures.record_failure(session, repository, job, origin, each) for each in seen], rest
    )


def _seconds_to_wait(context: Context, delivery: Delivery) -> float:
    """Returns the seconds for which a log or a history that is not there is still waited for."""
    waited = now() - (delivery.log_missing_since or now())
    return context.settings.log_wait_seconds - waited.total_seconds()


def _wait(
    context: Context, claim: Claim, delivery: Delivery, event: Event, error: NotYet
) -> Decision:
    """Raises `Later` while there is time left."""
    if (left := _seconds_to_wait(context, delivery)) <= 0:
        if isinstance(error, Absent) and isinstance(event, FailedJob) and event.cancelled:
            return Decision(Reason.NO_OOM, "The job was cancelled, and left no log.")
        return Decision(Reason.NO_LOG, f"The log did not appear in time: {error}.")
    with claim.transaction() as session:
        # The wait counts from the first try, however long the delivery was in the queue.
        row = session.get_one(Delivery, delivery.id)
        row.log_missing_since = row.log_missing_since or now()
    waited = context.settings.log_wait_seconds - left
    raise Later(
        min(max(waited / 2, 1), 60, left), f"the log or history cannot be read yet: {error}."
    )


def _pushed(session: Session, repository: Repository) -> Decision:
    proposed = select(Bug).filter_by(repository_id=repository.id, pr_state="open")
    for bug in session.scalars(proposed).all():
        request_refresh(session, bug)
    backlog.request_sync(session, repository)
    read = "The config was read. Waivers and pull requests follow."
    return Decision(Reason.UPDATED, repository.config_error or read)
