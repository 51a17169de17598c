from concurrent.futures import ThreadPoolExecutor

import pytest

from oomedic_service.queue import leases
from oomedic_service.queue.work import Fenced, enqueue, queue_tags, runner_queue
from oomedic_service.store.models import Repository, Work, WorkState
from support.rows import ask, claim, rows


def test_work_is_asked_for_only_if_the_transaction_commits(any_context):
    with pytest.raises(KeyError), any_context.transaction() as session:
        enqueue(session, "job", 1)
        raise KeyError
    assert rows(any_context, Work) == []


def test_of_many_claimants_one_wins(any_context):
    work = ask(any_context)
    with ThreadPoolExecutor(8) as threads:
        claims = list(threads.map(lambda n: claim(any_context, work, f"w{n}"), range(8)))
    assert [(won.fence, won.attempt) for won in claims if won] == [(1, 1)]


def test_a_holder_whose_work_was_taken_over_can_write_nothing(any_context):
    work = ask(any_context)
    stale = claim(any_context, work, seconds=-1)
    fresh = claim(any_context, work, "worker-b")
    with pytest.raises(Fenced), stale.transaction() as session:
        session.add(Repository(full_name="a/b"))
    for write in (lambda: leases.renew(stale, 60), lambda: leases.finish(stale), stale.check):
        with pytest.raises(Fenced):
            write()
    assert stale.interrupted.is_set() and not fresh.interrupted.is_set()
    assert rows(any_context, Repository) == []
    leases.finish(fresh)
    assert rows(any_context, Work)[0].state == WorkState.DONE


def test_a_renewed_lease_cannot_be_taken(any_context):
    work = ask(any_context)
    leases.renew(claim(any_context, work, seconds=-1), 600)
    assert claim(any_context, work, "worker-b") is None


def test_a_restarted_worker_frees_only_its_own_leases(any_context):
    ours, theirs = ask(any_context, subject_id=1), ask(any_context, subject_id=2)
    claim(any_context, ours, "worker-a")
    claim(any_context, theirs, "worker-b")
    leases.abandon_leases(any_context.database, "worker-a")
    assert claim(any_context, ours).attempt == 2
    assert claim(any_context, theirs) is None


def test_asking_again_brings_work_forward_and_never_back(any_context):
    assert claim(any_context, ask(any_context, delay=600)) is None
    ask(any_context)
    assert claim(any_context, ask(any_context, delay=600))
    assert len(rows(any_context, Work)) == 1


def test_asking_while_it_runs_makes_it_run_once_more(any_context):
    first = claim(any_context, ask(any_context, payload={"n": 1}))
    work = ask(any_context, payload={"n": 2})
    assert claim(any_context, work) is None
    leases.finish(first)
    second = claim(any_context, work)
    assert (second.payload, second.attempt) == ({"n": 2}, 1)
    leases.finish(second)
    assert claim(any_context, work) is None


def test_asking_while_it_runs_ends_the_wait_that_it_then_asks_for(any_context):
    first = claim(any_context, ask(any_context))
    work = ask(any_context)
    leases.postpone(first, 600, "no runner", counts=False)
    assert claim(any_context, work)


def test_ended_work_is_revived_unless_asked_for_once(any_context):
    leases.finish(claim(any_context, ask(any_context)), "broken")
    assert claim(any_context, ask(any_context, once=True)) is None
    assert claim(any_context, ask(any_context)).attempt == 1


def test_exclusive_work_takes_turns(any_context):
    works = [ask(any_context, subject_id=n, exclusive="bug:1") for n in range(6)]
    with ThreadPoolExecutor(6) as threads:
        (holder,) = filter(None, threads.map(lambda work: claim(any_context, work), works))
    leases.finish(holder)
    assert claim(any_context, ask(any_context, subject_id=9, exclusive="bug:1"))


def test_exclusive_work_fences_a_frozen_holder_of_other_work(any_context):
    frozen = claim(any_context, ask(any_context, "publish", exclusive="bug:1"), seconds=-1)
    assert claim(any_context, ask(any_context, "refresh", exclusive="bug:1"))
    with pytest.raises(Fenced):
        frozen.check()


def test_backoff_doubles_up_to_a_quarter_of_an_hour():
    assert 3.75 <= leases.backoff(1, 5) <= 5
    assert 30 <= leases.backoff(4, 5) <= 40
    assert 675 <= leases.backoff(5000, 5) <= 900


def test_a_queue_is_the_same_however_its_tags_are_written():
    assert runner_queue("H100, gpu") == runner_queue(["gpu", "h100"])
    assert queue_tags(runner_queue("service")) == {"service"}
    assert queue_tags("service") is None
