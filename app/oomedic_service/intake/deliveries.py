"""The work of triage: each stored delivery ends with a reason."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic_service.bugs import backlog, lifecycle
from oomedic_service.ci.download import NotYet, Unreadable
from oomedic_service.ci.events import (
    Command,
    Event,
    FailedJob,
    PullRequestChanged,
    Pushed,
    load_event,
)
from oomedic_service.context import Context
from oomedic_service.github import Refused
from oomedic_service.github.requests import request_refresh
from oomedic_service.intake import commands, failures, provenance, trust
from oomedic_service.intake.reasons import Decision, Effect, Reason, together
from oomedic_service.intake.sightings import sight
from oomedic_service.queue.work import Claim, Later
from oomedic_service.repositories import read_repository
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
        outcome = outcome or _consider(context, claim, delivery, event)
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


def give_up(context: Context, claim: Claim, why: str) -> None:
    with claim.transaction() as session:
        _close(session, claim.subject_id, Decision(Reason.ERROR, why))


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
    name = context.settings.watched(event.repository)
    if name is None:
        return Decision(Reason.UNWATCHED, f"{event.repository} is no longer watched.")
    repository = read_repository(context, claim, name, delivery.received_at)
    match event:
        case FailedJob():
            return _failed_job(context, claim, delivery, repository, event)
        case Command():
            return commands.consider(context, repository, event)
        case PullRequestChanged():
            pull = context.github.repository(name).pull(event.number)
            return lambda session: lifecycle.follow_pull(session, repository, pull, event.actor)
        case Pushed():
            return lambda session: _pushed(session, repository)


def _failed_job(
    context: Context, claim: Claim, delivery: Delivery, repository: Repository, job: FailedJob
) -> Decision | Effect:
    if repository.config is None:
        # A bug is named by its test's id, which depends on tests.root.
        raise Later(_CONFIG_WAIT_SECONDS, f"{repository.config_error}.")
    origin = trust.judge(provenance.trace(context, repository, job))
    if isinstance(origin, Decision):
        return origin
    if origin.pull:
        job = job.model_copy(update={"commit": origin.pull.head_sha})
    waited = (now() - (delivery.log_missing_since or now())).total_seconds()
    left = context.settings.log_wait_seconds - waited
    try:
        seen = sight(context, repository, job, origin, patient=left > 0)
    except NotYet as error:
        if left <= 0:
            return Decision(Reason.NO_LOG, f"The log did not appear in time: {error}.")
        with claim.transaction() as session:
            # The wait counts from the first try, however long the delivery was in the queue.
            row = session.get_one(Delivery, delivery.id)
            row.log_missing_since = row.log_missing_since or now()
        pause = min(max(waited / 2, 1), 60, left)
        raise Later(pause, f"the log or history cannot be read yet: {error}.") from None
    except Unreadable as error:
        return Decision(Reason.NO_LOG, f"The log cannot be read: {error}.")
    if isinstance(seen, Decision):
        return seen
    return lambda session: together(
        [failures.record(session, repository, job, origin, each) for each in seen]
    )


def _pushed(session: Session, repository: Repository) -> Decision:
    proposed = select(Bug).filter_by(repository_id=repository.id, pr_state="open")
    for bug in session.scalars(proposed).all():
        request_refresh(session, bug)
    backlog.request_sync(session, repository)
    if repository.config_error:
        return Decision(Reason.ERROR, repository.config_error)
    return Decision(Reason.UPDATED, "The config was read. Waivers and pull requests follow.")
