"""User features are now computed on demand from their input tables, so the stored ones are retired."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    partitions = sa.table("partitions", sa.column("table"), sa.column("files", sa.JSON))
    retired = sa.table("retired_files", sa.column("path"), sa.column("retired_at", sa.DateTime))
    stored, now = partitions.c.table == "user_features", datetime.now(UTC).replace(tzinfo=None)
    for files in op.get_bind().scalars(sa.select(partitions.c.files).where(stored)).all():
        op.bulk_insert(retired, [{"path": file, "retired_at": now} for file in files])
    op.execute(partitions.delete().where(stored))
