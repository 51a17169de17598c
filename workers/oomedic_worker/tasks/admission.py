"""The start of an investigation, on any kind of runner: its commit, its budget and its state."""

from pathlib import Path

from sqlalchemy.orm import Session

from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic_service.bugs.states import Step, show_progress
from oomedic_service.queue.work import Claim, Later
from oomedic_service.scheduling import budget, precedence
from oomedic_service.store import results
from oomedic_service.store.columns import now
from oomedic_service.store.models import Event, Investigation, InvestigationState
from oomedic_worker.investigation.checkout import is_ancestor, resolve
from oomedic_worker.tasks.mirror import has_commit

_BUDGET_WAIT_SECONDS = 300
# The end of the other investigation wakes it sooner.
_CAUSE_WAIT_SECONDS = 60


def admit(claim: Claim, row: Investigation, repository: Path, runner_name: str) -> Job | None:
    """Marks it running, and gives its job within the budget. None if it has been cancelled."""
    return _start(claim, _pin(Job.model_validate(row.job), row, repository), runner_name)


def show(claim: Claim, step: Step, waiting_for: str) -> None:
    """Says on the bug what its investigation waits for."""
    with claim.transaction() as session:
        if row := results.unfinished_investigation(session, claim.subject_id, with_bug=True):
            show_progress(session, row, step, waiting_for)


def _pin(job: Job, row: Investigation, repository: Path) -> Job:
    """Fixes the commit, so that a later attempt goes on with the same tree."""
    name = row.repository.default_branch if job.commit == "HEAD" else job.commit
    # A commit first: anyone who may push can name a branch after an approved commit.
    is_sha = len(name) in (40, 64) and set(name) <= set("0123456789abcdef")
    revision = name if is_sha else f"refs/heads/{name}"
    if not has_commit(repository, revision):
        raise InputError(f"{name} is no longer in {row.repository.full_name}")
    commit = resolve(repository, revision)
    # After a forced push they may be gone, and the checks that need them are not made.
    good = job.good if job.good and is_ancestor(repository, job.good, commit) else None
    failed = job.failed if job.failed and has_commit(repository, job.failed) else None
    return job.model_copy(update={"commit": commit, "good": good, "failed": failed})


def _start(claim: Claim, job: Job, runner_name: str) -> Job | None:
    with claim.transaction() as session:
        row = results.unfinished_investigation(session, claim.subject_id, with_bug=True)
        if row is None:
            return None
        if row.state == InvestigationState.RUNNING:
            _mark_running(session, row, runner_name, "Resumed")
            return Job.model_validate(row.job)
        minutes = budget.minutes_left(session, row.repository)
        other = precedence.yields_to(session, row) if minutes > 0 else None
        if minutes > 0 and other is None:
            changes = {
                "max_minutes": min(minutes, job.max_minutes or minutes),
                "also_failing": precedence.also_failing(session, row),
            }
            job = job.model_copy(update=changes)
            row.job = job.model_dump(mode="json")
            row.started_at = now()
            _mark_running(session, row, runner_name, "Started")
            return job
        why = f"The answer for bug {other.id}, which may have the same cause." if other else ""
        show_progress(session, row, Step.DELAYED, why or budget.WAITING_FOR)
    raise Later(_CAUSE_WAIT_SECONDS if why else _BUDGET_WAIT_SECONDS, why or budget.WAITING_FOR)


def _mark_running(session: Session, row: Investigation, runner: str, verb: str) -> None:
    row.state = InvestigationState.RUNNING
    row.runner_name = runner
    if row.bug is None:
        return
    show_progress(session, row, Step.STARTED)
    platform = f" for {row.platform}" if row.platform else ""
    text = f"{verb} the investigation{platform} on {runner}."
    session.add(Event(bug_id=row.bug.id, kind="started", text=text))
