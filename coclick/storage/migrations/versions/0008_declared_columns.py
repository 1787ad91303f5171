"""Records which declared columns were read from each file."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("declared", sa.JSON, nullable=False, server_default="{}"))
