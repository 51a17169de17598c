"""Stores a delivery, together with the work of triaging it."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from sqlalchemy import update
from sqlalchemy.orm import Session

from oomedic_service.ci.events import Event, FailedBuild, JobMark, Skipped
from oomedic_service.intake.reasons import Reason
from oomedic_service.queue.work import enqueue
from oomedic_service.settings import Settings
from oomedic_service.store.columns import now
from oomedic_service.store.database import upsert
from oomedic_service.store.models import Delivery, DeliveryState


@dataclass(frozen=True)
class Arrival:
    """The columns of a new `Delivery`."""

    source: str
    delivery_id: str
    event: str
    repository: str | None
    job_name: str | None
    commit: str | None
    job_url: str | None
    received_at: datetime = field(default_factory=now)
    state: DeliveryState = DeliveryState.IGNORED
    decision: Reason | None = None
    reason: str = ""
    body: bytes = b""
    subject: str | None = None


def arrival(
    settings: Settings, source: str, delivery_id: str, name: str, event: Event | Skipped
) -> Arrival:
    """What needs no network to be ignored is ignored here, and costs no work."""
    watched, job = settings.watched(event.repository or ""), event.job or JobMark()
    repository = watched or event.repository
    row = Arrival(source, delivery_id, name, repository, job.name or None, job.commit, job.url)
    if isinstance(event, Skipped):
        return replace(row, decision=Reason.NOT_USED, reason=event.reason)
    if not (watched or isinstance(event, FailedBuild)):
        reason = f"{event.repository} is not in OOMEDIC_REPOSITORIES."
        return replace(row, decision=Reason.UNWATCHED, reason=reason)
    body = event.model_dump_json(exclude_none=True).encode()
    return replace(row, state=DeliveryState.PENDING, body=body, subject=event.key)


def store(session: Session, row: Arrival) -> bool:
    """Returns whether the delivery is new."""
    insert = upsert(session, Delivery).on_conflict_do_nothing().returning(Delivery.id)
    added = session.connection().scalar(insert, vars(row))
    if row.state == DeliveryState.PENDING and (due := added or _revive(session, row)):
        enqueue(session, "triage", due)
    return added is not None


def _revive(session: Session, row: Arrival) -> int | None:
    """Whoever has mended a token or a setting presses "Redeliver", and expects another try."""
    mendable = (Delivery.state == DeliveryState.FAILED) | (Delivery.decision == Reason.UNWATCHED)
    same = update(Delivery).filter_by(source=row.source, delivery_id=row.delivery_id)
    afresh = same.where(mendable).values(vars(row) | {"log_missing_since": None})
    return session.connection().scalar(afresh.returning(Delivery.id))
