"""Records which table a delivery is a part of, and how many of its records were left out."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("source_table", sa.String))
    op.add_column("deliveries", sa.Column("left_out", sa.BigInteger, nullable=False, server_default="0"))
