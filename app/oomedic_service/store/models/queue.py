"""What came in, and what is to be done."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from oomedic_service.store.columns import FRESH_IDS, Key, Prose, Table, Word, now


class DeliveryState(StrEnum):
    PENDING = "pending"
    ACTED = "acted"
    IGNORED = "ignored"
    FAILED = "failed"


class Delivery(Table):
    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("source", "delivery_id"), FRESH_IDS)

    source: Mapped[str] = mapped_column(Word)
    delivery_id: Mapped[str] = mapped_column(Word)
    event: Mapped[str] = mapped_column(Word)
    body: Mapped[bytes] = mapped_column(deferred=True, sort_order=1)
    received_at: Mapped[datetime] = mapped_column(default=now)
    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    reason: Mapped[str] = mapped_column(Prose(4000), default="")
    # owner/name
    repository: Mapped[str | None] = mapped_column(Word)
    # When its log was first asked for in vain.
    log_missing_since: Mapped[datetime | None]
    # How often it was tried again after it had failed.
    retries: Mapped[int] = mapped_column(default=0)
    # The name of the reason, such as no_oom.
    decision: Mapped[str | None] = mapped_column(Word)
    # The job or comment that it is about, which several deliveries may share.
    subject: Mapped[str | None] = mapped_column(Key, index=True)
    # Of a failed job, so that its owner can find it.
    job_name: Mapped[str | None] = mapped_column(Word)
    commit: Mapped[str | None] = mapped_column(Word)
    job_url: Mapped[str | None] = mapped_column(Key)


class WorkState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Work(Table):
    """The queue. Its times are the database's."""

    __tablename__ = "work"
    __table_args__ = (Index(None, "state", "queue", "next_run_at"), FRESH_IDS)

    kind: Mapped[str] = mapped_column(Word)
    subject_id: Mapped[int | None]
    key: Mapped[str] = mapped_column(Key, unique=True)
    payload: Mapped[dict[str, Any] | None]
    queue: Mapped[str] = mapped_column(Key)
    # Rows that share this never run at the same time.
    exclusive: Mapped[str | None] = mapped_column(Key)
    every_seconds: Mapped[float | None]
    state: Mapped[WorkState] = mapped_column(default=WorkState.PENDING)
    # For finished work: when it ended.
    next_run_at: Mapped[datetime]
    # When a message about it was last sent.
    published_at: Mapped[datetime | None]
    lease_owner: Mapped[str | None] = mapped_column(Word)
    lease_until: Mapped[datetime | None]
    fence: Mapped[int] = mapped_column(default=0)
    attempts: Mapped[int] = mapped_column(default=0)
    # Asked for again while it ran.
    again: Mapped[bool] = mapped_column(default=False)
    # Why it failed, or what it waits for.
    last_error: Mapped[str] = mapped_column(Prose(4000), default="")
    # When it was asked for, or asked for anew after it had ended.
    created_at: Mapped[datetime]
