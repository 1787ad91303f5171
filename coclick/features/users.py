"""Users' features are not stored for every user and day. They are worked out from the window when needed."""

from collections.abc import Iterable
from datetime import date

from coclick.digest import digest
from coclick.features import ITEM_FEATURES, USER_FEATURES, VISITORS
from coclick.storage.computing import query_of
from coclick.storage.engine import query_text, source
from coclick.storage.lake import Lake


def days_with_features(lake: Lake) -> list[date]:
    """The days that have been built, and whose window retention has left whole."""
    return [day for day in sorted(lake.partitions[ITEM_FEATURES.name]) if not USER_FEATURES.has_expired(lake, day)]


def everyone(lake: Lake, days: Iterable[date]) -> str:
    """The query of `user_features` on these days."""
    queries = [f"({query_of(lake, USER_FEATURES, day)})" for day in days]
    return " UNION ALL ".join(queries) or source(USER_FEATURES.name, [])


def just(lake: Lake, day: date, users: str) -> str:
    """The query of a day's `user_features` for the `user_id`s of another query."""
    return query_of(lake, VISITORS, day, pages=users)


def features_version(lake: Lake, day: date) -> str:
    """Changes whenever the day's features of items or of users may have."""
    return _digest(lake, day, "version")


def features_basis(lake: Lake, day: date) -> str:
    """The same, but for late events."""
    return _digest(lake, day, "basis")


def _digest(lake: Lake, day: date, field: str) -> str:
    read = [*USER_FEATURES.inputs(lake, day).values(), lake.select(ITEM_FEATURES.name, [day])]
    recipe = query_text(USER_FEATURES.name), USER_FEATURES.parameters(lake.settings)
    return digest(recipe, [[getattr(partition, field) for partition in partitions] for partitions in read])
