"""Every input of the models, built in or declared, as an expression on a row for each impression."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta

from coclick.engines.duckdb import Engine, connect
from coclick.spec.features import TIME_FEATURES, Feature
from coclick.spec.queries import literal
from coclick.storage.lake import Lake

MAPS = {"categories": "categorical", "numbers": "numeric"}


@dataclass(frozen=True)
class Input:
    name: str
    entity: str
    type: str
    source: str
    column: str
    sql: str
    feature: Feature | None = None  # None for one that every home has


def inputs_of(lake: Lake, days: list[date]) -> list[Input]:
    """The attributes are those that any of the days has."""
    built_in = [
        ("user_id", "user", "categorical", "page_views"),
        ("item_id", "item", "categorical", "page_views"),
        ("position", "impression", "numeric", "page_views"),
        ("query", "request", "text", "page_views"),
        ("candidates", "request", "sequence", "candidates"),
        ("history", "user", "sequence", "clicks"),
        ("history_times", "user", "sequence", "clicks"),
        ("context", "user", "sequence", "page_views"),
        ("neighbors", "item", "sequence", "graph"),
        *(
            (f"{entity}_{statistic}", entity, "numeric", "counts")
            for entity in ("item", "user")
            for statistic in ("impressions", "clicks", "ctr")
        ),
    ]
    inputs = [Input(name, entity, kind, source, name, name) for name, entity, kind, source in built_in]
    times = {"hour": "hour(event_time)", "weekday": "isodow(event_time)"}
    declared = [
        Input(each.name, each.entity, each.type, _source(each), each.column, times[each.name], each)
        for each in TIME_FEATURES
    ] + [
        Input(each.name, each.entity, each.type, _source(each), each.column, each.column, each)
        for each in lake.catalog.features
    ]
    return inputs + _attributes(lake, days, {each.column for each in inputs + declared}) + declared


def expose_impressions(engine: Engine, lake: Lake, day: date, step: int = 1) -> None:
    """The view `impressions`: every `step`th page of the day, with the items' features that its requests saw."""
    lake.expose(engine, "samples", [day])
    lake.expose(engine, "item_features", [day - timedelta(days=1)])
    lists = {"item_ids": "item_id", "positions": "position", "labels": "label"}
    lists |= {each.column: each.column for each in lake.catalog.features if each.entity == "impression"}
    engine.run(f"""
        CREATE OR REPLACE VIEW impressions AS
        FROM (
            SELECT * EXCLUDE ({", ".join(lists)}), {", ".join(f"unnest({old}) AS {new}" for old, new in lists.items())}
            FROM samples WHERE hash(request_id) % {step} = 0
        )
        LEFT JOIN (SELECT * EXCLUDE (day) FROM item_features) USING (item_id)""")


def _source(feature: Feature) -> str:
    if feature.by:
        return f"by {', '.join(feature.by)}"
    return feature.origin if feature.source == "sql" else feature.source


def _attributes(lake: Lake, days: list[date], taken: set[str]) -> list[Input]:
    """Those that need no declaration. `item_brand` is `item_categories.brand` if another column has its name."""
    attributes = []
    with connect(lake.settings) as engine:
        for entity, table, offset in (("item", "item_features", 1), ("user", "samples", 0)):
            lake.expose(engine, table, [day - timedelta(days=offset) for day in days])
            for name in MAPS:
                keys = engine.rows(f"SELECT DISTINCT unnest(map_keys({entity}_{name})) FROM {table} ORDER BY 1")
                attributes += [(entity, name, key) for (key,) in keys]
    uses = Counter([*taken, *(f"{entity}_{key}" for entity, _, key in attributes)])
    return [
        Input(
            name=key,
            entity=entity,
            type=MAPS[name],
            source=f"{entity}s",
            column=f"{entity}_{key}" if uses[f"{entity}_{key}"] == 1 else f"{entity}_{name}.{key}",
            sql=f"map_extract_value({entity}_{name}, {literal(key)})",
        )
        for entity, name, key in attributes
    ]
