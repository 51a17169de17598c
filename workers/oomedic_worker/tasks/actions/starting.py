"""Dispatches the workflow, and finds its run. GitHub has no way to make a dispatch idempotent."""

import json
import math
from contextlib import suppress
from datetime import timedelta

from pydantic_core import to_json

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic_service.context import Context
from oomedic_service.github import NotFound, Refused, Repo
from oomedic_service.github.records import Run
from oomedic_service.github.workflow import WORKFLOW_FILE, WORKFLOW_PATH
from oomedic_service.queue.work import Claim, Later
from oomedic_service.store.columns import now
from oomedic_service.store.models import Investigation
from oomedic_worker.tasks.actions.sealing import new_key, recipient_of

# How long a run may take to be listed: after GitHub accepted the dispatch, and after no answer.
_ACCEPTED_SECONDS = 600
_UNANSWERED_SECONDS = 20
# GitHub takes 65,535 characters for all the inputs together.
_JOB_CHARACTERS = 60_000
# For fetching, installing, set-up commands and the upload.
_SPARE_MINUTES = 60
_LONGEST_MINUTES = 5 * 24 * 60


def key_of(row: Investigation) -> str:
    return f"{row.id}-{row.created_at:%Y%m%d%H%M%S}"


def labels_of(row: Investigation) -> list[str]:
    return row.tag.split(",") if row.tag else ["self-hosted"]


def minutes_of(row: Investigation) -> int:
    job = Job.model_validate(row.job)
    budget = min((job.config or Config()).search.max_minutes, job.max_minutes or math.inf)
    return min(math.ceil(budget) + _SPARE_MINUTES, _LONGEST_MINUTES)


def our_runs(context: Context, repo: Repo, row: Investigation) -> list[Run]:
    """Oldest first. There are several only if a dispatch was repeated."""
    since = row.created_at - timedelta(hours=1)  # the clocks may differ
    ours = (f"oomedic {key_of(row)}", context.github.identity().login)
    try:
        runs = repo.runs(
            workflow=WORKFLOW_FILE, event="workflow_dispatch", created_after=since, limit=1000
        )
        return sorted((run for run in runs if (run.title, run.actor) == ours), key=lambda r: r.id)
    except NotFound:
        return []


def cancel(repo: Repo, run: Run) -> None:
    if run.status != "completed":
        with suppress(Refused):  # it has just ended
            repo.cancel_run(run.id)


def start_run(context: Context, claim: Claim, repo: Repo, row: Investigation) -> int:
    """The run's id. Raises `Later` until there is one."""
    if row.dispatched_at:
        if runs := our_runs(context, repo, row):
            return runs[0].id
        waited = (now() - row.dispatched_at).total_seconds()
        if row.dispatch_accepted and waited > _ACCEPTED_SECONDS:
            raise InputError(
                f"GitHub accepted the dispatch of {WORKFLOW_PATH}, but listed no run named "
                f"'oomedic {key_of(row)}' in {_ACCEPTED_SECONDS // 60} minutes. Check its run-name"
            )
        if row.dispatch_accepted or waited < _UNANSWERED_SECONDS:
            raise Later(max(waited / 2, 2), "looking for the dispatched run")
    with claim.transaction() as session:
        stored = session.get_one(Investigation, row.id)
        # A repeated dispatch keeps the key, since the service may follow either run.
        stored.seal_key = key = stored.seal_key or new_key()
        stored.dispatched_at = now()
    try:
        run_id = repo.dispatch(WORKFLOW_FILE, row.repository.default_branch, _inputs(row, key))
    except Refused as error:
        raise InputError(_refusal(error, row)) from None
    if run_id is None:
        with claim.transaction() as session:
            session.get_one(Investigation, row.id).dispatch_accepted = True
        raise Later(1, "looking for the dispatched run")
    return run_id


def _inputs(row: Investigation, seal_key: str) -> dict[str, str]:
    job = Job.model_validate(row.job)
    # Without its defaults, a runner with an older release can read the config.
    while len(text := job.model_dump_json(exclude_defaults=True)) > _JOB_CHARACTERS:
        if not job.after:
            raise InputError(f"the job has {len(text)} characters, too many for a workflow's input")
        # The tests that ran last are the likeliest to have left something behind.
        job = job.model_copy(update={"after": job.after[math.ceil(len(job.after) / 4) :]})
    # Within the job, so that a workflow which is already committed needs no further input.
    text = to_json(json.loads(text) | recipient_of(seal_key).model_dump()).decode()
    labels, minutes = json.dumps(labels_of(row)), str(minutes_of(row))
    return {"key": key_of(row), "labels": labels, "minutes": minutes, "job": text}


def _refusal(error: Refused, row: Investigation) -> str:
    branch = row.repository.default_branch
    advice = {
        403: "Dispatching a workflow needs write access to Actions",
        404: f"{WORKFLOW_PATH} is not on {branch}. `oomedic init --workflow` writes it",
    }
    other = f"{WORKFLOW_PATH} must be enabled, and as `oomedic init --workflow` writes it"
    return f"{advice.get(error.status, other)} ({error})"
