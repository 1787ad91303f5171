"""The quality of each day, as it was served."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "day_quality",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("inputs", sa.String, nullable=False),
        sa.Column("figures", sa.JSON, nullable=False),
    )
