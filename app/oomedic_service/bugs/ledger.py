"""Reads and writes of a bug's own rows."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, defer

from oomedic.config import Config
from oomedic_service.scheduling.placement import Place, place_job, usual_place
from oomedic_service.store.database import upsert
from oomedic_service.store.models import Bug, Event, Failure, Repository

# A rerun of a waived test is kept as a failure from this source.
BACKLOG = "backlog"
_MAX_FAILURES = 512


def lock_bug(session: Session, bug: Bug) -> Bug:
    """Holds the bug until the transaction ends, and reads it anew."""
    session.flush()
    session.refresh(bug, with_for_update={"of": Bug, "key_share": True})
    return bug


def bug_row(session: Session, repository: Repository, test: str) -> Bug:
    """The test's bug, locked. It is made if there is none."""
    identity = {"repository_id": repository.id, "test": test}
    named = select(Bug).filter_by(**identity)
    if (bug := session.scalar(named)) is None:
        session.execute(upsert(session, Bug).values(**identity).on_conflict_do_nothing())
        bug = session.scalars(named).one()
    return lock_bug(session, bug)


def note(session: Session, bug: Bug, kind: str, text: str, actor: str | None = None) -> None:
    session.add(Event(bug_id=bug.id, kind=kind, text=text, actor=actor))


def followers(session: Session, lead: Bug) -> list[Bug]:
    """Returns the bugs that share this one's cause, and are not fixed."""
    shared = select(Bug).filter_by(lead_id=lead.id, fixed_at=None)
    return list(session.scalars(shared.order_by(Bug.id)))


def open_failures(session: Session, bug: Bug, *where: ColumnElement[bool]) -> list[Failure]:
    """Newest first."""
    found = select(Failure).where(Failure.bug_id == bug.id, Failure.open, *where)
    newest = found.order_by(Failure.id.desc()).limit(_MAX_FAILURES)
    return list(session.scalars(newest.options(defer(Failure.log_excerpt))))


def branch_failures(session: Session, bug: Bug) -> list[Failure]:
    """The open ones on the default branch."""
    return open_failures(session, bug, Failure.pr_number.is_(None))


def has_failure(session: Session, bug: Bug, *where: ColumnElement[bool]) -> bool:
    found = select(Failure.id).where(Failure.bug_id == bug.id, *where)
    return session.scalar(found.limit(1)) is not None


def fails_on_branch(session: Session, bug: Bug) -> bool:
    return has_failure(session, bug, Failure.open.is_(True), Failure.pr_number.is_(None))


def place_failure(config: Config, failure: Failure) -> Place:
    """By today's config, so that adding a platform helps a bug that already waits."""
    if failure.source == BACKLOG and not failure.named_platform:
        return usual_place(config.platforms)
    return place_job(
        config.platforms,
        failure.labels,
        failure.job_name,
        named=failure.named_platform,
        stage=(failure.finding or {}).get("stage"),
    )
