"""A runner's work: one investigation, from the database to the device and back."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.exc import SQLAlchemyError

from oomedic.errors import InputError, OomedicError
from oomedic.records.job import Job
from oomedic.records.trial import Trial
from oomedic.redaction import redact
from oomedic_service.bugs.states import Step
from oomedic_service.context import Context
from oomedic_service.queue.work import Claim, Later
from oomedic_service.store import results
from oomedic_service.store.evidence import store_folder
from oomedic_service.store.models import (
    Investigation,
    TrialRow,
    Work,
)
from oomedic_worker.fleet.disk import DiskFull, require_space
from oomedic_worker.fleet.runner_settings import runner_from
from oomedic_worker.investigation.checkout import GitError
from oomedic_worker.investigation.investigate import investigate
from oomedic_worker.investigation.processes.environment import known_secrets
from oomedic_worker.investigation.trial import Cancelled, SetupError, end_orphans
from oomedic_worker.tasks.admission import admit, show
from oomedic_worker.tasks.housekeeping import remove_ended_folders, result_folder
from oomedic_worker.tasks.mirror import mirror

log = logging.getLogger(__name__)

_CANCEL_POLL_SECONDS = 1
_SPACE_WAIT_SECONDS = 60


def run_assignment(context: Context, claim: Claim) -> None:
    with context.session() as session:
        row = session.get(Investigation, claim.subject_id)
    if row is None or row.state not in results.UNFINISHED:
        return
    job = Job.model_validate(row.job)
    commits = filter(None, (job.commit, job.failed, job.good, job.base))
    refs = [row.ref] if row.ref else []
    with _waiting_for_space(context, claim), ExitStack() as stack:
        try:
            fetched = mirror(context, row.repository.full_name, refs, commits)
            repository = stack.enter_context(fetched)
        except Later as later:
            # A runner has credentials of its own, and only its log would tell that they are wrong.
            why = redact(later.why, context.settings.secrets())
            show(claim, Step.DELAYED, f"The runner {claim.owner} to fetch the repository: {why}")
            raise
        admitted = admit(claim, row, repository, claim.owner)
        if admitted is not None:
            with result_folder(context, row) as folder:
                run = _Run(context, claim, row.repository.full_name)
                run.investigate(admitted, repository, folder)
    remove_ended_folders(context)


def fail_assignment(_context: Context, claim: Claim, why: str) -> None:
    with claim.transaction() as session:
        if row := results.unfinished_investigation(session, claim.subject_id):
            results.fail_investigation(session, row, why)


@contextmanager
def _waiting_for_space(context: Context, claim: Claim) -> Iterator[None]:
    """The journal keeps the trials that ended before the disk was full."""
    try:
        require_space(context.settings)
        try:
            yield
        except (OSError, OomedicError):
            require_space(context.settings)
            raise
    except DiskFull as full:
        why = f"Disk space on the runner {claim.owner}: {full}."
        show(claim, Step.DELAYED, why)
        raise Later(_SPACE_WAIT_SECONDS, why) from None


class _Run:
    def __init__(self, context: Context, claim: Claim, repository: str) -> None:
        self._context = context
        self._claim = claim
        hub = context.github.repository(repository)
        self._runner = runner_from(context.settings).model_copy(
            update={"git_access": lambda: hub.git_access().env}
        )
        self._secrets = known_secrets(self._runner)
        self._asked_at = time.monotonic()
        self._cancelled = False

    def investigate(self, job: Job, repository: Path, folder: Path) -> None:
        claim = self._claim
        log.info("investigating", extra={"test": job.test, "commit": job.commit})
        # Another worker of this machine may have died since this one started.
        end_orphans()
        with self._context.session() as session:
            row = session.get_one(Investigation, claim.subject_id)
            measured = results.measured_before(session, row)
        try:
            investigate(
                job,
                repository,
                folder,
                self._runner,
                on_trial=self._store_trial,
                cancelled=self._should_stop,
                measured=measured,
            )
        except Cancelled:
            if not self._cancelled:
                raise Later(0, "its worker was stopped") from None
            log.info("investigation cancelled")
            return
        except OomedicError as error:
            if not isinstance(error, GitError):
                store_folder(claim, claim.subject_id, folder, self._secrets)
            # Running it again would cost the same time and fail the same way.
            if isinstance(error, SetupError):
                raise InputError(str(error)) from None
            raise
        results.store_result(claim, claim.subject_id, folder, self._secrets)

    def _store_trial(self, trial: Trial) -> None:
        log.info("trial ended", extra={"trial": trial.number, "outcome": trial.outcome})
        claim = self._claim
        # The result holds every trial, so the database may be away without costing one.
        with suppress(SQLAlchemyError), claim.transaction() as session:
            row = session.get_one(Investigation, claim.subject_id)
            furthest = select(func.max(TrialRow.number)).filter_by(investigation_id=row.id)
            if trial.number > (session.scalar(furthest) or 0):
                # The cap is for work that gets nowhere, not for a long run on restless machines.
                session.execute(update(Work).filter_by(id=claim.work_id).values(attempts=1))
            results.store_trial(session, row, trial, self._secrets)
        require_space(self._context.settings)

    def _should_stop(self) -> bool:
        if time.monotonic() - self._asked_at >= _CANCEL_POLL_SECONDS:
            state = select(Investigation.state).filter_by(id=self._claim.subject_id)
            with suppress(SQLAlchemyError), self._context.session() as session:
                self._cancelled = session.scalar(state) not in results.UNFINISHED
            self._asked_at = time.monotonic()
        return self._cancelled or self._claim.interrupted.is_set()
