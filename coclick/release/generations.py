"""Writing a day's features as a generation: rows in the online store, and the files that servers hold in memory."""

import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from coclick.errors import Unavailable
from coclick.online.base import OnlineStore, Rows
from coclick.release.artifact_store import ArtifactStore
from coclick.release.counter_file import write_counters
from coclick.release.feast_repo import feast_config, repository
from coclick.release.item_file import write_items
from coclick.release.manifest import counters_file, items_file
from coclick.spec.feature_views import shared_counters, views_on
from coclick.spec.features import Feature
from coclick.spec.schemas import arrow_type
from coclick.storage.lake import Lake
from coclick.storage.locks import require_locks
from coclick.storage.records import Generation, Partition
from coclick.tables.inputs import inputs_of
from coclick.tables.runner import write_table
from coclick.tables.user_features import features_lineage, features_version
from coclick.utils.imports import import_without
from coclick.utils.progress import progress_bar

if TYPE_CHECKING:
    from coclick.feature_repo.publisher import Publisher


def new_id(day: date) -> str:
    return f"{day}.{uuid.uuid4().hex[:8]}"


def open_publisher(store: OnlineStore) -> Publisher:
    publisher = import_without("coclick.feature_repo.publisher", "torch")
    return publisher.Publisher(store, feast_config(store), repository(store.settings))


def built_features(lake: Lake, day: date, features: Sequence[Feature]) -> list[Feature]:
    """Those that the day's tables have. A lost release can be published again before a new declaration is built."""

    def is_built(feature: Feature) -> bool:
        if feature.entity == "item":
            schemas = list(map(pq.read_schema, lake.paths(lake.select("item_features", [day]))[:1]))
            stored = {field.name: field.type for schema in schemas for field in schema}
            return stored.get(feature.column) == arrow_type(feature.sql_type)
        if feature in shared_counters(features):
            paths = lake.paths(lake.select(feature.counter_table, [day]))
            firsts = (next(pq.ParquetFile(path).iter_batches(1, columns=["counter"]), None) for path in paths)
            return bool(paths) and all(len(row["counter"][0]) == len(feature.labels) for row in firsts if row)
        return True

    return list(filter(is_built, features))


def write_feature_file(lake: Lake, path: Path, generation: str, items: Partition, features: Sequence[Feature]) -> None:
    """`path` is the generation's item file or its counter file."""
    if path == items_file(lake.settings, generation):
        write_items(lake.paths([items]), path, features)
    elif counters := shared_counters(features):
        write_counters({each.name: lake.paths(lake.select(each.counter_table, [items.day])) for each in counters}, path)


def write_generation(lake: Lake, store: OnlineStore, day: date) -> Generation:
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            write_table,
            lake,
            lake.catalog.tables["user_features"],
            day,
            inputs_of(lake, lake.catalog.tables["user_features"], day),
        )
        import_without("coclick.feature_repo.publisher", "torch")  # overlap Feast's slow import with the query
    users = future.result()
    try:
        return write_tables(lake, store, lake.partitions["item_features"][day], users)
    finally:
        lake.discard([users])


def write_tables(lake: Lake, store: OnlineStore, items: Partition, users: Partition) -> Generation:
    day, features = items.day, built_features(lake, items.day, lake.catalog.features)
    partitions = [items, users, *(lake.partitions[each.counter_table][day] for each in shared_counters(features))]
    rows = sum(partition.rows for partition in partitions)
    generation = Generation(new_id(day), day, features_version(lake, day), features_lineage(lake, day), rows)
    store.features.prepare()
    publisher = open_publisher(store)
    publisher.create_tables(features)
    lake.ledger.save(generation)
    try:
        store.features.write([Rows.empty(generation.id)])
        with progress_bar("Publishing", rows) as advance, ThreadPoolExecutor(1) as executor:
            sources = {partition.table: lake.paths([partition]) for partition in partitions}
            files = [
                executor.submit(write_feature_file, lake, path, generation.id, items, features)
                for path in _files_of(lake, generation)
            ]
            for table, paths in sources.items():
                publisher.publish(views_on(table, features), paths, generation.id, advance)
            for file in files:
                file.result()
    except Exception:
        # A full store rejects live clicks until this is removed. If the store is down, the next run removes it.
        with suppress(Unavailable):
            remove_generation(lake, store, generation)
        raise
    return generation


def remove_generation(lake: Lake, store: OnlineStore, generation: Generation) -> None:
    require_locks(lake.settings)
    for file in _files_of(lake, generation):
        for path in [file, *file.parent.glob(f".{file.name}*")]:
            ArtifactStore(lake.settings).discard(path)
    store.features.delete_generation(generation.id)
    with lake.ledger.transaction() as session:
        session.delete(session.merge(generation))


def _files_of(lake: Lake, generation: Generation) -> list[Path]:
    return [items_file(lake.settings, generation.id), counters_file(lake.settings, generation.id)]
