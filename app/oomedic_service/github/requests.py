"""Asking for work on GitHub. Each joins the caller's transaction."""

from sqlalchemy.orm import Session

from oomedic_service.queue.work import enqueue
from oomedic_service.store.models import Bug, Investigation


def request_publish(session: Session, bug: Bug) -> None:
    enqueue(session, "publish", bug.id, exclusive=_writing(bug.repository_id))


def request_refresh(session: Session, bug: Bug, delay: float = 0) -> None:
    enqueue(session, "refresh", bug.id, exclusive=_writing(bug.repository_id), delay=delay)


def request_rebuild(session: Session, bug: Bug) -> None:
    enqueue(session, "rebuild", bug.id, exclusive=_writing(bug.repository_id))


def request_sync(session: Session, repository_id: int) -> None:
    """Asks for the default branch to be read again."""
    enqueue(session, "sync_waivers", repository_id)


def request_answer(session: Session, investigation: Investigation) -> None:
    enqueue(session, "answer", investigation.id, exclusive=_writing(investigation.repository_id))


def request_dispatch(session: Session, investigation: Investigation, delay: float) -> None:
    enqueue(session, "dispatch", investigation.id, delay=delay)


def _writing(repository_id: int) -> str:
    """One writer a repository: they share the evidence branch and the cap on pull requests."""
    return f"github:{repository_id}"
