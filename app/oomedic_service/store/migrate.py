"""Brings the database to this version's schema."""

import time
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

import oomedic_migrations
from oomedic.errors import OomedicError
from oomedic_service.home import make_private_database
from oomedic_service.store.database import Database, lock

_LOCK_WAIT_SECONDS = 600


def migrate(database: Database) -> None:
    """Any number of processes may call it at once: one migrates, and the others wait."""
    if database.on_sqlite:
        make_private_database(Path(database.engine.url.database or ""))
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            if not schema_is_current(database):
                _upgrade(database)
            return
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            if "database is locked" not in cause or time.monotonic() > deadline:
                raise OomedicError(f"cannot use the database {database}: {cause}") from None


def schema_is_current(database: Database) -> bool:
    with database.session() as session:
        revision = _revision(session.connection())
    return revision == ScriptDirectory.from_config(_config()).get_current_head()


def _upgrade(database: Database) -> None:
    config = _config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.transaction() as session:
        if not database.on_sqlite:
            session.execute(text(f"SET LOCAL lock_timeout = '{_LOCK_WAIT_SECONDS}s'"))
        lock(session, "migrate")
        revision = _revision(session.connection())
        if revision is not None and revision not in known:
            raise OomedicError(
                f"the database {database} has schema {revision}, which a newer oomedic made; "
                "upgrade oomedic on this machine"
            )
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "head")


def _revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def _config() -> Config:
    config = Config()
    folder = str(Path(oomedic_migrations.__file__).parent)
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config
