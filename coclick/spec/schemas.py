"""The columns of every table in the lake. Each table also has `day`, the partition that a row is in."""

from datetime import date

import pyarrow as pa

from coclick.spec.tables import TABLES

# Raise it, with a migration, when stored files can no longer be read as they are. A new column needs neither:
# files without it give NULL.
LAKE_FORMAT = 2
# The partition for rows with no day: some quarantined rows, and a first attribute snapshot without a date.
UNDATED = date(1970, 1, 1)

EVENT_LOGS = ("clicks", "page_views", "candidates")
ATTRIBUTE_LOGS = ("items", "users")
# Copies of the attribute snapshots without the attributes that leak labels.
REDACTED = {log: f"redacted_{log}" for log in ATTRIBUTE_LOGS}

TEXT, TIME = "VARCHAR", "TIMESTAMPTZ"
_REQUEST = {"request_id": TEXT, "user_id": TEXT, "event_time": TIME, "query": TEXT}
_ATTRIBUTES = {"categories": "MAP(VARCHAR, VARCHAR)", "numbers": "MAP(VARCHAR, DOUBLE)"}

OUTCOME_LOG = {"request_id": TEXT, "user_id": TEXT, "event_time": TIME, "item_id": TEXT, "value": "DOUBLE"}
# The built-in tables. A home's Catalog adds what it declares.
SCHEMAS: dict[str, dict[str, str]] = {
    "clicks": _REQUEST
    | {"item_id": TEXT, "find_page_by_time": "BOOLEAN", "revenue": "DOUBLE", "order_value": "DOUBLE"},
    "page_views": _REQUEST | {"item_id": TEXT, "position": "INTEGER", "context_only": "BOOLEAN"},
    "candidates": {"request_id": TEXT, "event_time": TIME, "item_id": TEXT, "rank": "INTEGER"},
    "items": {"item_id": TEXT, **_ATTRIBUTES},
    "users": {"user_id": TEXT, **_ATTRIBUTES},
    "quarantine": {"log": TEXT, "file": TEXT, "line": "BIGINT", "reason": TEXT, "record": TEXT},
    **{name: table.gives for name, table in TABLES.items()},
}
SCHEMAS |= {redacted: SCHEMAS[log] for log, redacted in REDACTED.items()}


def is_event_log(table: str) -> bool:
    return table in EVENT_LOGS or table.startswith("log_")


def is_ingested(table: str) -> bool:
    return is_event_log(table) or table in (*ATTRIBUTE_LOGS, "quarantine")


def arrow_type(sql_type: str) -> pa.DataType:
    if sql_type.endswith("[]"):
        return pa.list_(arrow_type(sql_type[:-2]))
    if sql_type.startswith("MAP("):
        return pa.map_(*map(arrow_type, sql_type[4:-1].split(", ")))
    aliases = {"VARCHAR": "string", "INTEGER": "int32", "BIGINT": "int64", "BOOLEAN": "bool", "DOUBLE": "double"}
    return pa.timestamp("us", "UTC") if sql_type == TIME else pa.type_for_alias(aliases[sql_type])
