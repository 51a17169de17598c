"""Runs the service's work in the test's own process, with real claims and without Celery."""

from dataclasses import replace

from sqlalchemy import select, update

from oomedic_service.queue.leases import claim_work, is_due
from oomedic_service.queue.work import Fenced, Later
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import Work, WorkState
from oomedic_worker.fleet.execution import execute
from oomedic_worker.fleet.handlers import HANDLERS


def drain(context, kinds=None, *, skip=(), skip_waits=0, strict=True, handlers=HANDLERS):
    """Does due work until none is left, and returns the kinds that ran, in order.

    `skip_waits=N` makes waiting work due at once, up to N times. With `strict`, a handler's
    exception is raised here, after the queue has dealt with it.
    """
    wanted = Work.kind.in_([kind for kind in kinds or handlers if kind not in skip])
    ran = []
    while len(ran) < 5000:
        with context.session() as session:
            oldest = select(Work).where(wanted, is_due()).order_by(Work.next_run_at, Work.id)
            work = session.scalar(oldest.limit(1))
        if work is None:
            if skip_waits <= 0 or not _end_waits(context, wanted):
                return ran
            skip_waits -= 1
        elif claim := claim_work(context.database, work.id, work.queue, "test-runner", 600):
            ran.append(work.kind)
            _run(context, claim, handlers[work.kind], strict)
    raise AssertionError(f"the work never ends: {ran[-10:]}")


def _run(context, claim, handler, strict):
    errors = []

    def run(context, claim):
        try:
            handler.run(context, claim)
        except Exception as error:
            if not isinstance(error, Later | Fenced):
                errors.append(error)
            raise

    execute(context, claim, replace(handler, run=run))
    if strict and errors:
        raise errors[0]


def _end_waits(context, wanted):
    waiting = update(Work).where(wanted).filter_by(state=WorkState.PENDING, every_seconds=None)
    with context.transaction() as session:
        return session.execute(waiting.values(next_run_at=Clock(-1))).rowcount
