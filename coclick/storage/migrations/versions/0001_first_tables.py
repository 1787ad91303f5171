"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT, DAY, TIME, COUNT, JSON = sa.String, sa.Date, sa.DateTime, sa.BigInteger, sa.JSON


def create(table: str, keys: int, /, **columns: type[sa.types.TypeEngine]) -> None:
    """Create a table whose first `keys` columns are its primary key."""
    op.create_table(
        table,
        *(
            sa.Column(name, column_type, primary_key=index < keys, nullable=False)
            for index, (name, column_type) in enumerate(columns.items())
        ),
    )


def upgrade() -> None:
    create("facts", 1, name=TEXT, value=TEXT)
    counts = {"accepted": COUNT, "duplicates": COUNT, "quarantined": COUNT}
    create("deliveries", 3, log=TEXT, file=TEXT, content=TEXT, stamp=TEXT, **counts, read_at=TIME)
    op.add_column("deliveries", sa.Column("start", DAY))
    lineage = {"version": TEXT, "inputs": TEXT, "basis": TEXT}
    create("partitions", 2, table=TEXT, day=DAY, files=JSON, rows=COUNT, **lineage, built_at=TIME)
    create("retired_files", 1, path=TEXT, retired_at=TIME)
    create("checks", 1, day=DAY, inputs=TEXT, profile=JSON, failures=JSON, checked_at=TIME)
    create("acceptances", 1, day=DAY, reason=TEXT, accepted_at=TIME)
    verdict = {"state": TEXT, "reasons": JSON, "metrics": JSON}
    create("training_runs", 1, id=TEXT, model=TEXT, day=DAY, inputs=TEXT, **verdict, trained_at=TIME)
    create("generations", 1, id=TEXT, day=DAY, inputs=TEXT, created_at=TIME)
    create("releases", 1, id=TEXT, generation=TEXT, manifest=JSON, released_at=TIME)
