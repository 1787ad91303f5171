"""Releases: a day's features are written as a new generation, and one move of the pointer makes them live."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Any

from coclick.digest import digest
from coclick.errors import CoclickError, Unavailable
from coclick.online import open_store
from coclick.online.items import write_items
from coclick.online.layout import LiveModel, Release, items_file, offline_folder
from coclick.online.shelf import Shelf
from coclick.online.store import OnlineStore
from coclick.progress import Stage, bar, counted, log
from coclick.storage.files import replacing
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Generation, PastRelease, now

TABLES = ("item_features", "user_features")


def publish_day(lake: Lake, day: date) -> Release:
    """Release a day's features with the live models, unless they or a later day's are live, or were rolled back."""
    stage, store = Stage("publish"), open_store(lake.settings)
    with exclusive(lake.settings, "release"):
        link_offline(lake)
        live, last = standing(lake, store)
        if last and not live and inputs_of(lake, day) in last.withdrawn.values():
            day = last.day  # a store that was emptied gets what the rollback restored
        if live and not is_due(lake, live, day):
            if inputs_of(lake, day) in live.withdrawn.values():
                log.info("The features of %s were rolled back, and stay so until they change.", day)
            return live

        generation = Generation(id=_new_id(day), day=day, inputs=inputs_of(lake, day))
        lake.ledger.save(generation)
        rows = _write_generation(lake, store, generation)
        models, previous = last.models if last else {}, live and live.generation
        era = last.era + (not live) if last else 0
        release = go_live(lake, store, last, day, generation=generation.id, models=models, previous=previous, era=era)
        remove_old_generations(lake, store, release)
        # Live clicks are kept for as long as the logs may come late with them, and a rollback may need them.
        oldest = min(day, live.day if live else day) - timedelta(days=lake.settings.logs.late_days)
        store.drop_clicks(before=int(lake.settings.end_of(oldest).timestamp()) * 10**6)
    stage.done(f"{counted(rows[0], 'item')} and {counted(rows[1], 'user')} are live as release {release.id}")
    return release


def release_models(lake: Lake, models: dict[str, LiveModel], **parts: Any) -> Release:
    """Move the pointer to the live features with these models. The caller holds the release lock."""
    store = open_store(lake.settings)
    live, _ = standing(lake, store)
    if not live:
        raise Unavailable(f"The online store {store.name} has lost the live release. `coclick run` publishes it again.")
    return go_live(
        lake, store, live, **live.model_dump(include={"day", "generation", "previous"}), models=models, **parts
    )


def inputs_of(lake: Lake, day: date) -> str:
    return digest([partition.version for table in TABLES for partition in lake.select(table, [day])])


def is_due(lake: Lake, live: Release, day: date) -> bool:
    inputs = inputs_of(lake, day)
    is_live = lake.ledger.all(Generation, Generation.id == live.generation, Generation.inputs == inputs)
    return day >= live.day and not is_live and inputs not in live.withdrawn.values()


def past_releases(lake: Lake) -> list[Release]:
    """Oldest first."""
    releases = (Release.model_validate(past.manifest) for past in lake.ledger.all(PastRelease))
    return sorted(releases, key=lambda release: release.released_at)


def standing(lake: Lake, store: OnlineStore) -> tuple[Release | None, Release | None]:
    """The live release, and the last one made. A store that is new, emptied or behind the ledger has none live."""
    live, releases = store.live_release(), past_releases(lake)
    last = next(reversed(releases), None)
    if last:  # the home's disk may be new, and the settings may name object storage for the first time
        Shelf(lake.settings).get(last)
        Shelf(lake.settings).put(last)
    known = {each.id for each in lake.ledger.all(Generation)} | {release.generation for release in releases}
    if live and live.generation not in known:
        raise CoclickError(
            f"The online store {store.name} holds release {live.id}, which is not in this ledger: another home "
            "publishes there, or the ledger is older than the store. Name another Redis database, or empty the store."
        )
    if live and (not last or live.released_at > last.released_at):
        _record(lake, live)  # its maker was killed just after moving the pointer
        return live, live
    return (live if live and last and live.id == last.id else None), last


def go_live(lake: Lake, store: OnlineStore, last: Release | None, day: date, **parts: Any) -> Release:
    """Move the pointer. The generation that it leaves is kept, for servers that are still loading the new one."""
    kept = {parts["generation"], parts["previous"]} - {None}
    if last and last.era == parts.get("era", last.era):
        kept |= set(last.kept) if last.generation == parts["generation"] else {last.generation}
    # Releases are ordered by their times, whatever this host's clock says.
    released_at = max(now(), last.released_at + timedelta(microseconds=1)) if last else now()
    parts = (last.model_dump(include={"withdrawn", "era", "erasures"}) if last else {}) | parts
    release = Release(id=_new_id(day), day=day, released_at=released_at, kept=sorted(kept), **parts)
    Shelf(lake.settings).get(release)
    Shelf(lake.settings).put(release)
    store.point_to(release)
    _record(lake, release)
    return release


def link_offline(lake: Lake) -> None:
    """Feast's offline store reads a folder, so each table's current files are linked into one."""
    for table in TABLES:
        folder = offline_folder(lake.settings.home, table)
        links = {
            folder / f"{partition.day}.{number}.parquet": path
            for partition in lake.select(table)
            for number, path in enumerate(lake.paths([partition]))
        }
        for link, path in links.items():
            if not (link.exists() and link.samefile(path)):
                with replacing(link) as draft:
                    draft.hardlink_to(path)
        for link in set(folder.glob("*.parquet")) - links.keys():
            link.unlink()


def remove_old_generations(lake: Lake, store: OnlineStore, live: Release) -> None:
    """Keep the live generation, the one before it, and any that a request may still be reading."""
    releases = past_releases(lake)
    grace = timedelta(minutes=lake.settings.retention.generation_minutes)
    earlier = [release.generation for release in releases if release.generation != live.generation]
    kept = {live.generation, *live.kept, *earlier[-1:]}
    for release, successor in itertools.pairwise(releases):
        if successor.released_at > now() - grace:
            kept.add(release.generation)
    for generation in lake.ledger.all(Generation):
        if generation.id not in kept:
            # The file goes first: a generation without it cannot be rolled back to.
            items = items_file(lake.settings, generation.id)
            for path in [items, *items.parent.glob(f".{items.name}*")]:
                Shelf(lake.settings).discard(path)
            store.remove(generation.id)
            with lake.ledger.transaction() as session:
                session.delete(generation)


def _write_generation(lake: Lake, store: OnlineStore, generation: Generation) -> list[int]:
    from coclick.online.publisher import Publisher  # Feast takes seconds to import

    publisher, partitions = Publisher(store), [lake.partitions[table][generation.day] for table in TABLES]
    rows = [partition.rows for partition in partitions]
    with bar("Publishing", sum(rows)) as advance, ThreadPoolExecutor(1) as aside:
        items = aside.submit(write_items, lake.paths(partitions[:1]), items_file(lake.settings, generation.id))
        for partition in partitions:
            publisher.publish(partition.table, lake.paths([partition]), generation.id, advance)
        items.result()
    return rows


def _record(lake: Lake, release: Release) -> None:
    manifest = release.model_dump(mode="json")
    lake.ledger.save(
        PastRelease(id=release.id, generation=release.generation, manifest=manifest, released_at=release.released_at)
    )


def _new_id(day: date) -> str:
    return f"{day}.{uuid.uuid4().hex[:8]}"
