"""What CI and GitHub have sent, newest first, and what became of each."""

import re
from datetime import datetime, timedelta

from pydantic import Field
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from oomedic_service.intake.reasons import Reason
from oomedic_service.store.columns import now
from oomedic_service.store.models import Delivery, DeliveryState
from oomedic_service.web.views.paging import Page, SearchQuery, View, read_page

# The front page looks at only this many, so that it stays quick.
_NEWEST = 2000
_MAX_LINKS = 5
_SEARCHED = (
    *(Delivery.job_name, Delivery.commit, Delivery.job_url),
    *(Delivery.decision, Delivery.reason, Delivery.event, Delivery.source, Delivery.delivery_id),
)


class DeliveryQuery(SearchQuery):
    state: DeliveryState | None = None
    decision: Reason | None = None


class DeliverySummary(View):
    id: int
    source: str
    delivery_id: str
    event: str
    repository: str | None
    received_at: datetime
    state: DeliveryState
    decision: str | None = Field(description="The name of the reason, such as no_oom.")
    reason: str
    job_name: str | None = Field(description="The CI job that it is about, if any.")
    commit: str | None
    job_url: str | None


class DeliveryList(Page):
    deliveries: list[DeliverySummary]


def list_deliveries(session: Session, query: DeliveryQuery) -> DeliveryList:
    links = [word for word in query.q.split() if re.match(r"https?://", word)][:_MAX_LINKS]
    words = " ".join(word for word in query.q.split() if word not in links)
    filters = [*query.model_copy(update={"q": words}).matches(*_SEARCHED), *map(_leads_to, links)]
    if query.decision:
        filters.append(Delivery.decision == query.decision)
    if query.repository:
        filters.append(func.lower(Delivery.repository) == query.repository.lower())
    if query.state:
        filters.append(Delivery.state == query.state)
    wanted = select(Delivery).where(*filters).order_by(Delivery.id.desc())
    rows, page = read_page(session, wanted, query)
    return DeliveryList(deliveries=list(map(DeliverySummary.model_validate, rows)), **page)


def _leads_to(link: str) -> ColumnElement[bool]:
    """A link may be a run's, above its jobs, or a page or a line below the job's own address."""
    above = Delivery.job_url.istartswith(link.partition("?")[0], autoescape=True)
    length = func.length(Delivery.job_url)
    return above | (func.substr(link, 1, length) == Delivery.job_url)


def newest_trouble(session: Session) -> DeliverySummary | None:
    """One that waits, or has failed within a day. Without it, no bugs would look like good news."""
    waits = (Delivery.state == DeliveryState.PENDING) & (Delivery.reason != "")
    lately = Delivery.received_at > now() - timedelta(days=1)
    failed = (Delivery.state == DeliveryState.FAILED) & lately
    newest = Delivery.id > select(func.max(Delivery.id) - _NEWEST).scalar_subquery()
    wanted = select(Delivery).where(newest, waits | failed).order_by(Delivery.id.desc())
    row = session.scalar(wanted.limit(1))
    return DeliverySummary.model_validate(row) if row else None
