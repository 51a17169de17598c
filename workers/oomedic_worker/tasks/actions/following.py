"""Sees an investigation through on GitHub Actions, one short step at a time."""

from datetime import datetime

from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.report.wording import duration
from oomedic_service.bugs.states import Step
from oomedic_service.context import Context
from oomedic_service.github import NotFound, Repo
from oomedic_service.github.records import Run
from oomedic_service.queue.work import Claim, Later
from oomedic_service.repositories import dry_run
from oomedic_service.store.columns import now
from oomedic_service.store.models import Investigation, InvestigationState
from oomedic_service.store.results import unfinished_investigation
from oomedic_worker.tasks.actions import starting
from oomedic_worker.tasks.actions.collecting import collect
from oomedic_worker.tasks.admission import admit, show
from oomedic_worker.tasks.mirror import mirror

_RUNNER_NAME = "GitHub Actions"
_LONGEST_POLL_SECONDS = 60
# GitHub stops the job at its time limit. This is for a runner that has gone silent.
_OVERDUE_MINUTES = 30


def follow_run(context: Context, claim: Claim) -> None:
    row = _load(context, claim)
    repo = context.github.repository(row.repository.full_name)
    if row.state == InvestigationState.QUEUED:
        _admit(context, claim, row)
        row = _load(context, claim)
    if row.state != InvestigationState.RUNNING:
        if row.state == InvestigationState.CANCELLED and row.dispatched_at:
            _withdraw(context, repo, row)
        return
    run = _run(context, claim, repo, row)
    if run.status == "completed":
        _account(claim, run.updated_at)
        collect(context, claim, repo, _load(context, claim), run)
    else:
        _watch(context, claim, repo, row, run)
        raise Later(
            min(max(claim.age_seconds / 20, 1), _LONGEST_POLL_SECONDS), f"it is {run.status}"
        )


def _load(context: Context, claim: Claim) -> Investigation:
    with context.session() as session:
        return session.get_one(Investigation, claim.subject_id)


def _admit(context: Context, claim: Claim, row: Investigation) -> None:
    if dry_run(context.settings, row.repository):
        why = "The end of the dry run, which starts no workflow on GitHub."
        show(claim, Step.DELAYED, why)
        raise Later(_LONGEST_POLL_SECONDS, why)
    job = Job.model_validate(row.job)
    commits = filter(None, (job.commit, job.failed, job.good, job.base))
    with mirror(context, row.repository.full_name, [row.ref] if row.ref else [], commits) as bare:
        admit(claim, row, bare, _RUNNER_NAME)


def _run(context: Context, claim: Claim, repo: Repo, row: Investigation) -> Run:
    run_id = row.actions_run_id
    if run_id is None:
        run_id = starting.start_run(context, claim, repo, row)
        with claim.transaction() as session:
            session.get_one(Investigation, row.id).actions_run_id = run_id
        raise Later(0, "its run has been found")
    try:
        run = repo.run(run_id)
    except NotFound:
        # GitHub may give the id a moment before it serves the run.
        if _since(row.dispatched_at) < _LONGEST_POLL_SECONDS:
            raise Later(5, "its run is not there yet") from None
        raise InputError(f"its workflow run, {run_id}, was deleted") from None
    # A repeat waits for this one, in their concurrency group, and must not follow it onto the GPU.
    for other in starting.our_runs(context, repo, row) if _may_be_repeated(row, run) else ():
        if other.id != run.id:
            starting.cancel(repo, other)
    return run


def _may_be_repeated(row: Investigation, run: Run) -> bool:
    return run.status == "completed" or _since(row.dispatched_at) < 600


def _watch(context: Context, claim: Claim, repo: Repo, row: Investigation, run: Run) -> None:
    if run.status == "in_progress":
        limit = starting.minutes_of(row) + _OVERDUE_MINUTES
        if _since(row.started_at) > limit * 60:
            starting.cancel(repo, run)
            raise InputError(
                f"its workflow run was cancelled after {limit} minutes: {run.html_url}"
            )
        _account(claim, now())
        show(claim, Step.STARTED, f"Its workflow run: {run.html_url}")
        return
    labels = ", ".join(starting.labels_of(row))
    patience = context.settings.actions_wait_seconds
    if _since(row.dispatched_at) > patience:
        starting.cancel(repo, run)
        raise InputError(
            f"no GitHub Actions runner with the labels {labels} took its job in "
            f"{duration(patience)}, so it was cancelled: {run.html_url}"
        )
    with claim.transaction() as session:
        # Time in GitHub's queue is not GPU time.
        session.get_one(Investigation, row.id).started_at = now()
    show(claim, Step.DELAYED, f"A GitHub Actions runner with the labels {labels}.")


def _withdraw(context: Context, repo: Repo, row: Investigation) -> None:
    runs = starting.our_runs(context, repo, row)
    if not runs and _since(row.dispatched_at) < _LONGEST_POLL_SECONDS:
        raise Later(10, "looking for the run to cancel")
    for run in runs:
        starting.cancel(repo, run)


def _account(claim: Claim, until: datetime) -> None:
    """By the clock, because a run that fails costs time too, and a result could claim any."""
    with claim.transaction() as session:
        if (row := unfinished_investigation(session, claim.subject_id)) and row.started_at:
            row.gpu_seconds = max((until - row.started_at).total_seconds(), 0)


def _since(moment: datetime | None) -> float:
    return (now() - moment).total_seconds() if moment else 0
