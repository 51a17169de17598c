"""Celery, which wakes workers. A message holds the id of a row of work, and may be lost."""

import sqlite3
import ssl
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from celery import Celery
from kombu.transport import sqlalchemy as sql_transport
from pydantic import RedisDsn
from sqlalchemy import make_url, text
from sqlalchemy.exc import ArgumentError

from oomedic.errors import InputError, OomedicError
from oomedic.redaction import redact
from oomedic_service.home import make_private_database
from oomedic_service.settings import Settings
from oomedic_worker.locks import locked

_TASK = "oomedic.work"
_SQL = ("sqla+", "sqlalchemy+")
_REDIS = ("redis://", "rediss://", "redis+socket://")
# Left to itself, kombu accepts any certificate.
_VERIFIED = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._on_sql = settings.broker.startswith(_SQL)
        _check_address(settings.broker)
        # Whether only this machine reads it.
        self.is_local = self._on_sql and "+sqlite" in settings.broker.partition(":")[0]
        self.app: Any = Celery("oomedic", set_as_current=False, fixups=[])
        self.app.conf.update(
            # Unlike `broker_url`, these yield to no CELERY_BROKER_URL in the environment.
            broker_read_url=settings.broker,
            broker_write_url=settings.broker,
            broker_use_ssl=_VERIFIED if settings.broker.startswith("rediss://") else False,
            broker_transport_options=self._transport_options(),
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            accept_content=["json"],
            task_ignore_result=True,
            # The sweeper sends again what was not taken up.
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_enable_prefetch_count_reduction=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
        )

    def _transport_options(self) -> dict[str, Any]:
        if self._on_sql:
            # As a transport option it would be passed on to `create_engine`, which refuses it.
            sql_transport.Transport.polling_interval = 0.1
            return {"max_retries": 0}
        return {
            "global_keyprefix": self._settings.broker_prefix,
            "max_retries": 0,
            "socket_connect_timeout": 5,
            "socket_timeout": 15,
            "socket_keepalive": True,
        }

    def open(self, queues: Iterable[str] = ()) -> None:
        """Connects, and makes the queues. Raises `OomedicError` if it cannot."""
        try:
            # The SQL transport makes its tables and queues by looking first, which races.
            with (
                locked(self._settings.home / "locks/broker"),
                self.app.connection_for_write() as connection,
            ):
                self._prepare_file()
                connection.ensure_connection(max_retries=0)
                for queue in queues:
                    self.app.amqp.queues[queue](connection.default_channel).declare()
        except OomedicError:
            raise
        # Each transport has errors of its own.
        except Exception as error:
            cause = redact(str(error).partition("\n")[0], self._settings.secrets())
            raise OomedicError(f"cannot reach the broker (OOMEDIC_BROKER_URL): {cause}") from None

    def _prepare_file(self) -> None:
        if self.is_local:
            path = make_url(self._settings.broker.partition("+")[2]).database or ""
            make_private_database(Path(path))
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")

    def send(self, queue: str, work_id: int) -> None:
        self.app.send_task(_TASK, args=(work_id,), queue=queue)

    def consumer(self, name: str, queues: list[str], take: Callable[[int], None]) -> Any:
        """A Celery worker that calls `take` with each id, in the thread that starts it."""

        def work(work_id: int) -> None:
            take(int(work_id))

        self.app.task(name=_TASK, shared=False)(work)
        # The pool looks a task up in the default app, and not in its own.
        self.app.set_default()
        return self.app.WorkController(
            hostname=f"oomedic@{name}",
            queues=queues,
            pool_cls="solo",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )

    def prune(self) -> None:
        """The SQL transport never deletes a message that it has delivered."""
        if self._on_sql:
            with self.app.connection_for_write() as connection:
                session = connection.default_channel.session
                with session:
                    session.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
                    session.commit()


def _check_address(url: str) -> None:
    if not url.startswith(_SQL + _REDIS):
        raise InputError("OOMEDIC_BROKER_URL must start with redis://, rediss:// or sqla+")
    try:
        if url.startswith(_SQL):
            make_url(url.partition("+")[2]).get_dialect().import_dbapi()
        elif not url.startswith("redis+socket://"):
            RedisDsn(url)
    except (ArgumentError, ImportError, ValueError):
        raise InputError(
            "OOMEDIC_BROKER_URL cannot be read; write it like redis://:PASSWORD@HOST:6379/0"
        ) from None


def check_broker(settings: Settings) -> None:
    """Raises `OomedicError`, which says what is wrong, unless the broker answers."""
    broker = Broker(settings)
    try:
        broker.open()
    finally:
        broker.app.close()
