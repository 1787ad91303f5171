"""User features are not stored for every user and day. They are computed from the window on demand."""

from collections.abc import Iterable
from datetime import date

from coclick.engines.sql import scan_query
from coclick.spec.tables import TABLES
from coclick.storage.lake import Lake
from coclick.tables.inputs import inputs_have_expired, inputs_of
from coclick.tables.runner import standalone_query
from coclick.utils.digest import digest

USER_FEATURES = TABLES["user_features"]


def days_with_features(lake: Lake) -> list[date]:
    """The days that have been built, and whose window has not partly expired."""
    return [
        day for day in sorted(lake.partitions["item_features"]) if not inputs_have_expired(lake, USER_FEATURES, day)
    ]


def query_for_days(lake: Lake, days: Iterable[date]) -> str:
    """The query of `user_features` on these days."""
    queries = [f"({standalone_query(lake, USER_FEATURES, day)})" for day in days]
    return " UNION ALL ".join(queries) or scan_query(USER_FEATURES.name, [])


def query_for_users(lake: Lake, day: date, users: str) -> str:
    """The query of a day's `user_features` for the `user_id`s of another query."""
    return standalone_query(lake, TABLES["visitors"], day, pages=users)


def features_version(lake: Lake, day: date) -> str:
    """Changes whenever the day's features of items or of users may have."""
    return _digest(lake, day, "version")


def features_lineage(lake: Lake, day: date) -> str:
    """Like `features_version`, but late events do not change it."""
    return _digest(lake, day, "lineage_digest")


def _digest(lake: Lake, day: date, field: str) -> str:
    inputs = [*inputs_of(lake, USER_FEATURES, day).values(), lake.select("item_features", [day])]
    recipe = USER_FEATURES.query, USER_FEATURES.parameter_values(lake.settings)
    return digest(recipe, [[getattr(partition, field) for partition in partitions] for partitions in inputs])
