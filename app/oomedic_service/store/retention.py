"""Deletes what is past its time. Bugs, their history, results and patches are kept for good."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, or_, select, update

from oomedic.records.result import FIX_FILE, PATCH_FILE
from oomedic_service.context import Context
from oomedic_service.queue.work import Claim
from oomedic_service.store.columns import Table, now
from oomedic_service.store.evidence import LOG_SUFFIXES
from oomedic_service.store.models import (
    OPEN_STATES,
    Bug,
    Delivery,
    DeliveryState,
    Evidence,
    Failure,
    Investigation,
    RunnerRow,
    TrialRow,
    Work,
    WorkState,
)

# Rows in one transaction, so that webhooks get their turn at SQLite's one lock.
_ROWS = 500
_LARGE_ROWS = 10


def expire(context: Context, claim: Claim) -> None:
    settings = context.settings
    old = _days_ago(settings.keep_deliveries_days)
    handled = Delivery.state != DeliveryState.PENDING
    _sweep(claim, Delivery, handled & (Delivery.received_at < old))
    ended = Work.state.in_((WorkState.DONE, WorkState.FAILED))
    _sweep(claim, Work, ended & (Work.next_run_at < old))
    _sweep(claim, RunnerRow, RunnerRow.alive_until < old)

    # A reviewer may follow the pull request's links for as long as the bug is open.
    open_bugs = select(Bug.id).where(Bug.state.in_(OPEN_STATES))
    of_open_bugs = select(Investigation.id).where(Investigation.bug_id.in_(open_bugs))
    spare = Evidence.investigation_id.not_in(of_open_bugs) & Evidence.path.not_in(
        (PATCH_FILE, FIX_FILE)
    )

    old = _days_ago(settings.keep_logs_days)
    excerpts = (Failure.log_excerpt != "") & Failure.bug_id.not_in(open_bugs)
    _sweep(claim, Failure, excerpts & (Failure.created_at < old), log_excerpt="")
    logs = or_(*(Evidence.path.endswith(suffix) for suffix in LOG_SUFFIXES))
    _sweep(claim, Evidence, spare & logs & (Evidence.created_at < old), rows=_LARGE_ROWS)

    old = _days_ago(settings.keep_evidence_days)
    _sweep(claim, Evidence, spare & (Evidence.created_at < old), rows=_LARGE_ROWS)
    _sweep(claim, TrialRow, TrialRow.trial.is_not(None) & (TrialRow.created_at < old), trial=None)


def _days_ago(days: float) -> datetime:
    return now() - timedelta(days=min(days, 36_500))


def _sweep(
    claim: Claim, table: type[Table], old: ColumnElement[bool], rows: int = _ROWS, **blanks: Any
) -> None:
    """Deletes the rows, or with `blanks` only empties those columns."""
    last = 0
    while not claim.interrupted.is_set():
        with claim.database.session() as session:
            batch = select(table.id).where(old, table.id > last).order_by(table.id).limit(rows)
            ids = session.scalars(batch).all()
        if not ids:
            return
        last = ids[-1]
        change = update(table).values(**blanks) if blanks else delete(table)
        with claim.transaction() as session:
            session.connection().execute(change.where(table.id.in_(ids), old))
