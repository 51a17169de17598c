"""Runners, the investigations that wait for them, and the service's own work."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from oomedic.memory.record import Device
from oomedic_service.queue.work import SERVICE_QUEUE
from oomedic_service.scheduling import budget
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import (
    Investigation,
    InvestigationState,
    Repository,
    RunnerRow,
    Work,
    WorkState,
)
from oomedic_service.store.runners import covers, live_runners
from oomedic_service.web.views.investigations import InvestigationSummary, summarise_investigation
from oomedic_service.web.views.paging import View

# The service's work takes seconds, so work that has been due for this long has no worker.
STALLED_SECONDS = 300
_TASKS = {
    "triage": "Reading delivery {id}",
    "conclude": "Concluding investigation {id}",
    "dispatch": "Running investigation {id} on GitHub Actions",
    "answer": "Posting the result of investigation {id}",
    "publish": "Publishing the result of bug {id}",
    "refresh": "Refreshing the pull request of bug {id}",
    "reply": "Replying to a comment in {repository}",
    "replan": "Applying the new config of {repository}",
    "reconcile_repository": "Looking for missed jobs of {repository}",
    "reconcile_app": "Looking for missed deliveries",
    "sync_waivers": "Reading the waivers of {repository}",
    "rerun_waiver": "Rerunning the waived tests of {repository}",
}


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
    task: str = Field(description="The kind and the subject, in words.")
    state: WorkState
    attempts: int
    last_error: str
    next_run_at: datetime


class Fleet(View):
    runners: list[RunnerSummary]
    queues: list[Queue]
    stalled: int = Field(description=f"Service work that has been due for {STALLED_SECONDS} s.")
    troubled: list[TroubledWork] = Field(description="Service work that waits or has failed.")
    over_budget: list[str] = Field(description="Repositories whose queue waits for GPU budget.")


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
        troubled=[_troubled(session, work) for work in session.scalars(troubled)],
        over_budget=_over_budget(session),
    )


def count_stalled(session: Session) -> int:
    due = select(func.count()).where(
        Work.state == WorkState.PENDING,
        Work.queue == SERVICE_QUEUE,
        Work.next_run_at < Clock(-STALLED_SECONDS),
    )
    return session.scalar(due) or 0


def _troubled(session: Session, work: Work) -> TroubledWork:
    task = _TASKS.get(work.kind, work.kind.replace("_", " ").capitalize())
    repository = session.get(Repository, work.subject_id) if "{repository}" in task else None
    return TroubledWork(
        task=task.format(id=work.subject_id, repository=repository and repository.full_name),
        **{name: getattr(work, name) for name in TroubledWork.model_fields.keys() - {"task"}},
    )


def _over_budget(session: Session) -> list[str]:
    queued = select(Investigation.repository_id).filter_by(state=InvestigationState.QUEUED)
    waiting = session.scalars(select(Repository).where(Repository.id.in_(queued)))
    return sorted(each.full_name for each in waiting if not budget.minutes_left(session, each))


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
