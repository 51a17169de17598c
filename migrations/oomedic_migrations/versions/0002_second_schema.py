"""Adds columns, and fills them from what the first schema holds."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

# Each with its key in a delivery's body, and its length.
_JOB_COLUMNS = {"job_name": ("name", 255), "commit": ("commit", 255), "job_url": ("url", 2000)}


def upgrade() -> None:
    op.add_column("runners", sa.Column("refusal", sa.Text, nullable=False, server_default=""))
    op.add_column("investigations", sa.Column("seal_key", sa.Text))
    for name in _JOB_COLUMNS:
        op.add_column("deliveries", sa.Column(name, sa.Text))
    _name_the_jobs()
    op.add_column("waivers", _flag("requested"))
    op.execute("UPDATE waivers SET requested = TRUE, outcome = NULL WHERE outcome = 'requested'")
    _extend_the_bugs()


def _extend_the_bugs() -> None:
    for name in ("step", "waived_by", "watched_sha", "issue_state"):
        op.add_column("bugs", sa.Column(name, sa.Text))
    op.add_column("bugs", sa.Column("fix_scope", sa.JSON))
    for name in ("given_back", "patched", "alone"):
        op.add_column("bugs", _flag(name))
    op.add_column(
        "bugs", sa.Column("lead_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"))
    )
    op.create_index("ix_bugs_lead_id", "bugs", ["lead_id"])
    op.execute("UPDATE bugs SET issue_state = 'open' WHERE issue_number IS NOT NULL")
    op.execute(
        "UPDATE bugs SET step = 'stopped' WHERE state = 'needs_fix' AND waiting_for LIKE 'A retry%'"
    )
    op.execute(
        "UPDATE bugs SET given_back = TRUE WHERE state = 'fixed' AND pr_state = 'merged' "
        "AND COALESCE(pr_verdict, '') <> 'hardware_floor'"
    )


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _name_the_jobs() -> None:
    """Copies them out of the stored deliveries, so that old jobs can be found too."""
    deliveries = sa.table("deliveries", *map(sa.column, ("id", "body", *_JOB_COLUMNS)))
    database, last = op.get_bind(), 0
    batch = sa.select(deliveries.c.id, deliveries.c.body).order_by(deliveries.c.id).limit(200)
    while rows := database.execute(batch.where(deliveries.c.id > last)).all():
        for last, body in rows:
            if job := _failed_job(bytes(body)):
                database.execute(deliveries.update().where(deliveries.c.id == last).values(job))


def _failed_job(body: bytes) -> dict[str, str]:
    try:
        event = json.loads(body)
    except ValueError:
        return {}
    if not isinstance(event, dict) or event.get("kind") != "failed_job":
        return {}
    return {
        column: event[key].replace("\0", "").encode(errors="replace")[:size].decode(errors="ignore")
        for column, (key, size) in _JOB_COLUMNS.items()
        if event.get(key)
    }
