"""Connections and transactions, alike on SQLite and PostgreSQL."""

import hashlib
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session, sessionmaker

from oomedic.errors import InputError

# Short enough that a webhook still gets its 503 within GitHub's ten seconds.
BUSY_SECONDS = 4
# PostgreSQL's: connection, deadlock, resources, lock not available, shut-down, I/O.
_OUTAGE_CLASSES = ("08", "40", "53", "55", "57", "58")


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _open_engine(_parse(url))
        self.on_sqlite = self.engine.dialect.name == "sqlite"
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)
        self._writer = threading.Lock()

    def __str__(self) -> str:
        return self.engine.url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._sessions() as session:
            yield session

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        if not self.on_sqlite:
            with self._sessions.begin() as session:
                yield session
            return
        # SQLite's own waiting is a series of ever longer sleeps, so threads queue here instead.
        if not self._writer.acquire(timeout=BUSY_SECONDS):
            raise OperationalError("BEGIN", None, sqlite3.OperationalError("database is locked"))
        try:
            with self._sessions.begin() as session:
                # A transaction that reads first could not wait for the write lock later.
                session.connection().exec_driver_sql("BEGIN IMMEDIATE")
                yield session
        finally:
            self._writer.release()

    def erase_deleted(self) -> None:
        """Empties SQLite's write-ahead log, which would keep what was just deleted."""
        if self.on_sqlite:
            with self.engine.connect() as connection:
                # Writers wait while this does, so a long reader must make it give up early.
                connection.exec_driver_sql("PRAGMA busy_timeout = 200")
                try:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")


def lock(session: Session, name: str) -> None:
    """Holds `name` until the transaction ends. On SQLite every transaction is alone anyway."""
    if session.get_bind().dialect.name == "postgresql":
        digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest()
        session.execute(select(func.pg_advisory_xact_lock(int.from_bytes(digest, signed=True))))


def upsert(session: Session, table: Any) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    on_sqlite = session.get_bind().dialect.name == "sqlite"
    return sqlite.insert(table) if on_sqlite else postgresql.insert(table)


def is_outage(error: BaseException) -> bool:
    """Whether the database is locked, full or away, so that the same statement may yet succeed."""
    if isinstance(error, PoolTimeout):
        return True
    if not isinstance(error, DBAPIError):
        return False
    if isinstance(error.orig, sqlite3.Error):
        return any(words in str(error.orig) for words in ("is locked", "is full", "I/O error"))
    state = getattr(error.orig, "sqlstate", None) or ""
    lost = error.connection_invalidated or (isinstance(error, OperationalError) and not state)
    return lost or state[:2] in _OUTAGE_CLASSES


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise InputError("OOMEDIC_DATABASE_URL must be postgresql://HOST/NAME or sqlite:///FILE")


def _open_engine(url: URL) -> Engine:
    # Parameters are hidden because errors are logged and shown, and rows hold CI logs.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 10, "max_overflow": 40}
    if url.get_backend_name() == "sqlite":
        arguments = {"timeout": BUSY_SECONDS, "isolation_level": None, "check_same_thread": False}
        engine = create_engine(url, connect_args=arguments, **options)
        event.listen(engine, "connect", _prepare_sqlite)
    else:
        engine = create_engine(
            url,
            connect_args={"connect_timeout": BUSY_SECONDS, "tcp_user_timeout": 30_000},
            pool_pre_ping=True,
            pool_timeout=BUSY_SECONDS,
            **options,
        )
        event.listen(engine, "connect", _prepare_postgresql)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # Entering WAL mode does not honour the busy timeout when two processes try it at once.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    # FULL makes a commit survive a power cut, and not only a crash.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")


def _prepare_postgresql(connection: Any, _record: object) -> None:
    # A frozen process must not keep its row locks, nor a locked table hold a webhook for ever.
    connection.execute(
        f"SET lock_timeout = '{BUSY_SECONDS}s'; SET idle_in_transaction_session_timeout = '60s'"
    )
    connection.commit()
