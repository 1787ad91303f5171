"""The Feast offline store: Feast's point-in-time join, over lake features of only the requested days and ids.

Do not move or rename this module: the feature_store.yaml of existing homes names it.
"""

from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal

import ibis
import pandas as pd
import pyarrow as pa
from feast.infra.offline_stores import duckdb as stock
from feast.infra.offline_stores.ibis import get_historical_features_ibis

from coclick.engines.duckdb import connect
from coclick.engines.sql import scan_query
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.tables import user_features

DAY = timedelta(days=1)


class LakeOfflineStoreConfig(stock.DuckDBOfflineStoreConfig):
    type: Literal["coclick.pipeline.offline.LakeOfflineStore"] = "coclick.pipeline.offline.LakeOfflineStore"
    home: Path


class LakeOfflineStore(stock.DuckDBOfflineStore):
    @staticmethod
    def get_historical_features(
        config: Any,
        feature_views: list[Any],
        feature_refs: list[str],
        entity_df: pd.DataFrame,
        registry: Any,
        project: str,
        full_feature_names: bool = False,
        **options: Any,
    ) -> Any:
        lake = Lake(Settings.load(config.repo_path / config.offline_store.home))
        tables = {name: _features(lake, name, entity_df) for name in {view.batch_source.name for view in feature_views}}
        return get_historical_features_ibis(
            *(config, feature_views, feature_refs, entity_df, registry, project),
            data_source_reader=lambda data_source, repository: ibis.memtable(tables[data_source.name]),
            data_source_writer=stock._write_data_source,
            full_feature_names=full_feature_names,
            **options,
        )


def _features(lake: Lake, table: str, requests: pd.DataFrame) -> pa.Table:
    is_users = table == "user_features"
    key, generations = "user_id" if is_users else "item_id", set(requests["generation"].astype(str))

    def query_for_day(day: date) -> str:
        requested_ids = f"SELECT {key}::VARCHAR AS {key} FROM requests WHERE generation::VARCHAR = '{day + DAY}'"
        if is_users:
            return user_features.query_for_users(lake, day, requested_ids)
        return f"FROM ({scan_query(lake.catalog.schema(table), lake.paths(lake.select(table, [day])))}) WHERE {key} IN ({requested_ids})"

    days = user_features.days_with_features(lake) if is_users else lake.partitions[table]
    queries = [
        scan_query(lake.catalog.schema(table), []),
        *(query_for_day(day) for day in days if str(day + DAY) in generations),
    ]
    with connect(lake.settings) as engine:
        engine.connection.register("requests", requests[["generation", key]])
        return engine.arrow(" UNION ALL ".join(f"({query})" for query in queries))
