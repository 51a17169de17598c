"""Investigations, with their trials, result and evidence."""

from datetime import datetime

from fastapi import HTTPException
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.records.result import Result, Verification
from oomedic.records.trial import Trial
from oomedic_service.store.models import Evidence, Investigation, InvestigationState, TrialRow
from oomedic_service.store.results import load_result
from oomedic_service.web.views.paging import Page, PageQuery, View, read_page


class InvestigationSummary(View):
    id: int
    bug_id: int | None
    repository: str
    repository_url: str | None
    kind: str = Field(description="repair or verify")
    test: str
    commit: str = Field(description="A commit, or a branch whose tip is taken at the start.")
    pr_number: int | None = Field(description="The pull request on which it answers.")
    platform: str | None
    tag: str
    state: InvestigationState
    runner_name: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    gpu_seconds: float
    verdict: str | None
    error: str | None


class EvidenceFile(View):
    path: str
    size: int


class InvestigationDetail(InvestigationSummary):
    trials: list[Trial] = Field(description="Grows while the investigation runs.")
    evidence: list[EvidenceFile]
    result: Result | Verification | None


class InvestigationList(Page):
    investigations: list[InvestigationSummary]


class InvestigationQuery(PageQuery):
    state: InvestigationState | None = None


def summarise_investigation(row: Investigation) -> InvestigationSummary:
    derived = {
        "repository": row.repository.full_name,
        "repository_url": row.repository.html_url,
        "test": row.job.get("test", ""),
        "commit": row.job.get("commit", ""),
    }
    copied = InvestigationSummary.model_fields.keys() - derived.keys()
    return InvestigationSummary(**derived, **{name: getattr(row, name) for name in copied})


def list_investigations(session: Session, query: InvestigationQuery) -> InvestigationList:
    wanted = select(Investigation).order_by(Investigation.id.desc())
    if query.state:
        wanted = wanted.filter_by(state=query.state)
    rows, page = read_page(session, wanted, query)
    return InvestigationList(investigations=list(map(summarise_investigation, rows)), **page)


def read_investigation(session: Session, investigation_id: int) -> InvestigationDetail:
    row = session.get(Investigation, investigation_id)
    if row is None:
        raise HTTPException(404, f"There is no investigation {investigation_id}.")
    result = load_result(row)
    live = select(TrialRow.trial).filter_by(investigation_id=row.id).order_by(TrialRow.number)
    trials = result.trials if result else filter(None, session.scalars(live))
    files = select(Evidence).filter_by(investigation_id=row.id).order_by(Evidence.path)
    return InvestigationDetail(
        **dict(summarise_investigation(row)),
        trials=list(map(Trial.model_validate, trials)),
        evidence=list(map(EvidenceFile.model_validate, session.scalars(files))),
        result=result,
    )
