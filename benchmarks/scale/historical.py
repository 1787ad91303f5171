"""The baseline for a day's samples: stock Feast joins the same user features to the same pages.

Writing its source, the previous day's snapshot of all users, is not timed, and it computes no labels.
"""

import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType

from coclick.engines.duckdb import connect
from coclick.feature_repo.definitions import feast_type
from coclick.settings import Settings
from coclick.spec.queries import literal
from coclick.spec.schemas import SCHEMAS
from coclick.spec.tables import TABLES
from coclick.storage.lake import Lake
from coclick.tables.inputs import inputs_of
from coclick.tables.runner import write_table

FEATURES = ["history", "history_times", "context", "user_impressions", "user_clicks", "user_ctr"]


def write_source(lake: Lake, day: date, folder: Path) -> None:
    snapshot = write_table(lake, TABLES["user_features"], day, inputs_of(lake, TABLES["user_features"], day))
    (folder / "users").mkdir()
    for number, path in enumerate(lake.paths([snapshot])):
        (folder / "users" / f"{number}.parquet").hardlink_to(path)
    lake.discard([snapshot])


def join(settings: Settings, day: date, folder: Path) -> dict[str, Any]:
    config = {"project": "stock", "provider": "local", "registry": str(folder / "registry.db"), "online_store": None}
    store = FeatureStore(config=RepoConfig(**config, offline_store="duckdb", entity_key_serialization_version=3))
    user = Entity(name="user_id", value_type=ValueType.STRING)
    view = FeatureView(
        name="users",
        entities=[user],
        ttl=timedelta(days=1),
        schema=[Field(name=name, dtype=feast_type(SCHEMAS["user_features"][name])) for name in ["user_id", *FEATURES]],
        source=FileSource(path=str(folder / "users" / "*.parquet"), timestamp_field="valid_from"),
    )
    store.apply([user, view])
    lake, started = Lake(settings), time.perf_counter()
    pages = pq.read_table(lake.paths(lake.select("pages", [day])), columns=["request_id", "user_id", "event_time"])
    requests = pages.to_pandas().rename(columns={"event_time": "event_timestamp"})
    joined = store.get_historical_features(requests, [f"users:{name}" for name in FEATURES])
    pq.write_table(joined.to_arrow(), folder / "joined.parquet")
    return {"seconds": round(time.perf_counter() - started, 2)}


def assert_equal_to_samples(lake: Lake, day: date, folder: Path) -> None:
    digest = "SELECT count(*), sum(hash(request_id, coalesce(history, []), coalesce(context, []), user_ctr)) FROM "
    with connect(lake.settings) as engine:
        lake.expose(engine, "samples", [day])
        assert engine.row(digest + "samples") == engine.row(digest + literal(folder / "joined.parquet"))
