"""Stock Feast, in its fastest setup: the DuckDB offline store, and one view for each entity."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.data_format import ParquetFormat
from feast.types import Array, Float64, Int64, String

FEATURES = {
    "user": {"history": Array(String), "history_times": Array(Int64), "context": Array(Array(String)), "plan": String},
    "item": {"neighbors": Array(String), "neighbor_weights": Array(Int64), "price": Float64}
    | dict.fromkeys(["category", "brand", "style"], String),
}
STATISTICS = {"impressions": Int64, "clicks": Int64, "ctr": Float64}
INPUTS = {"user": ["history", "user_ctr", "plan"], "item": ["item_ctr", "category", "brand", "style", "price"]}


def apply(home: Path) -> FeatureStore:
    config = RepoConfig(
        project="usual",
        provider="local",
        registry=str(home / "registry.db"),
        online_store={"type": "sqlite", "path": str(home / "online.db")},
        offline_store={"type": "duckdb"},
        entity_key_serialization_version=3,
    )
    store, objects = FeatureStore(config=config), []
    for name, features in FEATURES.items():
        entity = Entity(name=f"{name}_id", value_type=ValueType.STRING)
        dtypes = features | {f"{name}_{statistic}": dtype for statistic, dtype in STATISTICS.items()}
        path = str(home / f"{name}_features")
        source = FileSource(name=name, path=path, file_format=ParquetFormat(), timestamp_field="valid_from")
        schema = [Field(name=feature, dtype=dtype) for feature, dtype in dtypes.items()]
        objects += [entity, FeatureView(name=name, entities=[entity], schema=schema, source=source, ttl=timedelta(1))]
    store.apply(objects)
    return store


def training_set(store: FeatureStore, rows: pd.DataFrame) -> tuple[pa.Table, pa.Table]:
    """Pages with user features, and rows with item features, so that a history is not fetched for every row."""
    pages = rows[["request_id", "user_id", "query", "event_timestamp"]].drop_duplicates("request_id")
    users, items = (
        store.get_historical_features(entities, [f"{view}:{name}" for name in INPUTS[view]]).to_arrow()
        for view, entities in {"user": pages, "item": rows.drop(columns=["user_id", "query"])}.items()
    )
    return users, items


def materialize(store: FeatureStore, day: date) -> None:
    midnight = datetime.combine(day + timedelta(days=1), time(), UTC)
    store.materialize(midnight - timedelta(hours=1), midnight + timedelta(hours=1))
