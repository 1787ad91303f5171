"""Writing a day's features as a generation: rows in the online store, and a file of the items."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING

from coclick.errors import Unavailable
from coclick.online.base import OnlineStore, Rows
from coclick.release.artifact_store import ArtifactStore
from coclick.release.feast_repo import feast_config, repository
from coclick.release.item_file import write_items
from coclick.release.manifest import items_file
from coclick.storage.lake import Lake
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


def open_publisher(store: OnlineStore) -> "Publisher":
    publisher = import_without("coclick.feature_repo.publisher", "torch")
    return publisher.Publisher(store, feast_config(store), repository(store.settings))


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
    day, rows = items.day, items.rows + users.rows
    generation = Generation(new_id(day), day, features_version(lake, day), features_lineage(lake, day), rows)
    store.features.prepare()
    publisher = open_publisher(store)
    publisher.create_tables()
    lake.ledger.save(generation)
    try:
        store.features.write([Rows.empty(generation.id)])
        with progress_bar("Publishing", rows) as advance, ThreadPoolExecutor(1) as executor:
            item_file = executor.submit(write_items, lake.paths([items]), items_file(lake.settings, generation.id))
            for partition in (items, users):
                publisher.publish(partition.table, lake.paths([partition]), generation.id, advance)
            item_file.result()
    except Exception:
        # A full store rejects live clicks until this is removed. If the store is down, the next run removes it.
        with suppress(Unavailable):
            remove_generation(lake, store, generation)
        raise
    return generation


def remove_generation(lake: Lake, store: OnlineStore, generation: Generation) -> None:
    items = items_file(lake.settings, generation.id)
    for path in [items, *items.parent.glob(f".{items.name}*")]:
        ArtifactStore(lake.settings).discard(path)
    store.features.delete_generation(generation.id)
    with lake.ledger.transaction() as session:
        session.delete(session.merge(generation))
