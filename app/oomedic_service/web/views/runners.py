"""Runners, the investigations that wait for them, and the service's own work."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from oomedic.memory.record import Device
from oomedic_service.queue.work import SERVICE_QUEUE
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import (
    Investigation,
    InvestigationState,
    RunnerRow,
    Work,
    WorkState,
)
from oomedic_service.store.runners import covers, live_runners
from oomedic_service.web.views.investigations import InvestigationSummary, summarise_investigation
from oomedic_service.web.views.paging import View

# The service's work takes seconds, so work that has been due for this long has no worker.
STALLED_SECONDS = 300


class RunnerSummary(View):
    name: str
    online: bool
    tags: list[str]
    any_tag: bool
    meter: str | None
    devices: list[Device]
    version: str
    refusal: str = Field(description="Why it runs no trial. Empty if it does.")
    last_seen: datetime
    investigation: InvestigationSummary | None


class Queue(View):
    tag: str = Field(description="The tags that a runner needs, with commas. Empty: any runner.")
    runner_kind: str = Field(description="worker or actions")
    queued: int
    running: int
    oldest_queued_at: datetime | None
    runners: list[str] | None = Field(description="Who serves it. Null if GitHub Actions does.")


class TroubledWork(View):
    kind: str
    subject_id: int | None
    state: WorkState
    attempts: int
    last_error: str
    next_run_at: datetime


class Fleet(View):
    runners: list[RunnerSummary]
    queues: list[Queue]
    stalled: int = Field(description=f"Service work that has been due for {STALLED_SECONDS} s.")
    troubled: list[TroubledWork] = Field(description="Service work that waits or has failed.")


def read_fleet(session: Session) -> Fleet:
    live = live_runners(session)
    troubled = (
        select(Work)
        .where(Work.queue == SERVICE_QUEUE, Work.last_error != "")
        .where(Work.state.in_((WorkState.PENDING, WorkState.FAILED)))
        .order_by(Work.next_run_at.desc())
        .limit(20)
    )
    return Fleet(
        runners=_runners(session, live),
        queues=_queues(session, live),
        stalled=count_stalled(session),
        troubled=list(map(TroubledWork.model_validate, session.scalars(troubled))),
    )


def count_stalled(session: Session) -> int:
    due = select(func.count()).where(
        Work.state == WorkState.PENDING,
        Work.queue == SERVICE_QUEUE,
        Work.next_run_at < Clock(-STALLED_SECONDS),
    )
    return session.scalar(due) or 0


def _runners(session: Session, live: list[RunnerRow]) -> list[RunnerSummary]:
    online = {runner.id for runner in live}
    rows = select(RunnerRow, Investigation).outerjoin(
        Investigation, Investigation.id == RunnerRow.investigation_id
    )
    # The relationship's own inner join would drop the idle runners.
    rows = rows.options(joinedload(Investigation.repository, innerjoin=False))
    runners = [
        RunnerSummary(
            name=runner.name,
            online=runner.id in online,
            tags=runner.tags,
            any_tag=runner.any_tag,
            meter=runner.meter,
            devices=list(map(Device.model_validate, runner.devices)),
            version=runner.version,
            refusal=runner.refusal,
            last_seen=runner.last_seen,
            investigation=summarise_investigation(job) if job and runner.id in online else None,
        )
        for runner, job in session.execute(rows)
    ]
    return sorted(runners, key=lambda runner: (not runner.online, runner.name))


def _queues(session: Session, live: list[RunnerRow]) -> list[Queue]:
    queued = Investigation.state == InvestigationState.QUEUED
    running = Investigation.state == InvestigationState.RUNNING
    rows = (
        select(
            Investigation.tag,
            Investigation.runner_kind,
            func.count().filter(queued),
            func.count().filter(running),
            func.min(Investigation.created_at).filter(queued),
        )
        .where(queued | running)
        .group_by(Investigation.tag, Investigation.runner_kind)
        .order_by(Investigation.tag)
    )
    return [
        Queue(
            tag=tag,
            runner_kind=kind,
            queued=waiting,
            running=started,
            oldest_queued_at=oldest,
            runners=None if kind == "actions" else [r.name for r in live if covers(r, tag)],
        )
        for tag, kind, waiting, started, oldest in session.execute(rows)
    ]
