"""The waived tests, oldest first."""

from datetime import datetime
from typing import Literal

from fastapi import HTTPException
from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session, contains_eager

from oomedic.errors import InputError
from oomedic_service.bugs import backlog
from oomedic_service.repositories import repository_row
from oomedic_service.settings import Settings
from oomedic_service.store.models import Bug, BugState, Repository, WaiverRow, Work, WorkState
from oomedic_service.web.views.paging import Page, SearchQuery, View, cut, locate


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
    can_rerun: bool = Field(description="False too where its bug is the place to retry it.")


class Backlog(Page):
    waivers: list[WaiverSummary]
    being_read: bool = Field(description="A default branch is about to be read again.")


def read_backlog(session: Session, query: BacklogQuery) -> Backlog:
    filters = query.matches(WaiverRow.test, WaiverRow.platform, WaiverRow.reason, WaiverRow.bug_url)
    if query.repository:
        filters.append(func.lower(Repository.full_name) == query.repository.lower())
    if query.show == "not_rerun":
        filters.append(WaiverRow.checked_at.is_(None))
    elif query.show == "passing":
        filters.append(Bug.state == BugState.PASSING)
    rows = (
        select(WaiverRow, Bug.state, Bug.platforms)
        .join(WaiverRow.repository)
        .outerjoin(Bug, Bug.id == WaiverRow.bug_id)
        .where(*filters)
    )
    total = session.scalar(select(func.count()).select_from(rows.subquery())) or 0
    rows = rows.options(contains_eager(WaiverRow.repository)).order_by(
        WaiverRow.waived_at.asc().nulls_last(), WaiverRow.id
    )
    copied = WaiverSummary.model_fields.keys() - {"repository", "bug_state", "can_rerun"}
    waivers = [
        WaiverSummary(
            repository=row.repository.full_name,
            bug_state=state,
            can_rerun=_can_rerun(row, state, platforms),
            **{name: getattr(row, name) for name in copied},
        )
        for row, state, platforms in session.execute(cut(rows, query))
    ]
    return Backlog(waivers=waivers, being_read=_is_being_read(session), **locate(query, total))


def _can_rerun(row: WaiverRow, state: BugState | None, platforms: list[str] | None) -> bool:
    if row.runnable is None or state == BugState.IGNORED:
        return False
    on_another_platform = row.platform is not None and row.platform not in (platforms or ())
    settled = state in (None, BugState.PASSING, BugState.FIXED)
    return settled or (on_another_platform and row.outcome != "queued")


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
        raise InputError("No waiver is left that names one test, on a platform in [[platforms]].")
    return count


def read_again(session: Session, settings: Settings) -> None:
    for name in settings.repositories:
        backlog.request_sync(session, repository_row(session, name))


def _is_being_read(session: Session) -> bool:
    asked = select(Work.id).filter_by(kind="sync_waivers")
    unfinished = asked.where(Work.state.in_((WorkState.PENDING, WorkState.RUNNING)))
    return session.scalar(unfinished.limit(1)) is not None
