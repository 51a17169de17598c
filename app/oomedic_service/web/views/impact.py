"""What the service has cost and what it has given back, and the debt that it has left."""

import datetime as dt
from collections import defaultdict
from typing import Literal

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, BugState, Investigation
from oomedic_service.web.views.bugs import BugSummary, summarise
from oomedic_service.web.views.paging import Page, PageQuery, View, read_page

DAYS = 30
GIVEN_BACK = Bug.given_back & Bug.waived_by.is_(None)
MITIGATED = Bug.mitigated & (Bug.state != BugState.FIXED)
RETUNED = Bug.times_tuned >= 2
_LISTS = {"debt": MITIGATED | RETUNED, "given_back": GIVEN_BACK}


class ImpactQuery(PageQuery):
    show: Literal["debt", "given_back"] = Field("debt", description="Which bugs to list.")


class Day(View):
    date: dt.date
    gpu_seconds: float


class Impact(Page):
    gpu_seconds: float
    days: list[Day] = Field(description="By the UTC day on which each investigation started.")
    given_back: int = Field(description="Tests that run again since a merged pull request.")
    mitigated: int = Field(description="Merged mitigations that still await their real fix.")
    retuned: int = Field(description="Tests that were tuned more than once.")
    bugs: list[BugSummary]


def read_impact(session: Session, query: ImpactQuery) -> Impact:
    counts = select(
        func.count().filter(GIVEN_BACK),
        func.count().filter(MITIGATED),
        func.count().filter(RETUNED),
    )
    given_back, mitigated, retuned = session.execute(counts.select_from(Bug)).one()
    latest = func.coalesce(Bug.fixed_at, Bug.last_seen).desc()
    listed = select(Bug).where(_LISTS[query.show]).order_by(latest, Bug.id.desc())
    bugs, page = read_page(session, listed, query)
    return Impact(
        gpu_seconds=session.scalar(select(func.sum(Investigation.gpu_seconds))) or 0,
        days=_days(session),
        given_back=given_back,
        mitigated=mitigated,
        retuned=retuned,
        bugs=summarise(session, bugs),
        **page,
    )


def _days(session: Session) -> list[Day]:
    first = now().replace(hour=0, minute=0, second=0, microsecond=0) - dt.timedelta(days=DAYS - 1)
    spent: defaultdict[dt.date, float] = defaultdict(float)
    rows = select(Investigation.started_at, Investigation.gpu_seconds)
    for started, seconds in session.execute(rows.where(Investigation.started_at >= first)):
        if started:
            spent[started.date()] += seconds
    dates = (first.date() + dt.timedelta(days=offset) for offset in range(DAYS))
    return [Day(date=date, gpu_seconds=spent[date]) for date in dates]
