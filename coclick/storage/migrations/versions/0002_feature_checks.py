"""Feature checks, a version number for log checks, and what each partition was built with."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("partitions", sa.Column("recipe", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("checks", sa.Column("edition", sa.BigInteger, nullable=False, server_default="1"))
    op.create_table(
        "feature_checks",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("inputs", sa.String, nullable=False),
        sa.Column("profile", sa.JSON, nullable=False),
        sa.Column("failures", sa.JSON, nullable=False),
        sa.Column("checked_at", sa.DateTime, nullable=False),
        sa.Column("accepted_because", sa.String),
    )
