import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, insert, select, text

from oomedic.errors import InputError, OomedicError
from oomedic_service.context import Context
from oomedic_service.store.columns import Table
from oomedic_service.store.migrate import migrate, schema_is_current
from support.stacks import make_settings


def test_the_migrations_make_the_models(any_context):
    with any_context.session() as session:
        made = MigrationContext.configure(session.connection(), opts={"compare_type": True})
        assert compare_metadata(made, Table.metadata) == []


def seed_value(column):
    if column.foreign_keys:
        return None if column.nullable else 1
    if enum := getattr(column.type, "enum_class", None):
        return next(iter(enum))
    return {
        "Prose": "text",
        "Moment": datetime(2030, 1, 2, 3, 4, 5, 678, UTC),
        "BigInteger": 2**40,
        "Double": 0.1,
        "Float": 0.1,
        "Boolean": True,
        "LargeBinary": b"\0\xff",
        "JSON": {"a": [1]},
    }[type(column.type).__name__]


def test_a_row_of_every_table_survives_a_second_start(any_context):
    seeds = {
        table: {column.name: seed_value(column) for column in table.c if not column.primary_key}
        for table in Table.metadata.sorted_tables
    }
    with any_context.transaction() as session:
        for table, seed in seeds.items():
            session.execute(insert(table).values(seed))
    migrate(any_context.database)
    with any_context.session() as session:
        for table, seed in seeds.items():
            assert session.execute(select(table)).mappings().one() == {"id": 1, **seed}


MIGRATE = """
import sys
from oomedic_service.store.database import Database
from oomedic_service.store.migrate import migrate
print(flush=True)
sys.stdin.read()
migrate(Database(sys.argv[1]))
"""


def test_several_processes_may_start_at_once(tmp_path, stack):
    settings = make_settings(tmp_path / "new/home", **stack)
    command = [sys.executable, "-c", MIGRATE, settings.database]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    starters = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for starter in starters:
        starter.stdout.readline()
    for starter in starters:
        starter.stdin.close()
    assert [starter.wait() for starter in starters] == [0, 0, 0]
    with closing(Context(settings)) as context, context.session() as session:
        assert schema_is_current(context.database)
        assert session.scalar(select(func.count()).select_from(text("alembic_version"))) == 1


def test_a_newer_schema_is_left_alone(context):
    with context.transaction() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(OomedicError, match="schema 9999, which a newer oomedic made"):
        migrate(context.database)


def test_an_absent_server_is_named_without_its_password(tmp_path):
    settings = make_settings(tmp_path, database_url="postgres://me:hunter2@127.0.0.1:1/db")
    with pytest.raises(OomedicError, match=r"cannot use the database .*127.0.0.1:1/db") as caught:
        migrate(Context(settings).database)
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    (tmp_path / "oomedic.db").write_text("notes " * 100)
    with pytest.raises(OomedicError, match=r"oomedic\.db: file is not a database"):
        migrate(Context(make_settings(tmp_path)).database)
    assert (tmp_path / "oomedic.db").read_text() == "notes " * 100


@pytest.mark.parametrize("url", ["mysql://host/db", "sqlite://", "nonsense", "postgresql://h:x/d"])
def test_an_unusable_address_is_bad_input(tmp_path, url):
    with pytest.raises(InputError, match="OOMEDIC_DATABASE_URL"):
        Context(make_settings(tmp_path, database_url=url))
