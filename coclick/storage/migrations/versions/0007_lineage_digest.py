"""Renames `basis` to `lineage_digest`, and fills in the digests and checksums that older rows lack."""

import sqlalchemy as sa
from alembic import context, op

from coclick.utils.checksums import Checksum, is_readable

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table in ("partitions", "generations"):
        op.alter_column(table, "basis", new_column_name="lineage_digest")
    op.execute("UPDATE generations SET lineage_digest = inputs WHERE lineage_digest = ''")

    ledger, lake = op.get_bind(), context.config.attributes["home"] / "lake"
    partitions = sa.Table("partitions", sa.MetaData(), autoload_with=ledger)
    for row in ledger.execute(partitions.select()).all():
        # A file that is only in object storage gets none, and is checked by its format when it is fetched.
        if not row.checksums and all(is_readable(lake / file) for file in row.files):
            this = partitions.update().where(partitions.c.table == row.table, partitions.c.day == row.day)
            ledger.execute(this.values(checksums={file: Checksum.of(lake / file) for file in row.files}))
