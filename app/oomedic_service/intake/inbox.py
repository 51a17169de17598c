"""Stores deliveries, each together with the work of triaging it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Executable, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from oomedic_service.ci.events import Event, Skipped, Source
from oomedic_service.intake.reasons import Reason
from oomedic_service.queue.work import enqueue, enqueue_each
from oomedic_service.settings import Settings
from oomedic_service.store.columns import now
from oomedic_service.store.models import Delivery, DeliveryState

Arrival = dict[str, Any]


def arrival(
    settings: Settings, source: Source, delivery_id: str, name: str, event: Event | Skipped
) -> Arrival:
    """A delivery's row. What needs no network to be ignored is ignored here, and costs no work."""
    watched = settings.watched(event.repository or "")
    row = {
        "source": source,
        "delivery_id": delivery_id,
        "event": name,
        "repository": watched or event.repository,
        "received_at": now(),
        "state": DeliveryState.IGNORED,
        "body": b"",
        "subject": None,
    }
    if isinstance(event, Skipped):
        return row | {"decision": Reason.NOT_USED, "reason": event.reason}
    if not watched:
        reason = f"{event.repository} is not in OOMEDIC_REPOSITORIES."
        return row | {"decision": Reason.UNWATCHED, "reason": reason}
    return row | {
        "state": DeliveryState.PENDING,
        "decision": None,
        "reason": "",
        "body": event.model_dump_json(exclude_none=True).encode(),
        "subject": event.key,
    }


def store(session: Session, arrivals: Sequence[Arrival]) -> list[bool]:
    """For each, whether it is new."""
    identities = [(row["source"], row["delivery_id"]) for row in arrivals]
    first = {identity: at for at, identity in reversed(list(enumerate(identities)))}
    connection = session.connection()
    added = connection.execute(
        _insert(connection.dialect.name),
        # In one order, or two processes with the same deliveries could wait for each other.
        [arrivals[at] for _, at in sorted(first.items())],
    )
    ids = {first[source, delivery_id]: row_id for row_id, source, delivery_id in added.all()}
    to_do = [at for _, at in sorted(first.items()) if arrivals[at]["decision"] is None]
    enqueue_each(session, "triage", [ids[at] for at in sorted(to_do) if at in ids])
    for at in to_do:
        if at not in ids:
            _revive(session, arrivals[at])
    return [at in ids for at in range(len(arrivals))]


@cache
def _insert(dialect: str) -> Executable:
    # Built once, because every answer waits for it.
    insert = sqlite.insert(Delivery) if dialect == "sqlite" else postgresql.insert(Delivery)
    identity = Delivery.id, Delivery.source, Delivery.delivery_id
    return insert.on_conflict_do_nothing().returning(*identity)


def _revive(session: Session, row: Arrival) -> None:
    """Whoever has mended a token or a setting presses "Redeliver", and expects another try."""
    mendable = (Delivery.state == DeliveryState.FAILED) | (Delivery.decision == Reason.UNWATCHED)
    same = update(Delivery).filter_by(source=row["source"], delivery_id=row["delivery_id"])
    afresh = same.where(mendable).values(row | {"log_missing_since": None})
    revived = session.connection().scalar(afresh.returning(Delivery.id))
    if revived:
        enqueue(session, "triage", revived)
