from datetime import timedelta

from sqlalchemy import update

from oomedic_service.queue import leases
from oomedic_service.store.columns import now
from oomedic_service.store.evidence import store_evidence
from oomedic_service.store.models import (
    Bug,
    BugState,
    Delivery,
    DeliveryState,
    Evidence,
    Failure,
    Work,
)
from oomedic_service.store.retention import expire
from support.rows import ask, claim, queue_investigation, rows


def ago(days):
    return now() - timedelta(days=days)


def run_expiry(context):
    held = claim(context, ask(context, "expire"))
    expire(context, held)
    leases.finish(held)


def test_old_deliveries_and_work_go_unless_they_are_unfinished(any_context):
    def delivery(name, days, state):
        fixed = {"source": "github", "event": "push", "body": b"{}"}
        return Delivery(delivery_id=name, received_at=ago(days), state=state, **fixed)

    leases.finish(claim(any_context, ask(any_context, "ended")))
    ask(any_context, "waiting")
    with any_context.transaction() as session:
        session.add_all(delivery(f"old-{n}", 15, DeliveryState.ACTED) for n in range(600))
        session.add(delivery("recent", 13, DeliveryState.ACTED))
        session.add(delivery("unfinished", 15, DeliveryState.PENDING))
        session.execute(update(Work).values(next_run_at=ago(15)))
    run_expiry(any_context)
    assert [row.delivery_id for row in rows(any_context, Delivery)] == ["recent", "unfinished"]
    assert [row.kind for row in rows(any_context, Work)] == ["waiting", "expire"]


def test_logs_go_first_and_an_open_bug_keeps_everything(any_context):
    still_open = queue_investigation(any_context, "test_a.py::test_open")
    fixed = queue_investigation(any_context, "test_a.py::test_fixed")
    with any_context.transaction() as session:
        session.get(Bug, fixed.bug_id).state = BugState.FIXED
        fixed_fields = {"source": "api", "job_key": "1", "commit": "c", "log_excerpt": "OOM"}
        for investigation in (still_open, fixed):
            session.add(Failure(bug_id=investigation.bug_id, **fixed_fields))
            for path in ("fix.patch", "report.html", "trials/01/log.txt"):
                store_evidence(session, investigation.id, path, b"x")

    def left_after(days):
        with any_context.transaction() as session:
            for table in (Evidence, Failure):
                session.execute(update(table).values(created_at=ago(days)))
        run_expiry(any_context)
        kept = (rows(any_context, Evidence, investigation_id=i.id) for i in (still_open, fixed))
        return [
            *([row.path for row in files] for files in kept),
            *(failure.log_excerpt for failure in rows(any_context, Failure)),
        ]

    everything = ["fix.patch", "report.html", "trials/01/log.txt"]
    assert left_after(29) == [everything, everything, "OOM", "OOM"]
    assert left_after(31) == [everything, everything[:2], "OOM", ""]
    assert left_after(91) == [everything, everything[:1], "OOM", ""]
