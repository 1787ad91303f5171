"""What models learned from, what acceptances cover, the days of each delivery, and which snapshots are dated."""

import re
from collections import defaultdict
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

# A day that already passed is exempt from expectations added later, so that an upgrade blocks no day.
LABEL_CHECKS = ["attributed_clicks", "untimely_clicks", "shared_requests", "unrepeated_clicks", "unrepeated_pages"]
DRIFT_CHECKS = ["distinct_clicks", "joined_by_time", "clicks_with_request_id", "pages_with_candidates"]
DRIFT_CHECKS += ["clicks_with_user_id", "clicks_with_query", "pages_with_user_id", "pages_with_query"]
LOGS = ("clicks", "page_views", "candidates", "quarantine")


def upgrade() -> None:
    op.add_column("training_runs", sa.Column("lineage", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("training_runs", sa.Column("fresh_because", sa.String))
    op.add_column("training_runs", sa.Column("decision", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("deliveries", sa.Column("days", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("acceptances", sa.Column("rows", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("acceptances", sa.Column("unmet", sa.JSON))
    for table in ("checks", "feature_checks"):
        op.add_column(table, sa.Column("unmet", sa.JSON, nullable=False, server_default="[]"))
    op.create_table(
        "rewrites",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("log", sa.String, primary_key=True),
        sa.Column("file", sa.String, primary_key=True),
        sa.Column("stamp", sa.String, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("accepted_because", sa.String),
    )
    tables = sa.MetaData()
    tables.reflect(op.get_bind(), only=["acceptances", "checks", "deliveries", "partitions"])
    _bound_acceptances(tables.tables)
    _mark_dated_snapshots(tables.tables)
    op.drop_column("checks", "edition")


def _bound_acceptances(tables: dict[str, sa.Table]) -> None:
    ledger, acceptances, partitions = op.get_bind(), tables["acceptances"], tables["partitions"]
    accepted, now = set(ledger.scalars(sa.select(acceptances.c.day))), datetime.now(UTC).replace(tzinfo=None)
    for check in ledger.execute(tables["checks"].select()).all():
        if not check.failures and check.day not in accepted:
            unmet = LABEL_CHECKS + (DRIFT_CHECKS if check.edition < 2 else [])
            reason = "it passed before Coclick had this check"
            ledger.execute(acceptances.insert().values(day=check.day, reason=reason, accepted_at=now, unmet=unmet))
    rows: dict[object, dict[str, int]] = defaultdict(dict)
    for partition in ledger.execute(partitions.select().where(partitions.c.table.in_(LOGS))).mappings().all():
        rows[partition["day"]][partition["table"]] = partition["rows"]
    for day, counts in rows.items():
        ledger.execute(acceptances.update().where(acceptances.c.day == day).values(rows=counts))


def _mark_dated_snapshots(tables: dict[str, sa.Table]) -> None:
    ledger, deliveries, partitions = op.get_bind(), tables["deliveries"], tables["partitions"]
    for log in ("items", "users"):
        names = " ".join(ledger.scalars(sa.select(deliveries.c.file).where(deliveries.c.log == log)))
        for day in ledger.scalars(sa.select(partitions.c.day).where(partitions.c.table == log)).all():
            if re.search(f"{day:%Y[-_/]?%m[-_/]?%d}", names):
                of_day = partitions.update().where(partitions.c.table == log, partitions.c.day == day)
                ledger.execute(of_day.values(recipe={"dated": True}))
