"""User features are not stored for every user and day. They are computed from the window on demand."""

from collections.abc import Iterable
from datetime import date

from coclick.engines.sql import scan_query
from coclick.spec.feature_views import shared_counters
from coclick.storage.lake import Lake
from coclick.tables.inputs import inputs_have_expired, inputs_of
from coclick.tables.runner import standalone_query
from coclick.utils.digest import digest


def days_with_features(lake: Lake) -> list[date]:
    """The days that have been built, and whose window has not partly expired."""
    return [
        day
        for day in sorted(lake.partitions["item_features"])
        if not inputs_have_expired(lake, lake.catalog.tables["user_features"], day)
    ]


def query_for_days(lake: Lake, days: Iterable[date]) -> str:
    """The query of `user_features` on these days."""
    queries = [f"({standalone_query(lake, lake.catalog.tables['user_features'], day)})" for day in days]
    return " UNION ALL ".join(queries) or scan_query(lake.catalog.schemas["user_features"], [])


def query_for_users(lake: Lake, day: date, users: str) -> str:
    """The query of a day's `user_features` for the `user_id`s of another query."""
    return standalone_query(lake, lake.catalog.tables["visitors"], day, pages=users)


def features_version(lake: Lake, day: date) -> str:
    """Changes whenever the day's features of items or of users may have."""
    return _digest(lake, day, "version")


def features_lineage(lake: Lake, day: date) -> str:
    """Like `features_version`, but late events do not change it."""
    return _digest(lake, day, "lineage_digest")


def _digest(lake: Lake, day: date, field: str) -> str:
    users = lake.catalog.tables["user_features"]
    counters = shared_counters(lake.catalog.features)
    stored = ["item_features", *(counter.counter_table for counter in counters)]
    inputs = [*inputs_of(lake, users, day).values(), *(lake.select(table, [day]) for table in stored)]
    recipe = users.query, users.parameter_values(lake.settings), *(each.model_dump() for each in counters)
    return digest(recipe, [[getattr(partition, field) for partition in partitions] for partitions in inputs])
