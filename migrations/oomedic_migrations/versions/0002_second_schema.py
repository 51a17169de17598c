"""Adds columns only, so every row of the first schema stays as it is."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runners", sa.Column("refusal", sa.Text, nullable=False, server_default=""))
    op.add_column("investigations", sa.Column("seal_key", sa.Text))
