"""Stock Feast, used the usual way on the same tables and the same kind of store: plain keys, and `materialize`."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, Map, String

from benchmarks.serving.features import DAY
from coclick.engines.duckdb import connect
from coclick.feature_repo.definitions import feast_type
from coclick.online import open_store
from coclick.settings import Settings
from coclick.spec.feature_views import VIEWS
from coclick.spec.queries import literal
from coclick.storage.lake import Lake

# Stock `materialize` fails on a map of numbers, so it gets each attribute as a column, which is also faster for it.
ATTRIBUTES = {
    "user_profile": {"plan": ("user_categories", String), "age": ("user_numbers", Float64)},
    "item_profile": {
        "brand": ("item_categories", String),
        "category": ("item_categories", String),
        "price": ("item_numbers", Float64),
    },
}
FEATURES = {
    view: {name: feast_type(kind) for name, kind in VIEWS[view].features.items() if feast_type(kind) != Map}
    | {name: dtype for name, (_, dtype) in ATTRIBUTES.get(view, {}).items()}
    for view in VIEWS
    if view != "release"
}
USER = [f"{view}:{name}" for view in ("user_behaviour", "user_profile") for name in FEATURES[view]]
NEIGHBORS = ["item_neighbors:neighbors"]
ITEM = [*NEIGHBORS, *(f"item_profile:{name}" for name in FEATURES["item_profile"])]

# Takes features and entities, and returns columns of values.
Reader = Callable[[list[str], dict[str, list[str]]], dict[str, list[Any]]]


def repository(settings: Settings) -> Path:
    return settings.home / "stock"


def write_sources(settings: Settings) -> None:
    repository(settings).mkdir()
    with connect(settings) as engine:
        for view, attributes in ATTRIBUTES.items():
            table, columns = (
                VIEWS[view].table,
                [f"{map_column}['{name}'] AS {name}" for name, (map_column, _) in attributes.items()],
            )
            Lake(settings).expose(engine, table)
            flat = f"SELECT COLUMNS(c -> c NOT SIMILAR TO '.*_(categories|numbers)'), {', '.join(columns)} FROM {table}"
            engine.run(f"COPY ({flat}) TO {literal(repository(settings) / f'{table}.parquet')}")


def apply(settings: Settings) -> FeatureStore:
    folder = repository(settings)
    online = open_store(settings).features.feast_config()
    online |= {"path": str(folder / "online.db")} if online["type"] == "sqlite" else {}
    config = {"project": "stock", "provider": "local", "entity_key_serialization_version": 3, "online_store": online}
    config |= {"offline_store": {"type": "duckdb"}, "registry": {"path": "registry.db", "cache_ttl_seconds": 0}}
    (folder / "feature_store.yaml").write_text(yaml.safe_dump(config))
    entities = {key: Entity(name=key, join_keys=[key], value_type=ValueType.STRING) for key in ("user_id", "item_id")}
    sources = {
        table: FileSource(name=table, path=str(folder / f"{table}.parquet"), timestamp_field="valid_from")
        for table in ("user_features", "item_features")
    }
    views = [
        FeatureView(
            name=name,
            entities=[entities[VIEWS[name].keys[1]]],
            schema=[Field(name=feature, dtype=dtype) for feature, dtype in features.items()],
            source=sources[VIEWS[name].table],
        )
        for name, features in FEATURES.items()
    ]
    store = FeatureStore(str(folder))
    store.apply([*entities.values(), *views])
    return store


def materialize(settings: Settings) -> None:
    apply(settings).materialize(settings.start_of(DAY), datetime.now(UTC))


def lookup(read: Reader, user: str, items: list[str]) -> dict[str, list[str]]:
    """Three reads, the fewest that two hops allow. Returns the neighbours, to show that both sides did the same."""
    (history,) = read(USER, {"user_id": [user]})["history"]
    ids = list(dict.fromkeys([*history, *items]))
    neighbors = dict(zip(ids, read(ITEM, {"item_id": ids})["neighbors"], strict=True))
    second_hop = list({item for click in history for item in neighbors[click]} - neighbors.keys())
    return neighbors | dict(zip(second_hop, read(NEIGHBORS, {"item_id": second_hop})["neighbors"], strict=True))
