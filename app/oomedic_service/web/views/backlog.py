"""The waived tests, oldest first."""

from datetime import datetime
from typing import Literal

from fastapi import HTTPException
from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased, contains_eager

from oomedic.errors import InputError
from oomedic_service.bugs import backlog
from oomedic_service.repositories import repository_row
from oomedic_service.settings import Settings
from oomedic_service.store.models import Bug, BugState, Repository, WaiverRow, Work, WorkState
from oomedic_service.web.views.paging import Page, SearchQuery, View, cut, locate

# A bug that was opened after the waivers were last read.
_Later = aliased(Bug)
_LATER_BUG = (
    select(_Later.id)
    .where(_Later.repository_id == WaiverRow.repository_id, _Later.test == WaiverRow.runnable)
    .correlate(WaiverRow)
    .scalar_subquery()
)


class BacklogQuery(SearchQuery):
    show: Literal["all", "not_rerun", "passing"] = "all"


class WaiverSummary(View):
    id: int
    repository: str
    test: str
    platform: str | None
    path: str
    line: int
    reason: str | None
    bug_url: str | None
    waived_at: datetime | None
    runnable: str | None = Field(description="Null unless it names one test that exists.")
    checked_at: datetime | None = Field(description="When it was last rerun.")
    outcome: str | None = Field(description="How that ended.")
    bug_id: int | None
    bug_state: BugState | None
    requested: bool = Field(description="A rerun was asked for, and has not begun.")
    can_rerun: bool = Field(description="False too while it is being rerun.")
    refusal: str | None = Field(description="Why it cannot be rerun.")


class Backlog(Page):
    waivers: list[WaiverSummary]
    being_read: bool = Field(description="A default branch is about to be read again.")
    unread: list[str] = Field(description="Why a repository's waivers could not be read.")
    waiting: list[str] = Field(description="What a repository's requested reruns wait for.")


def read_backlog(session: Session, query: BacklogQuery) -> Backlog:
    filters = query.matches(WaiverRow.test, WaiverRow.platform, WaiverRow.reason, WaiverRow.bug_url)
    if query.repository:
        filters.append(func.lower(Repository.full_name) == query.repository.lower())
    if query.show == "not_rerun":
        filters.append(WaiverRow.checked_at.is_(None))
    elif query.show == "passing":
        filters.append(Bug.state == BugState.PASSING)
    rows = (
        select(WaiverRow, Bug.id, Bug.state)
        .join(WaiverRow.repository)
        .outerjoin(Bug, Bug.id == func.coalesce(WaiverRow.bug_id, _LATER_BUG))
        .where(*filters)
    )
    total = session.scalar(select(func.count()).select_from(rows.subquery())) or 0
    rows = rows.options(contains_eager(WaiverRow.repository)).order_by(
        WaiverRow.waived_at.asc().nulls_last(), WaiverRow.id
    )
    waivers = [_summary(session, *each) for each in session.execute(cut(rows, query)).all()]
    return Backlog(
        waivers=waivers,
        being_read=_is_being_read(session),
        unread=[f"{name}: {why}" for name, why in _unread(session).items()],
        waiting=[f"{name}: {why}" for name, why in _held_up(session, "rerun_waiver").items()],
        **locate(query, total),
    )


def _summary(
    session: Session, row: WaiverRow, bug_id: int | None, state: BugState | None
) -> WaiverSummary:
    refusal = backlog.refusal(session, row)
    derived = {
        "repository": row.repository.full_name,
        "bug_id": bug_id,
        "bug_state": state,
        "can_rerun": not refusal and row.outcome != "queued",
        "refusal": refusal,
    }
    copied = {name: getattr(row, name) for name in WaiverSummary.model_fields.keys() - derived}
    return WaiverSummary.model_validate(copied | derived)


def rerun(session: Session, waiver_id: int, actor: str) -> int:
    """Gives the id of the bug under which the test is rerun."""
    row = session.get(WaiverRow, waiver_id)
    if row is None:
        raise HTTPException(404, "That waiver is no longer on the default branch.")
    bug = backlog.rerun(session, row, actor)
    session.flush()
    return bug.id


def rerun_all(session: Session, settings: Settings, repository: str, actor: str) -> int:
    """Gives the number of waivers whose tests will be rerun."""
    name = settings.watched(repository)
    if name is None:
        raise HTTPException(404, "That repository is not watched.")
    count = backlog.rerun_all(session, repository_row(session, name), actor)
    if not count:
        raise InputError("No waiver can be rerun. Each one's row on the backlog says why.")
    return count


def read_again(session: Session, settings: Settings) -> None:
    for name in settings.repositories:
        backlog.request_sync(session, repository_row(session, name))


def _is_being_read(session: Session) -> bool:
    asked = select(Work.id).filter_by(kind="sync_waivers", last_error="")
    unfinished = asked.where(Work.state.in_((WorkState.PENDING, WorkState.RUNNING)))
    return session.scalar(unfinished.limit(1)) is not None


def _unread(session: Session) -> dict[str, str]:
    paused = select(Repository.full_name, Repository.paused).where(Repository.paused.is_not(None))
    reasons = {name: why or "" for name, why in session.execute(paused)}
    return _held_up(session, "sync_waivers") | reasons


def _held_up(session: Session, kind: str) -> dict[str, str]:
    """Returns, for each repository, why its work of this kind waits or has failed."""
    held = select(Repository.full_name, Work.last_error).where(
        Work.subject_id == Repository.id,
        Work.kind == kind,
        Work.last_error != "",
        Work.state != WorkState.DONE,
    )
    return dict(session.execute(held).all())
