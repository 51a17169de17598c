"""A database of the first schema, as the first release left it, under this release."""

import json
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select

import oomedic_migrations
from oomedic_service.context import Context
from oomedic_service.store.migrate import migrate, schema_is_current
from oomedic_service.store.models import Delivery
from support.rows import rows
from support.stacks import make_settings

JOB = {"kind": "failed_job", "name": "gpu\0 é", "commit": "c" * 40, "url": "https://ci.example/7"}
SEEDS = {
    str: "pending",
    int: 1,
    float: 0.5,
    bool: True,
    bytes: json.dumps(JOB).encode(),
    datetime: datetime(2030, 1, 2, tzinfo=UTC),
}


def seed(column):
    return {"a": [1]} if str(column.type) == "JSON" else SEEDS[column.type.python_type]


def test_every_row_of_the_first_schema_is_kept_and_its_jobs_are_named(tmp_path, stack):
    config, first = Config(), MetaData()
    config.set_main_option("script_location", str(Path(oomedic_migrations.__file__).parent))
    with closing(Context(make_settings(tmp_path, **stack))) as context:
        with context.transaction() as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "0001")
            first.reflect(session.connection(), only=lambda name, _: name != "alembic_version")
            for table in first.sorted_tables:
                session.execute(insert(table).values({each.name: seed(each) for each in table.c}))
            deliveries = first.tables["deliveries"]
            other = {each.name: seed(each) for each in deliveries.c}
            session.execute(insert(deliveries), other | {"id": 2, "source": "x", "body": b"\xff"})

        def contents():
            with context.session() as session:
                tables = first.sorted_tables
                return [session.execute(select(it).order_by(it.c.id)).all() for it in tables]

        before = contents()
        migrate(context.database)

        assert schema_is_current(context.database) and contents() == before
        assert [(it.job_name, it.commit, it.job_url) for it in rows(context, Delivery)] == [
            ("gpu é", JOB["commit"], JOB["url"]),
            (None, None, None),
        ]
