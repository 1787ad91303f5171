"""Users who have been forgotten."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "forgotten",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("length", sa.BigInteger, nullable=False),
        sa.Column("forgotten_at", sa.DateTime, nullable=False),
    )
