"""Checking new or changed declarations against what the lake holds, before anything is built from them."""

import json
from difflib import get_close_matches

from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.settings import SETTINGS_FILE
from coclick.spec.declarations import invalid
from coclick.spec.features import identifier_of
from coclick.storage.lake import Lake
from coclick.storage.records import Fact
from coclick.tables.inputs import inputs_of
from coclick.tables.runner import write_table
from coclick.utils.digest import digest

FACT = "declarations"


def require_same_types(lake: Lake) -> None:
    """Servers go on sending the old type, and the logs that a field was read from may be gone."""
    stored = _recorded(lake).get("types", {})
    for feature in lake.catalog.features:
        if stored.get(feature.column, feature.type) != feature.type:
            file = feature.origin if feature.source == "sql" else SETTINGS_FILE
            raise CoclickError(
                f"{file} makes {feature.name} {feature.type}, but it was built as {stored[feature.column]}. To change "
                "its type, remove it, do `coclick run`, and declare it again. Nothing was built."
            )


def validate_declarations(lake: Lake) -> None:
    """Once for each change. The caller holds the build lock."""
    catalog, recorded = lake.catalog, _recorded(lake)
    queries = {table.name: digest(table.query) for table in catalog.tables.values() if table.file}
    features = digest([feature.model_dump() for feature in catalog.features])
    current = {"types": {each.column: each.type for each in catalog.features}, "features": features, "queries": queries}
    if current == recorded or not (recorded or catalog.features):
        return
    require_same_types(lake)
    require_attributes(lake)
    for day in sorted(lake.partitions["item_features"])[-1:]:
        for table in (
            catalog.tables[name] for name in queries if recorded.get("queries", {}).get(name) != queries[name]
        ):
            lake.discard([write_table(lake, table, day, inputs_of(lake, table, day))])
    lake.ledger.save(Fact(name=FACT, value=json.dumps(current)))


def require_attributes(lake: Lake) -> None:
    """The attributes that are declared, or that counters are keyed by, must be in the newest snapshots."""
    for entity in ("item", "user") if lake.partitions["clicks"] else ():
        _require_attributes(lake, entity)


def _require_attributes(lake: Lake, entity: str) -> None:
    log, catalog = f"{entity}s", lake.catalog
    attributes = [feature for feature in catalog.features if feature.source == log]
    keys = [
        (each, key.partition(".")[2]) for each in catalog.counters for key in each.by if key.startswith(f"{entity}.")
    ]
    if not attributes and not keys:
        return
    with connect(lake.settings) as engine:
        lake.expose(engine, log, sorted(lake.partitions[log])[-1:])
        categories, numbers = (
            {key for (key,) in engine.rows(f"SELECT DISTINCT unnest(map_keys({column})) FROM {log}")}
            for column in ("categories", "numbers")
        )

    def unknown(name: str) -> str:
        close = get_close_matches(name, categories | numbers, n=1)
        return f"the {log} have no attribute {name}" + (f" (did you mean {close[0]}?)" if close else "")

    known = {identifier_of(name).replace("_", "") for name in categories | numbers}
    for feature in attributes:
        if feature.name.replace("_", "") not in known:
            raise invalid(f"logs.{log}.{feature.type}", unknown(feature.origin))
    for counter, name in keys:
        if name not in categories:
            cause = f"{name} is a number; list it under logs.{log}.categorical" if name in numbers else unknown(name)
            raise invalid(f"features.counters.{counter.name}.by", cause)


def _recorded(lake: Lake) -> dict:
    return next((json.loads(fact.value) for fact in lake.ledger.all(Fact, Fact.name == FACT)), {})
