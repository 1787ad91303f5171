"""The checksums of the lake's files, and what it takes for a generation to be whole. The next run fills them in."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("partitions", sa.Column("checksums", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("generations", sa.Column("basis", sa.String, nullable=False, server_default=""))
    op.add_column("generations", sa.Column("rows", sa.BigInteger))
