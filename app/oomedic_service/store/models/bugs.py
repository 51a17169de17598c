"""Bugs, each with the CI failures behind it and its history."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from oomedic_service.store.columns import Key, Prose, Table, Word, now
from oomedic_service.store.models.repositories import Repository


class BugState(StrEnum):
    NEEDS_APPROVAL = "needs_approval"
    # For a runner or for budget.
    WAITING = "waiting"
    RUNNING = "running"
    IN_REVIEW = "in_review"
    # A person must act.
    NEEDS_FIX = "needs_fix"
    PASSING = "passing"
    FIXED = "fixed"
    IGNORED = "ignored"


OPEN_STATES = tuple(state for state in BugState if state not in (BugState.FIXED, BugState.IGNORED))


class Bug(Table):
    """One test's OOM in one repository. It holds all that the list shows."""

    __tablename__ = "bugs"
    __table_args__ = (UniqueConstraint("repository_id", "test"), Index(None, "state", "last_seen"))

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    test: Mapped[str] = mapped_column(Key)
    state: Mapped[BugState] = mapped_column(default=BugState.WAITING)
    # The `bugs.states.Step` that led to the state. None if the first release took it.
    step: Mapped[str | None]
    waiting_for: Mapped[str] = mapped_column(Prose(4000), default="")
    verdict: Mapped[str | None]
    count: Mapped[int] = mapped_column(default=0)
    first_seen: Mapped[datetime] = mapped_column(default=now)
    last_seen: Mapped[datetime] = mapped_column(default=now)
    platforms: Mapped[list[str]] = mapped_column(default=list)
    # The bug in the project's own tracker, from the waiver.
    bug_url: Mapped[str | None]
    pr_number: Mapped[int | None]
    pr_url: Mapped[str | None]
    # open, merged or closed.
    pr_state: Mapped[str | None]
    pr_draft: Mapped[bool] = mapped_column(default=False)
    branch: Mapped[str | None]
    # The head that we pushed. Any other head is a person's.
    pushed_sha: Mapped[str | None]
    issue_number: Mapped[int | None]
    issue_url: Mapped[str | None]
    # open, closed, or withdrawn if it was oomedic that closed it.
    issue_state: Mapped[str | None]
    times_tuned: Mapped[int] = mapped_column(default=0)
    mitigated: Mapped[bool] = mapped_column(default=False)
    fixed_at: Mapped[datetime | None]
    # The verdict that the pull request states. A later investigation may change `verdict`.
    pr_verdict: Mapped[str | None]
    # The merge of the last fix or mitigation. A failure without it is no recurrence.
    fix_commit: Mapped[str | None]
    # Where the test passed when it was fixed, as an `oomedic.records.remedy.Remedy`.
    fix_scope: Mapped[dict[str, Any] | None]
    # A pull request of ours made the test run again, and CI has not seen it run out since.
    given_back: Mapped[bool] = mapped_column(default=False)
    # The "path:line" of what keeps the test from running, as of the branch's tip `watched_sha`.
    waived_by: Mapped[str | None]
    watched_sha: Mapped[str | None]
    # Rises with each retry and recurrence. Only its own investigations count.
    round: Mapped[int] = mapped_column(default=0)
    # The newest investigation that has been concluded.
    concluded_id: Mapped[int] = mapped_column(default=0)
    # A person stopped it, and only a person starts it again.
    held: Mapped[bool] = mapped_column(default=False)
    # None for a waived test that was set aside because it fails for another reason.
    ignored_by: Mapped[str | None]
    # The bug whose cause and thread it shares, and whether it passed with that bug's patch.
    lead_id: Mapped[int | None] = mapped_column(index=True)
    patched: Mapped[bool] = mapped_column(default=False)
    # A person has asked for an investigation of its own.
    alone: Mapped[bool] = mapped_column(default=False)
    # The tags for which it lacks a runner.
    awaited_tags: Mapped[list[str] | None]

    repository: Mapped[Repository] = relationship(lazy="joined", innerjoin=True)


class Failure(Table):
    """One occurrence in CI."""

    __tablename__ = "failures"
    __table_args__ = (UniqueConstraint("bug_id", "job_key"),)

    bug_id: Mapped[int] = mapped_column(ForeignKey("bugs.id"))
    source: Mapped[str] = mapped_column(Word)
    job_key: Mapped[str] = mapped_column(Key, index=True)
    # The run or build that the job is part of.
    build: Mapped[str] = mapped_column(Key, default="", index=True)
    job_name: Mapped[str] = mapped_column(default="")
    job_url: Mapped[str | None]
    labels: Mapped[list[str]] = mapped_column(default=list)
    platform: Mapped[str | None]
    tag: Mapped[str | None]
    commit: Mapped[str]
    branch: Mapped[str | None]
    pr_number: Mapped[int | None]
    # The last green commit.
    good: Mapped[str | None]
    # An `oomedic.logs.finding.Finding`.
    finding: Mapped[dict[str, Any] | None]
    log_excerpt: Mapped[str] = mapped_column(default="")
    # The platform that the reporter or the waiver named.
    named_platform: Mapped[str | None]
    from_fork: Mapped[bool] = mapped_column(default=False)
    # False once it is fixed, or its pull request is closed.
    open: Mapped[bool] = mapped_column(default=True)
    created_at: Mapped[datetime] = mapped_column(default=now)

    bug: Mapped[Bug] = relationship()


class Event(Table):
    """One line of a bug's history."""

    __tablename__ = "events"

    bug_id: Mapped[int] = mapped_column(ForeignKey("bugs.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    kind: Mapped[str] = mapped_column(Word)
    text: Mapped[str] = mapped_column(Prose(4000))
    actor: Mapped[str | None]

    bug: Mapped[Bug] = relationship()
