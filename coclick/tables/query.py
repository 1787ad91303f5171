"""The lake as `coclick sql` shows it."""

import re

import duckdb
import pyarrow as pa

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.queries import query_text
from coclick.spec.schemas import UNDATED
from coclick.storage.lake import Lake
from coclick.tables import user_features

# Every other table is shown as it is stored.
VIEWS = {
    "clicks": "SELECT day, request_id, user_id, event_time, item_id, query, revenue, order_value FROM stored_clicks",
    "edges": "FROM stored_edges WHERE item_id < neighbor_id",
    "quarantine": f"SELECT * REPLACE (nullif(day, '{UNDATED}') AS day) FROM stored_quarantine",
    "samples": query_text("views/samples"),
    "sample_pages": "FROM stored_samples",
}
SECOND_VIEWS = {"samples": "sample_pages"}


def query_lake(settings: Settings, query: str, limit: int | None = None) -> pa.Table:
    """Run a read-only query."""
    lake = Lake(settings)
    with connect(settings) as engine:
        # Opening a table reads a file's footer, so only those that the query mentions are opened.
        for table in lake.catalog.schemas:
            is_used = re.search(
                rf"\b({table}|{SECOND_VIEWS.get(table, table)}|show|information_schema)\b", query, re.IGNORECASE
            )
            lake.expose(engine, table, None if is_used else [], view=f"stored_{table}" if table in VIEWS else table)
        for table, view in VIEWS.items():
            engine.run(f"CREATE VIEW {table} AS {view}")
        if re.search(r"\buser_features\b", query, re.IGNORECASE):
            days = user_features.days_with_features(lake)
            engine.run(f"CREATE OR REPLACE VIEW user_features AS {user_features.query_for_days(lake, days)}")
        try:
            statements = engine.connection.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise CoclickError("`coclick sql` runs one SELECT. The lake is changed only by `coclick run`.")
            result = engine.connection.sql(query)
            return (result.limit(limit) if limit else result).to_arrow_table()
        except duckdb.CatalogException as error:
            raise CoclickError(
                f"{str(error).splitlines()[0]} The tables are {', '.join(lake.catalog.schemas)}."
            ) from None
        except duckdb.Error as error:
            raise CoclickError(str(error)) from None
