"""Writing a day's features as a generation: rows in the online store, and a file of the items."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING

from coclick.errors import Unavailable
from coclick.features import USER_FEATURES
from coclick.features.users import features_basis, features_version
from coclick.online.items import write_items
from coclick.online.layout import items_file
from coclick.online.shelf import Shelf
from coclick.online.store import OnlineStore
from coclick.progress import bar
from coclick.release.feast_repo import feast_config, repository
from coclick.slow_imports import import_without
from coclick.storage.computing import write_table
from coclick.storage.lake import Lake
from coclick.storage.records import Generation, Partition

if TYPE_CHECKING:
    from coclick.online.publisher import Publisher


def new_id(day: date) -> str:
    return f"{day}.{uuid.uuid4().hex[:8]}"


def open_publisher(store: OnlineStore) -> "Publisher":
    publisher = import_without("coclick.online.publisher", "torch")
    return publisher.Publisher(store, feast_config(store), repository(store.settings))


def write_generation(lake: Lake, store: OnlineStore, day: date) -> Generation:
    with ThreadPoolExecutor(1) as aside:
        coming = aside.submit(write_table, lake, USER_FEATURES, day, USER_FEATURES.inputs(lake, day))
        import_without("coclick.online.publisher", "torch")  # Feast takes seconds, and the query need not wait
    users = coming.result()
    try:
        return write_tables(lake, store, lake.partitions["item_features"][day], users)
    finally:
        lake.discard([users])


def write_tables(lake: Lake, store: OnlineStore, items: Partition, users: Partition) -> Generation:
    day, rows = items.day, items.rows + users.rows
    generation = Generation(new_id(day), day, features_version(lake, day), features_basis(lake, day), rows)
    store.prepare()
    publisher = open_publisher(store)
    publisher.make_tables()
    lake.ledger.save(generation)
    try:
        store.start_count(generation.id)
        with bar("Publishing", rows) as advance, ThreadPoolExecutor(1) as aside:
            item_file = aside.submit(write_items, lake.paths([items]), items_file(lake.settings, generation.id))
            for partition in (items, users):
                publisher.publish(partition.table, lake.paths([partition]), generation.id, advance)
            item_file.result()
    except Exception:
        # A store that has filled up takes no live clicks until this is gone. If it is down, the next run does it.
        with suppress(Unavailable):
            remove_generation(lake, store, generation)
        raise
    return generation


def remove_generation(lake: Lake, store: OnlineStore, generation: Generation) -> None:
    items = items_file(lake.settings, generation.id)
    for path in [items, *items.parent.glob(f".{items.name}*")]:
        Shelf(lake.settings).discard(path)
    store.remove(generation.id)
    with lake.ledger.transaction() as session:
        session.delete(session.merge(generation))
