"""The feature views that are published. Feast's fields, the stores' columns and a release's files follow from these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from coclick.spec.features import Feature, identifier_of
from coclick.spec.tables import TABLES

PROJECT = "coclick"
LIVE = {"channel": "live"}


@dataclass(frozen=True)
class View:
    table: str
    keys: tuple[str, ...]  # sorted, as in Feast's encoding
    features: dict[str, str]  # each one's SQL type
    description: str
    # A counter's table has only the columns `key` and `counter`. These are the keys that `key` joins, in order.
    key_parts: tuple[str, ...] = ()


def _built_in(entity: str, features: Iterable[str], description: str) -> View:
    table = TABLES[f"{entity}_features"]
    return View(table.name, ("generation", f"{entity}_id"), {name: table.gives[name] for name in features}, description)


def _profile(entity: str) -> View:
    features = (f"{entity}_{name}" for name in ("impressions", "clicks", "ctr", "categories", "numbers"))
    return _built_in(entity, features, "Statistics and attributes")


VIEWS = {
    "user_behaviour": _built_in(
        "user",
        ("history", "history_times", "context"),
        "The latest clicks, newest first, their times in epoch milliseconds, and the items around each",
    ),
    "user_profile": _profile("user"),
    "item_neighbors": _built_in(
        "item", ("neighbors", "neighbor_weights"), "The items most often clicked with this one"
    ),
    "item_profile": _profile("item"),
    "release": View(
        "release",
        tuple(LIVE),
        {"generation": "VARCHAR", "manifest": "VARCHAR"},
        "The pointer: one row, with channel = live",
    ),
}


def views_of(features: Sequence[Feature]) -> dict[str, View]:
    """The built-in views, whose profiles have the declared features too, and a view for each other counter."""
    views = dict(VIEWS)
    for entity in ("item", "user"):
        columns = {each.column: each.sql_type for each in features if each.entity == entity}
        if entity == "user":
            columns |= {each.counter_table: f"MAP(VARCHAR, {each.sql_type})" for each in features if each.is_by_user}
        profile = views[f"{entity}_profile"]
        views[f"{entity}_profile"] = replace(profile, features=profile.features | columns)
    for counter in shared_counters(features):
        parts = tuple(map(identifier_of, counter.key_parts))
        keys, values = ("generation", *sorted(parts)), {counter.column: counter.sql_type}
        views[counter.counter_table] = View(counter.counter_table, keys, values, ", ".join(counter.labels), parts)
    return views


def views_on(table: str, features: Sequence[Feature] = ()) -> dict[str, View]:
    return {name: view for name, view in views_of(features).items() if view.table == table}


def shared_counters(features: Sequence[Feature]) -> list[Feature]:
    """Those that are not by user. Each has a table and a view of its own, and servers hold it in memory."""
    return [feature for feature in features if feature.type == "counter" and not feature.is_by_user]
