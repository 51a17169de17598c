import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

from sqlalchemy import select, text

from oomedic_service.store.columns import Clock, now
from oomedic_service.store.database import lock
from oomedic_service.store.models import Bug, Event, Failure
from support.rows import queue_investigation, rows


def test_text_from_a_log_is_stored_whatever_it_holds(any_context):
    bug_id = queue_investigation(any_context).bug_id
    raw = "a\0b\udc80c é"
    with any_context.transaction() as session:
        session.add(
            Failure(
                bug_id=bug_id,
                source="api",
                job_key=raw,
                commit="c",
                log_excerpt=raw,
                finding={"message": raw},
            )
        )
        session.add(Event(bug_id=bug_id, kind="k", text="é" * 100_000))
    (failure,) = rows(any_context, Failure, job_key=raw)
    assert failure.log_excerpt == "a\ufffdb?c é"
    assert failure.finding == {"message": raw}
    (event,) = rows(any_context, Event)
    assert event.text.startswith("é" * 1900) and len(event.text.encode()) <= 4000


def test_long_keys_stay_apart_and_can_be_found(any_context):
    # Random, because PostgreSQL compresses an index entry before it measures it.
    stem = random.Random(1).randbytes(5000).hex()
    first = queue_investigation(any_context, stem + "[a]")
    second = queue_investigation(any_context, stem + "[b]")
    assert [bug.id for bug in rows(any_context, Bug, test=stem + "[a]")] == [first.bug_id]
    assert [bug.id for bug in rows(any_context, Bug, test=stem + "[b]")] == [second.bug_id]


def test_times_come_back_in_utc(any_context):
    bug_id = queue_investigation(any_context).bug_id
    with any_context.transaction() as session:
        tokyo = datetime(2030, 1, 1, 9, tzinfo=timezone(timedelta(hours=9)))
        session.get(Bug, bug_id).fixed_at = tokyo
        in_an_hour = session.scalar(select(Clock(3600)))
    assert rows(any_context, Bug)[0].fixed_at.isoformat() == "2030-01-01T00:00:00+00:00"
    assert in_an_hour.tzinfo == UTC
    assert 3000 < (in_an_hour - now()).total_seconds() < 3700


def test_no_update_under_a_lock_is_lost(any_context):
    bug_id = queue_investigation(any_context).bug_id

    def count(_):
        with any_context.transaction() as session:
            lock(session, "the bug")
            session.get(Bug, bug_id).count += 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(40)))
    assert rows(any_context, Bug)[0].count == 40


def test_sqlite_syncs_each_commit_and_lets_readers_in(context):
    with context.transaction() as writer, context.session() as reader:
        assert writer.scalar(text("PRAGMA journal_mode")) == "wal"
        assert writer.scalar(text("PRAGMA synchronous")) == 2
        assert reader.scalars(select(Bug)).all() == []
