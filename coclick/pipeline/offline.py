"""The Feast offline store: Feast's point-in-time join, over lake features of only the requested days and ids.
A team's own sources are read as Feast's DuckDB store reads them.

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
from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec.feature_views import View, views_of
from coclick.spec.features import KEY_SEPARATOR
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
        views = {view.table: view for view in views_of(lake.catalog.features).values()}
        sources = {view.batch_source.name for view in feature_views if view.batch_source}
        tables = {name: _features(lake, views[name], entity_df) for name in sources & views.keys()}

        def read(source: Any, repository: str) -> Any:
            is_ours = source.name in tables
            return ibis.memtable(tables[source.name]) if is_ours else stock._read_data_source(source, repository)

        return get_historical_features_ibis(
            *(config, feature_views, feature_refs, entity_df, registry, project),
            data_source_reader=read,
            data_source_writer=stock._write_data_source,
            full_feature_names=full_feature_names,
            **options,
        )


def _features(lake: Lake, view: View, requests: pd.DataFrame) -> pa.Table:
    if missing := [key for key in view.keys if key not in requests]:
        raise CoclickError(f"entity_df has no column {missing[0]}. `generation` is the request's day, as YYYY-MM-DD.")
    table, generations = view.table, set(requests["generation"].astype(str))
    parts = [f"string_split(key, '{KEY_SEPARATOR}')[{slot}] AS {name}" for slot, name in enumerate(view.key_parts, 1)]
    columns = ", ".join(["*", *parts, *(f"counter AS {name}" for name in view.features if parts)])
    keys = ", ".join(f"{key}::VARCHAR AS {key}" for key in view.keys[1:])

    def stored(days: list[date]) -> str:
        return f"SELECT {columns} FROM ({scan_query(lake.catalog.schema(table), lake.paths(lake.select(table, days)))})"

    def query_for_day(day: date) -> str:
        requested = f"SELECT {keys} FROM requests WHERE generation::VARCHAR = '{day + DAY}'"
        if table == "user_features":
            return user_features.query_for_users(lake, day, requested)
        return f"FROM ({stored([day])}) SEMI JOIN ({requested}) USING ({', '.join(view.keys[1:])})"

    days = user_features.days_with_features(lake) if table == "user_features" else lake.partitions[table]
    queries = [stored([]), *(query_for_day(day) for day in days if str(day + DAY) in generations)]
    with connect(lake.settings) as engine:
        engine.connection.register("requests", requests[list(view.keys)])
        return engine.arrow(" UNION ALL ".join(f"({query})" for query in queries))
