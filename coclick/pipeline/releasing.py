"""Releases: a day's features are written as a new generation, and one move of the pointer makes them live."""

import itertools
import uuid
from datetime import date, timedelta
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.digest import digest
from coclick.online.layout import LIVE, VIEWS, LiveModel, Release, items_file, offline_folder
from coclick.online.store import OnlineStore
from coclick.progress import Stage, bar, counted
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Generation, PastRelease, now

if TYPE_CHECKING:
    from coclick.online.writer import FeastWriter

TABLES = ("item_features", "user_features")
ROWS_AT_ONCE = 2000

# How long a generation stays after it stops being live, for requests that read the pointer just before.
READER_GRACE = timedelta(minutes=10)


def publish_day(lake: Lake, day: date) -> Release:
    """Release a day's features with the live models, unless they are live already or a later day is."""
    stage, store = Stage("publish"), OnlineStore(lake.settings)
    with exclusive(lake.settings, "release"):
        _link_offline(lake)
        partitions = [lake.partitions[table][day] for table in TABLES]
        inputs = digest([partition.version for partition in partitions])
        live = store.live_release()
        if live and (
            live.day > day or lake.ledger.all(Generation, Generation.id == live.generation, Generation.inputs == inputs)
        ):
            return live

        generation = Generation(id=_new_id(day), day=day, inputs=inputs)
        lake.ledger.save(generation)
        writer = _writer(lake)
        with bar("Publishing", sum(partition.rows for partition in partitions)) as advance:
            for partition in partitions:
                for path in lake.paths([partition]):
                    for batch in pq.ParquetFile(path).iter_batches(ROWS_AT_ONCE):
                        for name, view in VIEWS.items():
                            if view.table == partition.table:
                                rows = batch.select([*view.keys[1:], *view.features]).to_pylist()
                                writer.write(name, ({**row, "generation": generation.id} for row in rows))
                        advance(len(batch))
        _write_items(lake, generation)
        release = _go_live(lake, writer, day, generation.id, live.models if live else {})
        _remove_old_generations(lake, store, release)
        store.flush()
    items, users = (partition.rows for partition in partitions)
    stage.done(f"{counted(items, 'item')} and {counted(users, 'user')} are live as release {release.id}")
    return release


def release_models(lake: Lake, models: dict[str, LiveModel]) -> Release:
    """Move the pointer to the live features with these models. The caller holds the release lock."""
    store = OnlineStore(lake.settings)
    live = store.live_release()
    assert live is not None
    release = _go_live(lake, _writer(lake), live.day, live.generation, models)
    store.flush()
    return release


def _writer(lake: Lake) -> "FeastWriter":
    from coclick.online.writer import FeastWriter  # Feast takes seconds to import

    return FeastWriter(lake.settings)


def _new_id(day: date) -> str:
    return f"{day}.{uuid.uuid4().hex[:8]}"


def _go_live(lake: Lake, writer: "FeastWriter", day: date, generation: str, models: dict[str, LiveModel]) -> Release:
    release = Release(id=_new_id(day), day=day, generation=generation, models=models, released_at=now())
    writer.write("release", [{**LIVE, "generation": generation, "manifest": release.model_dump_json()}])
    lake.ledger.save(PastRelease(id=release.id, generation=generation, manifest=release.model_dump(mode="json")))
    return release


def _write_items(lake: Lake, generation: Generation) -> None:
    sources = [pq.ParquetFile(path) for path in lake.paths(lake.select("item_features", [generation.day]))]
    columns = ["item_id", *VIEWS["item_neighbors"].features, *VIEWS["item_profile"].features]
    path = items_file(lake.settings, generation.id)
    path.parent.mkdir(parents=True, exist_ok=True)
    # One record batch, so that a server takes rows from it without copying the rest.
    items = pa.concat_tables(source.read(columns) for source in sources).combine_chunks()
    with pa.ipc.new_file(path, items.schema) as file:
        file.write_table(items)


def _link_offline(lake: Lake) -> None:
    """Feast's offline store reads a folder, so each table's current files are linked into one."""
    for table in TABLES:
        folder = offline_folder(lake.settings.home, table)
        folder.mkdir(parents=True, exist_ok=True)
        for partition in lake.select(table):
            for number, path in enumerate(lake.paths([partition])):
                link, draft = folder / f"{partition.day}.{number}.parquet", folder / "draft"
                if not (link.exists() and link.samefile(path)):
                    draft.unlink(missing_ok=True)
                    draft.hardlink_to(path)
                    draft.replace(link)


def _remove_old_generations(lake: Lake, store: OnlineStore, live: Release) -> None:
    """Keep the live generation, the one before it, and any that a request may still be reading."""
    releases = sorted(lake.ledger.all(PastRelease), key=lambda release: release.released_at)
    earlier = [release.generation for release in releases if release.generation != live.generation]
    kept = {live.generation, *earlier[-1:]}
    for release, successor in itertools.pairwise(releases):
        if successor.released_at > now() - READER_GRACE:
            kept.add(release.generation)
    for generation in lake.ledger.all(Generation, Generation.id.not_in(kept)):
        store.remove(generation.id)
        items_file(lake.settings, generation.id).unlink(missing_ok=True)
        with lake.ledger.transaction() as session:
            session.delete(generation)
