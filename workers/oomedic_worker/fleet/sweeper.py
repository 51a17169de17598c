"""Finds the work that is due, and sends word of it until a worker has claimed it."""

import random

from sqlalchemy import ColumnElement, select, update

from oomedic_service.context import Context
from oomedic_service.queue.leases import due_work, is_due
from oomedic_service.queue.work import SERVICE_QUEUE, queue_tags
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import Work
from oomedic_service.store.runners import covers, live_runners
from oomedic_worker.fleet.broker import Broker

# How many of the service's messages may be under way. A backlog waits in the database.
_WINDOW = 32
_LONGEST_SILENCE_SECONDS = 15


def inbox(runner_name: str) -> str:
    """Each runner has a queue of its own, because it may serve any combination of its tags."""
    return f"runner.{runner_name}"


def sweep_service(context: Context, broker: Broker) -> None:
    with context.session() as session:
        oldest = due_work(session, SERVICE_QUEUE, _WINDOW)
        unsent = session.scalars(select(Work.id).where(Work.id.in_(oldest), _unsent(context))).all()
    for work_id in _mark_sent(context, [work_id for work_id in oldest if work_id in unsent]):
        broker.send(SERVICE_QUEUE, work_id)


def sweep_runners(context: Context, broker: Broker, own_name: str) -> None:
    """Offers each idle runner the oldest work that it has the tags for."""
    with context.session() as session:
        unfinished = Work.queue != SERVICE_QUEUE, is_due(), _unsent(context)
        waiting = select(Work.id, Work.queue).where(*unfinished).order_by(Work.created_at, Work.id)
        due = session.execute(waiting).all()
        runners = live_runners(session) if due else []
    idle = [
        runner
        for runner in runners
        if runner.investigation_id is None and (runner.name == own_name or not broker.is_local)
    ]
    # A runner that has just died still looks alive, and must not get every offer.
    random.shuffle(idle)
    for work_id, queue in due:
        runner = next((runner for runner in idle if covers(runner, queue_tags(queue) or ())), None)
        if runner and _mark_sent(context, [work_id]):
            idle.remove(runner)
            broker.send(inbox(runner.name), work_id)


def decline(context: Context, work_id: int) -> None:
    """Lets the next sweep offer the work to another."""
    with context.transaction() as session:
        session.execute(update(Work).filter_by(id=work_id).values(published_at=None))


def _unsent(context: Context) -> ColumnElement[bool]:
    silence = min(context.settings.lease_seconds / 2, _LONGEST_SILENCE_SECONDS)
    return Work.published_at.is_(None) | (Work.published_at < Clock(-silence))


def _mark_sent(context: Context, ids: list[int]) -> list[int]:
    """Those that no other sweeper got to first."""
    if not ids:
        return []
    with context.transaction() as session:
        free = select(Work.id).where(Work.id.in_(ids), is_due(), _unsent(context))
        ours = session.scalars(free.with_for_update(skip_locked=True)).all()
        session.execute(update(Work).where(Work.id.in_(ours)).values(published_at=Clock(0)))
    return [work_id for work_id in ids if work_id in ours]
