"""The checksums of the lake's files, and each generation's row count. release/migration.py fills in the counts."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("partitions", sa.Column("checksums", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("generations", sa.Column("basis", sa.String, nullable=False, server_default=""))
    op.add_column("generations", sa.Column("rows", sa.BigInteger))
