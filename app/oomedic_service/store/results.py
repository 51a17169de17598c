"""Storing an investigation's trials and its result."""

import json
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from oomedic.records.result import Result, Verification, parse_result, read_result
from oomedic.records.trial import Trial
from oomedic_service.queue.work import Claim, enqueue
from oomedic_service.store.columns import now
from oomedic_service.store.evidence import redact_record, store_folder
from oomedic_service.store.models import Bug, Investigation, InvestigationState, TrialRow

UNFINISHED = (InvestigationState.QUEUED, InvestigationState.RUNNING)
# No key covers a model's files or a data set, which change without notice.
_REUSED_FOR = timedelta(days=14)


def unfinished_investigation(
    session: Session, investigation_id: int, *, with_bug: bool = False
) -> Investigation | None:
    """Locks the row, so that a cancellation comes wholly before this transaction or after it."""
    if with_bug:
        # The bug first, as those who cancel do.
        its_bug = select(Investigation.bug_id).filter_by(id=investigation_id).scalar_subquery()
        session.execute(select(Bug.id).where(Bug.id == its_bug).with_for_update(key_share=True))
    row = session.get(Investigation, investigation_id, with_for_update={"of": Investigation})
    return row if row and row.state in UNFINISHED else None


def store_trial(
    session: Session, investigation: Investigation, trial: Trial, secrets: Collection[str] = ()
) -> None:
    """Adds the trial's time to the investigation's, unless it is one that was stored before."""
    identity = {"investigation_id": investigation.id, "number": trial.number}
    row = session.scalar(select(TrialRow).filter_by(**identity)) or TrialRow(**identity)
    if row.seconds != trial.seconds:
        investigation.gpu_seconds += max(trial.seconds, 0)
    row.purpose = trial.purpose
    row.outcome = trial.outcome
    row.commit = trial.commit
    row.settings = dict(trial.settings)
    row.peak_bytes = trial.memory.peak_bytes if trial.memory else None
    row.capacity_bytes = trial.memory.capacity_bytes if trial.memory else None
    row.seconds = trial.seconds
    row.safe = trial.safe
    row.trial = record = redact_record(trial.model_dump(mode="json"), secrets)
    row.reason = record["reason"]
    session.add(row)


def measured_before(session: Session, investigation: Investigation) -> list[Trial]:
    """Returns the baselines and bisections that workers lately ran for the same bug."""
    # A pull request's code ran beside its trials, and may have bent them.
    earlier = select(Investigation.id).filter_by(
        repository_id=investigation.repository_id,
        bug_id=investigation.bug_id,
        runner_kind="worker",
        pr_number=None,
        ref=None,
    )
    records = select(TrialRow.trial).where(
        TrialRow.investigation_id.in_(earlier.where(Investigation.id < investigation.id)),
        TrialRow.purpose.in_(("last_green", "bisect")),
        TrialRow.created_at > now() - _REUSED_FOR,
    )
    found = session.scalars(records.order_by(TrialRow.id))
    return [Trial.model_validate_json(json.dumps(record)) for record in found if record]


def store_result(
    claim: Claim, investigation_id: int, folder: Path, secrets: Collection[str] = ()
) -> None:
    """Ends an investigation with its result folder. One that was cancelled stays so."""
    result = read_result(folder)
    store_folder(claim, investigation_id, folder, secrets)
    with claim.transaction() as session:
        investigation = unfinished_investigation(session, investigation_id)
        if investigation is None:
            return
        for trial in result.trials:
            store_trial(session, investigation, trial, secrets)
        # An earlier attempt on another runner may have got further.
        numbers = [trial.number for trial in result.trials]
        rows = delete(TrialRow).filter_by(investigation_id=investigation_id)
        session.execute(rows.where(TrialRow.number.not_in(numbers)))
        investigation.result = redact_record(result.model_dump(mode="json"), secrets)
        investigation.verdict = result.verdict if isinstance(result, Result) else result.judgement
        investigation.error = None
        _end(session, investigation, InvestigationState.DONE)


def fail_investigation(session: Session, investigation: Investigation, why: str) -> None:
    if investigation.state in UNFINISHED:
        investigation.error = why
        _end(session, investigation, InvestigationState.FAILED)


def load_result(investigation: Investigation) -> Result | Verification | None:
    return parse_result(json.dumps(investigation.result)) if investigation.result else None


def _end(session: Session, investigation: Investigation, state: InvestigationState) -> None:
    investigation.state = state
    investigation.finished_at = now()
    enqueue(session, "conclude", investigation.id)
