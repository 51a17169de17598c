import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import update

from oomedic.errors import InputError
from oomedic_service.queue.work import runner_queue
from oomedic_service.store.columns import Clock
from oomedic_service.store.models import RunnerRow, Work
from oomedic_worker.fleet.broker import Broker
from oomedic_worker.fleet.sweeper import inbox, sweep_runners, sweep_service
from support.rows import ask, claim
from support.stacks import make_settings


@pytest.fixture
def broker(any_context):
    broker = Broker(any_context.settings)
    broker.open()
    yield broker
    broker.app.close()


def received(broker, queue):
    ids = []
    with broker.app.connection_for_read() as connection:
        channel = connection.default_channel
        while message := channel.basic_get(queue, no_ack=True):
            ids += message.decode()[0]
    return ids


def test_due_work_is_sent_once_and_again_if_nobody_took_it(any_context, broker):
    due, taken, abandoned = (ask(any_context, subject_id=n) for n in range(3))
    ask(any_context, subject_id=9, delay=600)
    claim(any_context, taken)
    claim(any_context, abandoned, seconds=-1)
    for _ in range(2):
        sweep_service(any_context, broker)
    assert received(broker, "service") == [abandoned.id, due.id]
    with any_context.transaction() as session:
        session.execute(update(Work).values(published_at=Clock(-16)))
    sweep_service(any_context, broker)
    assert received(broker, "service") == [abandoned.id, due.id]


def test_a_runner_is_offered_one_investigation_that_it_has_every_tag_for(any_context, broker):
    with any_context.transaction() as session:
        session.add(RunnerRow(name="own", tags=["gpu", "h100"], alive_until=Clock(600)))
        session.add(RunnerRow(name="other", tags=["b200"], alive_until=Clock(600)))
        session.add(RunnerRow(name="gone", tags=["gpu", "a10"], alive_until=Clock(-1)))
    tags = ("gpu,a10", "H100", "gpu", "b200")
    works = [ask(any_context, subject_id=n, queue=runner_queue(tag)) for n, tag in enumerate(tags)]
    sweep_runners(any_context, broker, "own")
    assert received(broker, inbox("own")) == [works[1].id]
    assert received(broker, inbox("gone")) == []
    # Another machine cannot read a broker that is a file on this one.
    assert received(broker, inbox("other")) == ([] if broker.is_local else [works[3].id])


def test_pruning_deletes_only_delivered_messages(context):
    broker = Broker(context.settings)
    broker.open()
    broker.send("service", 1)
    assert received(broker, "service") == [1]
    broker.send("service", 2)
    broker.prune()
    with closing(sqlite3.connect(context.settings.home / "broker.db")) as file:
        assert file.execute("SELECT count(*) FROM kombu_message").fetchone() == (1,)
    assert received(broker, "service") == [2]


@pytest.mark.parametrize("url", ["sqla+nonsense", "sqla+nosuch://x", "redis://127.0.0.1:port"])
def test_an_address_that_cannot_be_read_is_bad_input(tmp_path, url):
    with pytest.raises(InputError, match="OOMEDIC_BROKER_URL cannot be read"):
        Broker(make_settings(tmp_path, broker_url=url))
