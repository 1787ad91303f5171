"""Stock Feast, used the usual way on the same tables and the same kind of store: plain keys, and `materialize`."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType

from benchmarks.serving.features import DAY
from coclick.feature_repo.definitions import TYPES
from coclick.online.layout import VIEWS
from coclick.online.store import OnlineStore
from coclick.settings import Settings
from coclick.storage.lake import Lake

NAMES = [name for name in VIEWS if name != "release"]
USER = [f"{view}:{name}" for view in ("user_behaviour", "user_profile") for name in VIEWS[view].features]
NEIGHBORS = ["item_neighbors:neighbors"]
ITEM = [*NEIGHBORS, *(f"item_profile:{name}" for name in VIEWS["item_profile"].features)]

# Features and entities to columns of values.
Reader = Callable[[list[str], dict[str, list[str]]], dict[str, list[Any]]]


def repository(settings: Settings) -> Path:
    return settings.home / "stock"


def apply(settings: Settings) -> FeatureStore:
    folder, lake = repository(settings), Lake(settings)
    folder.mkdir(exist_ok=True)
    online = OnlineStore(settings).feast_config()
    online |= {"path": str(folder / "online.db")} if online["type"] == "sqlite" else {}
    config = {"project": "stock", "provider": "local", "entity_key_serialization_version": 3, "online_store": online}
    config |= {"offline_store": {"type": "duckdb"}, "registry": {"path": "registry.db", "cache_ttl_seconds": 0}}
    (folder / "feature_store.yaml").write_text(yaml.safe_dump(config))
    entities = {key: Entity(name=key, join_keys=[key], value_type=ValueType.STRING) for key in ("user_id", "item_id")}
    sources = {
        table: FileSource(name=table, path=str(lake.paths(lake.select(table))[0]), timestamp_field="valid_from")
        for table in ("user_features", "item_features")
    }
    views = [
        FeatureView(
            name=name,
            entities=[entities[VIEWS[name].keys[1]]],
            schema=[Field(name=feature, dtype=TYPES[feature]) for feature in VIEWS[name].features],
            source=sources[VIEWS[name].table],
        )
        for name in NAMES
    ]
    store = FeatureStore(str(folder))
    store.apply([*entities.values(), *views])
    return store


def materialize(settings: Settings) -> None:
    apply(settings).materialize(settings.start_of(DAY), datetime.now(UTC))


def lookup(read: Reader, user: str, items: list[str]) -> dict[str, list[str]]:
    """Three reads, the fewest that two hops allow. Gives the neighbours, to show that both sides did the same."""
    (history,) = read(USER, {"user_id": [user]})["history"]
    ids = list(dict.fromkeys([*history, *items]))
    neighbors = dict(zip(ids, read(ITEM, {"item_id": ids})["neighbors"], strict=True))
    further = list({item for click in history for item in neighbors[click]} - neighbors.keys())
    return neighbors | dict(zip(further, read(NEIGHBORS, {"item_id": further})["neighbors"], strict=True))
