import pytest
from sqlalchemy import text

from oomedic.errors import InputError
from oomedic_service.queue.work import Later
from oomedic_service.store.columns import now
from oomedic_service.store.database import lock
from oomedic_service.store.models import Work
from oomedic_worker.fleet.execution import execute, schedule_recurring
from oomedic_worker.fleet.handlers import Handler
from support.draining import drain
from support.processes import wait_for
from support.rows import ask, claim, rows
from support.stacks import WEBHOOK_SECRET, open_context


def raising(error, told, **options):
    def run(context, held):
        raise error

    return {"job": Handler(run, give_up=lambda context, held, why: told.append(why), **options)}


def test_a_failure_is_tried_again_later_and_then_given_up(any_context):
    told = []
    handlers = raising(KeyError(WEBHOOK_SECRET), told, max_attempts=3)
    ask(any_context)
    assert drain(any_context, handlers=handlers, strict=False) == ["job"]
    assert rows(any_context, Work)[0].next_run_at > rows(any_context, Work)[0].created_at
    assert drain(any_context, handlers=handlers, strict=False, skip_waits=9) == ["job", "job"]
    (work,) = rows(any_context, Work)
    assert (work.state, work.last_error) == ("failed", "KeyError: 'REDACTED'")
    assert told == [work.last_error]


def test_bad_input_is_given_up_at_once(context):
    told = []
    ask(context)
    handlers = raising(InputError("no such test"), told)
    assert drain(context, handlers=handlers, strict=False, skip_waits=9) == ["job"]
    assert told == ["no such test"]


def test_waiting_is_no_attempt(context):
    told = []
    ask(context)
    handlers = raising(Later(600, "rate limit"), told, max_attempts=2)
    assert len(drain(context, handlers=handlers, skip_waits=5)) == 6
    (work,) = rows(context, Work)
    assert (work.state, work.attempts, work.last_error, told) == ("pending", 0, "rate limit", [])


def test_a_faulty_statement_counts_as_an_attempt(any_context):
    def run(context, held):
        with held.transaction() as session:
            session.execute(text("SELECT nothing FROM nowhere"))

    ask(any_context)
    drain(any_context, handlers={"job": Handler(run, max_attempts=1)}, strict=False)
    assert rows(any_context, Work)[0].state == "failed"


def test_a_locked_database_does_not_count(any_context):
    def run(context, held):
        with context.transaction() as holder:
            lock(holder, "one")
            with context.transaction() as waiter:
                lock(waiter, "one")

    ask(any_context)
    drain(any_context, handlers={"job": Handler(run, max_attempts=1)}, strict=False)
    (work,) = rows(any_context, Work)
    assert (work.state, work.attempts) == ("pending", 0)
    assert "lock" in work.last_error


def test_work_that_kills_its_workers_is_given_up_without_running_again(context):
    told = []
    work = ask(context)
    for _ in range(2):
        claim(context, work, seconds=-1)
    drain(context, handlers=raising(AssertionError("it ran"), told, max_attempts=2))
    assert told == ["it was started 2 times, and its worker died or froze before the end"]


@pytest.mark.parametrize("run", [lambda *_: None, lambda *_: 1 / 0])
def test_recurring_work_comes_round_however_it_ended(any_context, run):
    handlers = {"tick": Handler(run, every_seconds=3600, max_attempts=1)}
    for _start in range(2):
        schedule_recurring(any_context, handlers)
        assert drain(any_context, handlers=handlers, strict=False) == ["tick"]
    (work,) = rows(any_context, Work)
    assert work.state == "pending"
    assert 3000 < (work.next_run_at - now()).total_seconds() <= 3600


def test_the_lease_is_renewed_while_the_handler_runs(tmp_path):
    with open_context(tmp_path, lease_seconds=1) as context:
        held = claim(context, ask(context), seconds=-60)
        first = rows(context, Work)[0].lease_until

        def run(context, held):
            wait_for(lambda: rows(context, Work)[0].lease_until > first, "a heartbeat")

        execute(context, held, Handler(run))
        assert rows(context, Work)[0].state == "done"
