"""One bug, with its failures, investigations and history."""

from datetime import datetime, timedelta
from typing import Literal

from fastapi import HTTPException
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.errors import InputError
from oomedic_service.bugs import actions
from oomedic_service.bugs.ledger import lock_bug
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, Event, Failure, Investigation
from oomedic_service.web.views.bugs import BugSummary, summarise
from oomedic_service.web.views.investigations import InvestigationSummary, summarise_investigation
from oomedic_service.web.views.paging import View

Action = Literal["retry", "cancel", "approve", "decline", "ignore"]
# A test that fails in every CI run has thousands of failures.
NEWEST_FAILURES = 20
NEWEST_LINES = 100
_DOUBLE_CLICK = timedelta(seconds=10)
_RECORDED_AS = {
    "retry": "retried",
    "cancel": "cancelled",
    "approve": "approved",
    "decline": "declined",
    "ignore": "ignored",
}


class FailureSummary(View):
    id: int
    source: str
    job_name: str
    job_url: str | None
    labels: list[str]
    platform: str | None
    commit: str
    branch: str | None
    pr_number: int | None
    good: str | None = Field(description="The last green commit.")
    log_excerpt: str
    created_at: datetime


class HistoryLine(View):
    created_at: datetime
    kind: str
    text: str
    actor: str | None


class BugDetail(BugSummary):
    repository_url: str | None
    actions: list[str] = Field(description="Those that apply now.")
    same_cause: list[BugSummary] = Field(description="The other bugs that share its thread.")
    awaiting_approval: list[InvestigationSummary]
    failures: list[FailureSummary] = Field(description=f"The newest {NEWEST_FAILURES}.")
    investigations: list[InvestigationSummary] = Field(description=f"The newest {NEWEST_LINES}.")
    history: list[HistoryLine] = Field(description=f"The newest {NEWEST_LINES} lines.")


def read_bug(session: Session, bug_id: int) -> BugDetail:
    bug = _find(session, bug_id)
    failures = select(Failure).filter_by(bug_id=bug.id).order_by(Failure.id.desc())
    runs = select(Investigation).filter_by(bug_id=bug.id).order_by(Investigation.id.desc())
    events = select(Event).filter_by(bug_id=bug.id).order_by(Event.id.desc())
    lead = bug.lead_id or bug.id
    sharing = select(Bug).where((Bug.id == lead) | (Bug.lead_id == lead), Bug.id != bug.id)
    return BugDetail(
        **dict(summarise(session, [bug])[0]),
        same_cause=summarise(session, session.scalars(sharing.order_by(Bug.id)).all()),
        repository_url=bug.repository.html_url,
        actions=list(actions.available(session, bug)),
        awaiting_approval=[
            summarise_investigation(row) for row in actions.awaiting_approval(session, bug)
        ],
        failures=[
            FailureSummary.model_validate(row)
            for row in session.scalars(failures.limit(NEWEST_FAILURES))
        ],
        investigations=[
            summarise_investigation(row) for row in session.scalars(runs.limit(NEWEST_LINES))
        ],
        history=[
            HistoryLine.model_validate(row) for row in session.scalars(events.limit(NEWEST_LINES))
        ],
    )


def act(session: Session, bug_id: int, action: Action, commit: str, actor: str) -> None:
    bug = _find(session, bug_id)
    if action not in ("approve", "decline"):
        getattr(actions, action)(session, bug, actor)
    elif commit:
        getattr(actions, action)(session, bug, actor, commit)
    else:
        raise InputError("That needs `commit`: the full id of the commit that you have read.")


def was_just_done(session: Session, bug_id: int, action: Action, commit: str, actor: str) -> bool:
    """Whether this press only repeats the last one, as the second of a double click does."""
    lock_bug(session, _find(session, bug_id))
    presses = select(Event).filter_by(bug_id=bug_id, actor=actor)
    recent = presses.where(
        Event.kind.in_(_RECORDED_AS.values()), Event.created_at > now() - _DOUBLE_CLICK
    )
    last = session.scalar(recent.order_by(Event.id.desc()).limit(1))
    return last is not None and last.kind == _RECORDED_AS[action] and commit in last.text


def _find(session: Session, bug_id: int) -> Bug:
    bug = session.get(Bug, bug_id)
    if bug is None:
        raise HTTPException(404, f"There is no bug {bug_id}.")
    return bug
