"""The columns of every table in the lake. Each table also has `day`, the partition that a row is in."""

from datetime import date

# Raised, with a migration, whenever files written before could no longer be read as they are.
# A new column needs none: files without it give NULL.
LAKE_FORMAT = 1

# The partition of what belongs to no day: stray quarantined rows, and a first attribute snapshot without a date.
UNDATED = date(1970, 1, 1)

REDACTED = {"items": "redacted_items", "users": "redacted_users"}

TEXT, TIME, COUNT = "VARCHAR", "TIMESTAMPTZ", "BIGINT"
IDS = "VARCHAR[]"

_ATTRIBUTES = {"categories": "MAP(VARCHAR, VARCHAR)", "numbers": "MAP(VARCHAR, DOUBLE)"}
_PROFILE = {"impressions": COUNT, "clicks": COUNT, "ctr": "DOUBLE", **_ATTRIBUTES}
_USER_PROFILE = {f"user_{name}": kind for name, kind in _PROFILE.items()}
_ITEM_PROFILE = {f"item_{name}": kind for name, kind in _PROFILE.items()}
_HISTORY = {"history": IDS, "history_times": "BIGINT[]", "context": "VARCHAR[][]"}
_SERVED = {"serves_day": TEXT, "valid_from": TIME}
_REQUEST = {"request_id": TEXT, "user_id": TEXT, "event_time": TIME, "query": TEXT}
_MONEY = {"revenue": "DOUBLE", "order_value": "DOUBLE"}
_SHOWN = {"item_ids": IDS, "positions": "INTEGER[]"}
_USER_FEATURES = {**_SERVED, "user_id": TEXT, **_HISTORY, **_USER_PROFILE}

SCHEMAS: dict[str, dict[str, str]] = {
    # Written by ingest.
    "clicks": {**_REQUEST, "item_id": TEXT, "find_page_by_time": "BOOLEAN", **_MONEY},
    "page_views": {**_REQUEST, "item_id": TEXT, "position": "INTEGER", "context_only": "BOOLEAN"},
    "candidates": {"request_id": TEXT, "event_time": TIME, "item_id": TEXT, "rank": "INTEGER"},
    "items": {"item_id": TEXT, **_ATTRIBUTES},
    "users": {"user_id": TEXT, **_ATTRIBUTES},
    "quarantine": {"log": TEXT, "file": TEXT, "line": COUNT, "reason": TEXT, "record": TEXT},
    # Built by the query of the same name in sql/.
    "bots": {"user_id": TEXT, "clicks": COUNT},
    "pages": {**_REQUEST, "page_day": "DATE", **_SHOWN, "context_only": IDS},
    "behaviour": {
        **_REQUEST,
        "item_id": TEXT,
        "page_id": TEXT,
        "page_day": "DATE",
        "attributed": "BOOLEAN",
        "context": IDS,
    },
    "sessions": {"user_id": TEXT, "session": "INTEGER", "step": "INTEGER", "item_id": TEXT},
    "edges": {"item_id": TEXT, "neighbor_id": TEXT, "weight": COUNT},
    "neighbors": {"item_id": TEXT, "neighbor_id": TEXT, "weight": COUNT, "rank": "INTEGER"},
    "counts": {"page_day": "DATE", "entity": TEXT, "id": TEXT, "impressions": COUNT, "clicks": COUNT},
    "item_features": {**_SERVED, "item_id": TEXT, "neighbors": IDS, "neighbor_weights": "BIGINT[]", **_ITEM_PROFILE},
    "visitors": _USER_FEATURES,
    "samples": {**_REQUEST, **_SHOWN, "labels": "BOOLEAN[]", **_HISTORY, "candidates": IDS, **_USER_PROFILE},
    # A snapshot without the attributes that give clicks away.
    "redacted_items": {"item_id": TEXT, **_ATTRIBUTES},
    "redacted_users": {"user_id": TEXT, **_ATTRIBUTES},
    # Worked out when it is needed.
    "user_features": _USER_FEATURES,
}
