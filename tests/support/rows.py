"""Rows that tests of the store and of the workers start from."""

from sqlalchemy import select

from oomedic.records.job import Job
from oomedic_service.queue.leases import claim_work
from oomedic_service.queue.work import enqueue, runner_queue
from oomedic_service.store.models import Bug, Investigation, Repository, Work
from support.stacks import REPOSITORY


def rows(context, table, **where):
    with context.session() as session:
        return list(session.scalars(select(table).filter_by(**where).order_by(table.id)))


def ask(context, kind="job", subject_id=1, **options):
    with context.transaction() as session:
        enqueue(session, kind, subject_id, **options)
    return rows(context, Work, kind=kind, subject_id=subject_id)[-1]


def claim(context, work, owner="worker-a", seconds=600):
    return claim_work(context.database, work.id, work.queue, owner, seconds)


def queue_investigation(context, test="test_a.py::test_a", tag="gpu", **job):
    """A bug with an investigation that waits for a runner."""
    with context.transaction() as session:
        repository = session.scalar(select(Repository)) or Repository(full_name=REPOSITORY)
        investigation = Investigation(
            bug=Bug(repository=repository, test=test),
            repository=repository,
            tag=tag,
            platform=job.get("platform"),
            job=Job(test=test, **job).model_dump(mode="json"),
        )
        session.add(investigation)
        session.flush()
        enqueue(session, "investigate", investigation.id, queue=runner_queue(tag))
    return investigation
