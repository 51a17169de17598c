"""Investigations, their trials and evidence, and the runners that carry them out."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from oomedic_service.store.columns import Key, Prose, Table, Word, now
from oomedic_service.store.models.bugs import Bug
from oomedic_service.store.models.repositories import Repository


class InvestigationState(StrEnum):
    NEEDS_APPROVAL = "needs_approval"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Investigation(Table):
    __tablename__ = "investigations"

    bug_id: Mapped[int | None] = mapped_column(ForeignKey("bugs.id"), index=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), index=True)
    # repair, verify, or join: other tests' trials with this bug's patch or guilty commit.
    kind: Mapped[str] = mapped_column(Word, default="repair")
    platform: Mapped[str | None]
    # The tags that a runner needs, with commas between them. Empty: any runner.
    tag: Mapped[str] = mapped_column(default="")
    # worker or actions.
    runner_kind: Mapped[str] = mapped_column(Word, default="worker")
    state: Mapped[InvestigationState] = mapped_column(default=InvestigationState.QUEUED, index=True)
    # An `oomedic.records.job.Job`.
    job: Mapped[dict[str, Any]]
    # What to fetch besides the branches, such as refs/pull/7/head.
    ref: Mapped[str | None]
    # The pull request on which to answer.
    pr_number: Mapped[int | None]
    runner_name: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)
    gpu_seconds: Mapped[float] = mapped_column(default=0.0)
    # A verdict, or for a verification its judgement.
    verdict: Mapped[str | None]
    # An `oomedic.records.result.Result` or `Verification`.
    result: Mapped[dict[str, Any] | None] = mapped_column(deferred=True, sort_order=1)
    error: Mapped[str | None] = mapped_column(Prose(4000))
    actions_run_id: Mapped[int | None]
    # When its workflow was last dispatched, and whether GitHub was heard to accept that.
    dispatched_at: Mapped[datetime | None]
    dispatch_accepted: Mapped[bool] = mapped_column(default=False)
    # Opens the artifact of its workflow run.
    seal_key: Mapped[str | None]
    # The bug's round. 0 for one that answers on a pull request.
    round: Mapped[int] = mapped_column(default=0)

    bug: Mapped[Bug | None] = relationship()
    repository: Mapped[Repository] = relationship(lazy="joined", innerjoin=True)


class TrialRow(Table):
    """Written as each trial ends."""

    __tablename__ = "trials"
    __table_args__ = (UniqueConstraint("investigation_id", "number"),)

    investigation_id: Mapped[int] = mapped_column(ForeignKey("investigations.id"))
    number: Mapped[int]
    purpose: Mapped[str] = mapped_column(Word)
    outcome: Mapped[str] = mapped_column(Word)
    reason: Mapped[str] = mapped_column(Prose(4000), default="")
    commit: Mapped[str] = mapped_column(default="")
    settings: Mapped[dict[str, Any]] = mapped_column(default=dict)
    peak_bytes: Mapped[int | None]
    capacity_bytes: Mapped[int | None]
    seconds: Mapped[float] = mapped_column(default=0.0)
    safe: Mapped[bool] = mapped_column(default=False)
    # The whole `oomedic.records.trial.Trial`, until the result holds it.
    trial: Mapped[dict[str, Any] | None] = mapped_column(deferred=True, sort_order=1)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Evidence(Table):
    """A file of a result folder. It is in the database because a fleet has no shared disk."""

    __tablename__ = "evidence"
    __table_args__ = (UniqueConstraint("investigation_id", "path"),)

    investigation_id: Mapped[int] = mapped_column(ForeignKey("investigations.id"))
    path: Mapped[str] = mapped_column(Key)
    # Before compression.
    size: Mapped[int]
    # In gzip's format.
    content: Mapped[bytes] = mapped_column(deferred=True, sort_order=1)
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)


class RunnerRow(Table):
    __tablename__ = "runners"

    name: Mapped[str] = mapped_column(Word, unique=True)
    tags: Mapped[list[str]] = mapped_column(default=list)
    # Takes investigations whatever their tags.
    any_tag: Mapped[bool] = mapped_column(default=False)
    meter: Mapped[str | None]
    # Each an `oomedic.memory.record.Device`.
    devices: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    version: Mapped[str] = mapped_column(default="")
    # Why it runs no trial. Empty if it does.
    refusal: Mapped[str] = mapped_column(Prose(4000), default="")
    last_seen: Mapped[datetime] = mapped_column(default=now)
    # It counts as gone once the database's clock has passed this.
    alive_until: Mapped[datetime] = mapped_column(default=now)
    investigation_id: Mapped[int | None] = mapped_column(ForeignKey("investigations.id"))
