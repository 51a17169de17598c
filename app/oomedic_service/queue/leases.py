"""Claiming work, keeping it, and ending it. Every time here is the database's."""

import random
from typing import Any

from sqlalchemy import ColumnElement, exists, select, update
from sqlalchemy.orm import Session

from oomedic_service.queue.work import Claim
from oomedic_service.store.columns import Clock
from oomedic_service.store.database import Database, lock
from oomedic_service.store.models import Work, WorkState

_LONGEST_BACKOFF_SECONDS = 900


def is_due() -> ColumnElement[bool]:
    """Work whose time has come, or whose holder has stopped renewing its lease."""
    return _is_ripe() | _is_abandoned()


def due_work(session: Session, queue: str, limit: int) -> list[int]:
    """The oldest first. In two queries, so that each reads only the head of an index."""
    oldest = select(Work.id).filter_by(queue=queue).order_by(Work.next_run_at).limit(limit)
    return [
        *session.scalars(oldest.where(_is_abandoned())),
        *session.scalars(oldest.where(_is_ripe())),
    ]


def claim_work(
    database: Database, work_id: int, queue: str, owner: str, seconds: float
) -> Claim | None:
    """None if it is not due in that queue, as with a message that came twice."""
    with database.transaction() as session:
        wanted = select(Work).filter_by(id=work_id, queue=queue).where(is_due())
        work = session.scalar(wanted.with_for_update())
        if work is None:
            return None
        if work.exclusive and _is_taken(session, work):
            _set(session, work.id, next_run_at=Clock(0.5), published_at=None)
            return None
        claim = Claim(
            database=database,
            work_id=work.id,
            fence=work.fence + 1,
            owner=owner,
            kind=work.kind,
            subject_id=work.subject_id or 0,
            payload=work.payload or {},
            # Counted now, so that work which kills its worker cannot go round for ever.
            attempt=work.attempts + 1,
            created_at=work.created_at,
        )
        _set(
            session,
            work.id,
            state=WorkState.RUNNING,
            fence=claim.fence,
            attempts=claim.attempt,
            again=False,
            lease_owner=owner,
            lease_until=Clock(seconds),
            published_at=None,
        )
        return claim


def renew(claim: Claim, seconds: float) -> None:
    """Raises `Fenced` if another has claimed it since."""
    with claim.transaction() as session:
        _set(session, claim.work_id, lease_until=Clock(seconds))


def finish(claim: Claim, error: str | None = None) -> None:
    """Ends the work, unless it is recurring or was asked for again meanwhile."""
    with claim.transaction() as session:
        work = session.get_one(Work, claim.work_id)
        values: dict[str, Any]
        if work.again:
            values = {"state": WorkState.PENDING, "attempts": 0, "created_at": Clock(0)}
        elif work.every_seconds:
            values = {
                "state": WorkState.PENDING,
                "attempts": 0,
                "created_at": Clock(work.every_seconds),
                "next_run_at": Clock(work.every_seconds),
            }
        else:
            state = WorkState.DONE if error is None else WorkState.FAILED
            values = {"state": state, "next_run_at": Clock(0)}
        _release(session, work.id, error or "", **values)


def postpone(claim: Claim, seconds: float, why: str, *, counts: bool) -> None:
    """Gives the work back, to be done after `seconds`. Only a failure `counts` as an attempt."""
    with claim.transaction() as session:
        work = session.get_one(Work, claim.work_id)
        values: dict[str, Any] = {"attempts": work.attempts if counts else work.attempts - 1}
        # A request that came meanwhile has set its own time, and may have ended the wait.
        if not work.again:
            values["next_run_at"] = Clock(round(seconds, 3))
        _release(session, work.id, why, state=WorkState.PENDING, **values)


def abandon_leases(database: Database, owner: str) -> None:
    """For a worker that starts again: what it held before need not wait for its lease to end."""
    with database.transaction() as session:
        held = update(Work).filter_by(state=WorkState.RUNNING, lease_owner=owner)
        session.execute(held.values(lease_until=Clock(-1)))


def backoff(attempt: int, first_seconds: float) -> float:
    """Doubles with each attempt. The jitter spreads out work that failed together."""
    seconds = min(first_seconds * 2.0 ** min(attempt - 1, 32), _LONGEST_BACKOFF_SECONDS)
    return seconds * random.uniform(0.75, 1)


def _is_ripe() -> ColumnElement[bool]:
    return (Work.state == WorkState.PENDING) & (Work.next_run_at <= Clock(0))


def _is_abandoned() -> ColumnElement[bool]:
    return (Work.state == WorkState.RUNNING) & (Work.lease_until < Clock(0))


def _is_taken(session: Session, work: Work) -> bool:
    lock(session, f"exclusive:{work.exclusive}")
    others = (Work.exclusive == work.exclusive, Work.id != work.id, Work.state == WorkState.RUNNING)
    if session.scalar(select(exists().where(*others, Work.lease_until >= Clock(0)))):
        return True
    # A holder whose lease has run out may only be frozen, and must not write when it wakes.
    session.execute(update(Work).where(*others).values(state=WorkState.PENDING))
    return False


def _release(session: Session, work_id: int, why: str, **values: Any) -> None:
    cleared = {"lease_owner": None, "lease_until": None, "published_at": None, "again": False}
    _set(session, work_id, last_error=why, **cleared, **values)


def _set(session: Session, work_id: int, **values: Any) -> None:
    change = update(Work).where(Work.id == work_id).values(**values)
    session.execute(change, execution_options={"synchronize_session": False})
