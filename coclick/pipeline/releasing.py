"""Releases: a day's features are written as a new generation, and one move of the pointer makes them live."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Any

from coclick.errors import CoclickError, Unavailable
from coclick.features import USER_FEATURES
from coclick.features.users import features_version
from coclick.online import open_store
from coclick.online.items import write_items
from coclick.online.layout import LiveModel, Release, items_file
from coclick.online.shelf import Shelf
from coclick.online.store import OnlineStore
from coclick.progress import Stage, bar, counted, log
from coclick.slow_imports import import_without
from coclick.storage.computing import write_table
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Generation, Partition, PastRelease, now


def publish_day(lake: Lake, day: date) -> Release:
    """Release a day's features with the live models, unless they or a later day's are live, or were rolled back."""
    stage, store = Stage("publish"), open_store(lake.settings)
    with exclusive(lake.settings, "release"):
        live, last = standing(lake, store)
        if last and not live and features_version(lake, day) in last.withdrawn.values():
            day = last.day  # a store that was emptied gets what the rollback restored
        if live and not is_due(lake, live, day):
            if features_version(lake, day) in live.withdrawn.values():
                log.info("The features of %s were rolled back, and stay so until they change.", day)
            return live

        generation = Generation(id=_new_id(day), day=day, inputs=features_version(lake, day))
        lake.ledger.save(generation)
        items, users = _write_features(lake, store, generation)
        models, previous = last.models if last else {}, live and live.generation
        era = last.era + (not live) if last else 0
        release = go_live(lake, store, last, day, generation=generation.id, models=models, previous=previous, era=era)
        remove_old_generations(lake, store, release)
        # Live clicks are kept for as long as the logs may come late with them, and a rollback may need them.
        oldest = min(day, live.day if live else day) - timedelta(days=lake.settings.logs.late_days)
        store.drop_clicks(before=int(lake.settings.end_of(oldest).timestamp()) * 10**6)
    stage.done(f"{counted(items, 'item')} and {counted(users, 'user')} are live as release {release.id}")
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


def is_due(lake: Lake, live: Release, day: date) -> bool:
    inputs = features_version(lake, day)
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


def write_generation(lake: Lake, store: OnlineStore, generation: str, items: Partition, users: Partition) -> None:
    from coclick.online.publisher import Publisher

    publisher = Publisher(store)
    with bar("Publishing", items.rows + users.rows) as advance, ThreadPoolExecutor(1) as aside:
        item_file = aside.submit(write_items, lake.paths([items]), items_file(lake.settings, generation))
        for partition in (items, users):
            publisher.publish(partition.table, lake.paths([partition]), generation, advance)
        item_file.result()


def _write_features(lake: Lake, store: OnlineStore, generation: Generation) -> tuple[int, int]:
    """Gives the numbers of items and of users."""
    day = generation.day
    with ThreadPoolExecutor(1) as aside:
        coming = aside.submit(write_table, lake, USER_FEATURES, day, USER_FEATURES.inputs(lake, day))
        import_without("coclick.online.publisher", "torch")  # Feast takes seconds, and the query need not wait
    items, users = lake.partitions["item_features"][day], coming.result()
    try:
        write_generation(lake, store, generation.id, items, users)
    finally:
        lake.discard([users])
    return items.rows, users.rows


def _record(lake: Lake, release: Release) -> None:
    manifest = release.model_dump(mode="json")
    lake.ledger.save(
        PastRelease(id=release.id, generation=release.generation, manifest=manifest, released_at=release.released_at)
    )


def _new_id(day: date) -> str:
    return f"{day}.{uuid.uuid4().hex[:8]}"
