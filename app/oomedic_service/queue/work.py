"""Asking for work, and what a handler holds while it does it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from threading import Event
from typing import Any

from sqlalchemy import Executable, Float, bindparam, case, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from oomedic_service.store.columns import Clock, now
from oomedic_service.store.database import Database
from oomedic_service.store.models import Work, WorkState

SERVICE_QUEUE = "service"
_RUNNER_QUEUE = "tags:"


class Later(Exception):
    """Raised by a handler to run again after `seconds`. It does not count as an attempt."""

    def __init__(self, seconds: float, why: str) -> None:
        super().__init__(why)
        self.seconds = seconds
        self.why = why


class Fenced(Exception):
    """The lease was lost and the work is another's now. A handler lets this pass."""


def split_tags(tags: str | Iterable[str]) -> frozenset[str]:
    """Tags ignore case, and a string may hold several with commas between them."""
    joined = tags if isinstance(tags, str) else ",".join(tags)
    return frozenset(tag.strip().lower() for tag in joined.split(",") if tag.strip())


def runner_queue(tags: str | Iterable[str]) -> str:
    """The queue that is served by each runner that has all of these tags."""
    return _RUNNER_QUEUE + ",".join(sorted(split_tags(tags)))


def queue_tags(queue: str) -> frozenset[str] | None:
    """The tags that a queue asks of a runner. None for the service's own queue."""
    if not queue.startswith(_RUNNER_QUEUE):
        return None
    return split_tags(queue.removeprefix(_RUNNER_QUEUE))


def enqueue(
    session: Session,
    kind: str,
    subject_id: int | None = None,
    *,
    queue: str = SERVICE_QUEUE,
    key: str | None = None,
    payload: dict[str, Any] | None = None,
    delay: float = 0,
    exclusive: str | None = None,
    once: bool = False,
) -> None:
    """Asks for work, in the caller's transaction. There is one row for each key.

    Asking again brings waiting work forward, makes running work run once more, and revives work
    that has ended. With `once`, asking again does nothing.
    """
    connection = session.connection()
    row = {
        "kind": kind,
        "subject_id": subject_id,
        "key": key or f"{kind}:{subject_id}",
        "payload": payload,
        "queue": queue,
        "exclusive": exclusive,
        "delay": round(float(delay), 3),
    }
    connection.execute(_asking(connection.dialect.name, once), row)


@cache
def _asking(dialect: str, once: bool) -> Executable:
    # Built once, because a webhook's answer waits for it.
    insert = sqlite.insert(Work) if dialect == "sqlite" else postgresql.insert(Work)
    insert = insert.values(next_run_at=Clock(bindparam("delay", type_=Float)), created_at=Clock(0))
    if once:
        return insert.on_conflict_do_nothing(index_elements=[Work.key])
    new = insert.excluded
    running = Work.state == WorkState.RUNNING
    ended = (Work.state == WorkState.DONE) | (Work.state == WorkState.FAILED)
    sooner = running | ended | (new.next_run_at < Work.next_run_at)
    return insert.on_conflict_do_update(
        index_elements=[Work.key],
        set_={
            "state": case((ended, new.state), else_=Work.state),
            "again": running,
            "attempts": case((ended, 0), else_=Work.attempts),
            "created_at": case((ended, new.created_at), else_=Work.created_at),
            "next_run_at": case((sooner, new.next_run_at), else_=Work.next_run_at),
            "payload": new.payload,
            "queue": new.queue,
            "exclusive": new.exclusive,
        },
    )


@dataclass(frozen=True)
class Claim:
    """The right to do one piece of work, for as long as its fence is the row's."""

    database: Database
    work_id: int
    fence: int
    # The worker's name.
    owner: str
    kind: str
    # 0 for work that has no subject.
    subject_id: int
    payload: dict[str, Any]
    # Counted from 1. Waiting with `Later` does not raise it.
    attempt: int
    created_at: datetime
    # Set when the lease is lost or the worker is stopping. Long handlers look at it.
    interrupted: Event = field(default_factory=Event)

    @property
    def age_seconds(self) -> float:
        """How long ago the work was asked for, by which a handler bounds its waiting."""
        return (now() - self.created_at).total_seconds()

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """A transaction that commits only while the work is still ours."""
        with self.database.transaction() as session:
            ours = select(Work.id).filter_by(
                id=self.work_id, fence=self.fence, state=WorkState.RUNNING
            )
            if session.scalar(ours.with_for_update()) is None:
                self.interrupted.set()
                raise Fenced(f"{self.kind} {self.subject_id} has passed to another worker")
            yield session

    def check(self) -> None:
        """Raises `Fenced` if the work is no longer ours. Call it before a write to GitHub."""
        with self.transaction():
            pass
