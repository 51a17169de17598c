"""Watched repositories, their approved commits and their waivers."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from oomedic_service.store.columns import Key, Table, Word, now


class Repository(Table):
    __tablename__ = "repositories"

    full_name: Mapped[str] = mapped_column(Word, unique=True)
    default_branch: Mapped[str] = mapped_column(default="main")
    html_url: Mapped[str | None]
    # The default branch's `oomedic.config.Config`, and why it could not be read.
    config: Mapped[dict[str, Any] | None]
    config_error: Mapped[str | None]
    config_read_at: Mapped[datetime | None]
    # Why nothing can be done for it at present.
    paused: Mapped[str | None]
    reconciled_at: Mapped[datetime | None]
    # Jobs that ended before this are not picked up as missed.
    watched_since: Mapped[datetime] = mapped_column(default=now)
    waivers_read_at: Mapped[datetime | None]


class Approval(Table):
    """A maintainer's leave to run one commit from a fork."""

    __tablename__ = "approvals"
    __table_args__ = (UniqueConstraint("repository_id", "commit"),)

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    commit: Mapped[str] = mapped_column(Word)
    actor: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class WaiverRow(Table):
    """The backlog: a waiver on the default branch."""

    __tablename__ = "waivers"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), index=True)
    test: Mapped[str] = mapped_column(Key)
    platform: Mapped[str | None]
    path: Mapped[str] = mapped_column(default="")
    line: Mapped[int] = mapped_column(default=0)
    reason: Mapped[str | None]
    bug_url: Mapped[str | None]
    waived_at: Mapped[datetime | None]
    # The commit that added it.
    commit: Mapped[str | None]
    # The id by which to run it. None if it covers a class, a file or a directory.
    runnable: Mapped[str | None] = mapped_column(Key)
    seen_at: Mapped[datetime] = mapped_column(default=now)
    # The last rerun, and how it ended.
    checked_at: Mapped[datetime | None]
    outcome: Mapped[str | None]
    # A person has asked for a rerun that has not begun.
    requested: Mapped[bool] = mapped_column(default=False)
    bug_id: Mapped[int | None] = mapped_column(ForeignKey("bugs.id"))

    repository: Mapped[Repository] = relationship()
