"""Erasing users from everything that a home stores. If interrupted, a rerun completes it."""

import re
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coclick.engines.duckdb import Engine, connect
from coclick.errors import CoclickError
from coclick.maintenance.private_values import IS_ERASED, private_counter_keys, private_tokens
from coclick.model_inputs import MODEL_INPUTS
from coclick.monitoring.request_logs import KINDS, collect, served_folder
from coclick.online import open_store
from coclick.online.base import OnlineStore, Rows
from coclick.release.artifact_store import ArtifactStore
from coclick.release.counter_file import read_counters, write_batches
from coclick.release.manager import ReleaseManager, manage_releases
from coclick.release.manifest import counters_file, model_folder
from coclick.settings import Settings
from coclick.spec.feature_views import views_of
from coclick.spec.features import Feature
from coclick.spec.schemas import SCHEMAS, is_ingested
from coclick.storage.forgotten import LOGS_WITH_USERS, Forgotten
from coclick.storage.home_files import home_files
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import TrainingRun
from coclick.tables.declarations import require_same_types
from coclick.training.model_card import VOCABULARY, WEIGHTS, is_model_readable
from coclick.utils.checksums import is_readable
from coclick.utils.digest import digest
from coclick.utils.files import atomic_write
from coclick.utils.progress import track
from coclick.utils.scratch import clear_scratch

# In the order that all steps acquire them, which avoids deadlock: after each model's, and before the release lock.
LOCKS = ["gate", "audit", "ingest", "build"]


def forget(settings: Settings, users: list[str]) -> tuple[int, int]:
    """Return how many lake rows and how many models the users were erased from."""
    users = [user.strip() for user in users]
    if not all(users):
        raise CoclickError("A user's id cannot be empty.")
    with manage_releases(settings) as releases:
        require_same_types(releases.lake)  # the lake's files are rewritten with the declared types
        releases.reconcile()
    return erase_users(settings, users)


def forgotten_but_stored(lake: Lake) -> list[str]:
    """Deleted users who are still in the lake, because it was restored from an earlier backup."""
    if not lake.forgotten_users.digests:
        return []
    with connect(lake.settings) as engine:
        lake.forgotten_users.register(engine)
        logs = [*LOGS_WITH_USERS, *(table for table in lake.partitions if table.startswith("log_"))]
        for table in logs:
            lake.expose(engine, table)
        users = " UNION ".join(f"SELECT user_id FROM {table}" for table in logs)
        return [user for (user,) in engine.rows(f"FROM ({users}) WHERE sha256(user_id) IN (FROM forgotten)")]


def erase_users(settings: Settings, users: list[str]) -> tuple[int, int]:
    with ExitStack() as locks:
        for lock in [*(f"training-{name}" for name in (*MODEL_INPUTS, *sorted(settings.training.variants))), *LOCKS]:
            locks.enter_context(exclusive(settings, lock))
        releases = locks.enter_context(manage_releases(settings))
        lake = releases.lake
        lake.ledger.save(*(spelling for user in users for spelling in Forgotten.spellings(user)))
        releases.sync_forgotten()
        with connect(settings) as engine:
            engine.register("erased", pa.table({"user_id": users}))
            _discard_damaged_models(releases)
            models = _erase_from_models(engine, lake, users)
            _drop_outdated_tables(lake)
            keys = private_counter_keys(engine, lake)
            releases.renew_checksums(_erase_from_counters(releases, keys))
            rows = _erase_from_lake(engine, lake, keys)
        _erase_from_serving(lake, releases.store, users)
    clear_scratch(settings.home)
    for page in home_files(settings).pull(settings.home / "data_docs"):
        # A custom expectation may have listed the id among its unexpected values.
        texts = re.findall(">([^<]*)<", page.read_text(encoding="utf-8", errors="replace"))
        if page.stem != "index" and not set(users).isdisjoint(texts):
            home_files(settings).remove(page)
    return rows, models


def _discard_damaged_models(releases: ReleaseManager) -> None:
    """Damaged models cannot be searched, and renewing their checksums would hide the damage."""
    state = releases.state()
    for release in filter(state.is_stored, state.history):
        for model in release.models.values():
            if releases.artifacts.damaged(release, folder := model_folder(releases.settings, model.id)):
                releases.artifacts.discard(folder)


def _erase_from_models(engine: Engine, lake: Lake, users: list[str]) -> int:
    """Erase the users' ids, and the values that only they have, such as an address."""
    settings = lake.settings
    # An unvalidated run holds their samples and perhaps a checkpoint, so drop it. It will be retrained.
    with lake.ledger.transaction() as session:
        session.query(TrainingRun).where(TrainingRun.state == "trained").delete()
    home_files(settings).discard(settings.home / "training")

    values = private_tokens(engine, lake) | {"user": set(users)}
    erased, artifacts = 0, ArtifactStore(settings)
    stored = set(artifacts.pull(settings.releases_path / "models")) if artifacts.url else set()
    for folder in settings.releases_path.glob("models/*"):
        from coclick.training.user_deletion import erase_from_model  # a home with no models needs no training extra

        if is_model_readable(folder):
            erased += erase_from_model(folder, values)
            artifacts.upload(path for path in (folder / WEIGHTS, folder / VOCABULARY) if path in stored)
        else:
            artifacts.discard(folder)
    return erased


def _erase_from_counters(releases: ReleaseManager, keys: dict[Feature, list[str]]) -> list[Path]:
    """Erase the keys from each published generation, and return the counter files that were written again."""
    state, paths = releases.state(), []
    for generation, release in {past.generation: past for past in filter(state.is_stored, state.history)}.items():
        path, views = counters_file(releases.settings, generation), views_of(release.features)
        published = {(each.name, each.by) for each in release.features}
        counters = [each for each in keys if (each.name, each.by) in published]
        for counter in counters:
            rows = pa.record_batch({"key": keys[counter], "counter": [[0.0]] * len(keys[counter])})
            encoded = Rows.encode(rows, {counter.counter_table: views[counter.counter_table]}, generation)
            releases.store.features.delete(counter.counter_table, encoded.keys.to_pylist())
        if counters and releases.artifacts.fetch_intact(release, path):
            tables = read_counters(path)
            for counter in (each for each in counters if each.name in tables):
                tables[counter.name] = tables[counter.name].filter(~pc.field("key").isin(keys[counter]))
            write_batches({name: rows.to_batches() for name, rows in tables.items()}, path)
            releases.artifacts.upload([path])
            paths.append(path)
    return paths


def _drop_outdated_tables(lake: Lake) -> None:
    """Nothing says which columns a removed or changed declaration had. The next run would replace its tables anyway."""
    queries = {name: digest(table.query) for name, table in lake.catalog.tables.items()}
    declared = [table for table in lake.partitions if table not in SCHEMAS and not is_ingested(table)]
    lake.drop([each for table in declared for each in lake.select(table) if each.recipe["query"] != queries.get(table)])


def _conditions(engine: Engine, lake: Lake, keys: dict[Feature, list[str]]) -> dict[str, str]:
    """For each table, which of its rows are the users'."""
    conditions = {"counts": "entity = 'user' AND id IN (FROM erased)"}
    for counter, private in keys.items():
        engine.register(f"keys_{counter.name}", pa.table({"key": pa.array(private, pa.string())}))
        for table in (f"counts_{counter.name}", counter.counter_table):
            conditions[table] = f"key IN (FROM keys_{counter.name})"
    if lake.partitions["page_fields"]:
        lake.expose(engine, "pages")
        engine.run(f"CREATE TABLE their_pages AS SELECT request_id, page_day FROM pages WHERE {IS_ERASED}")
        conditions["page_fields"] = (
            "EXISTS (FROM their_pages WHERE request_id = stored.request_id AND page_day = stored.page_day)"
        )
    # These come last, since a rerun finds the rows above through them.
    tables = [table for table, partitions in lake.partitions.items() if partitions]
    return conditions | {table: IS_ERASED for table in tables if "user_id" in lake.catalog.schema(table)}


def _erase_from_lake(engine: Engine, lake: Lake, keys: dict[Feature, list[str]]) -> int:
    """Tables built from the erased rows become stale, as they do after late events."""
    rows, conditions = 0, _conditions(engine, lake, keys)
    for partition in track([part for table in [*conditions, "quarantine"] for part in lake.select(table)], "Erasing"):
        lake.expose(engine, partition.table, [partition.day], view="stored")
        if partition.table == "quarantine":
            is_erased = "false"  # lake.write() blanks the records that mention them
            matches = sum(
                lake.forgotten_users.is_named_in(record or "") for (record,) in engine.rows("SELECT record FROM stored")
            )
        else:
            is_erased = f"coalesce({conditions[partition.table]}, false)"
            (matches,) = engine.row(f"SELECT count(*) FROM stored WHERE {is_erased}")
        if matches:
            kept = lake.write(engine, partition.table, partition.day, f"FROM stored WHERE NOT {is_erased}")
            kept.inputs, kept.lineage_digest, kept.recipe = partition.inputs, partition.lineage_digest, partition.recipe
            lake.commit([kept])
            rows += matches
    lake.delete_retired_files(immediately=True)
    lake.clear_drafts()
    return rows


def _erase_from_serving(lake: Lake, store: OnlineStore, users: list[str]) -> None:
    settings = lake.settings
    # A home that has moved to Redis still has its SQLite store.
    embedded = open_store(settings.model_copy(update={"online_store": None}))
    for target in [store, embedded] if settings.online_store else [store]:
        collect(settings, target, lake.forgotten_users)
        target.delete_users(users)
    files = home_files(settings)
    for path in [path for kind in KINDS for path in files.pull(served_folder(settings) / kind)]:
        if not is_readable(path):
            files.remove(path)
            continue
        entries = pq.ParquetFile(path).read()
        if len(remaining := entries.filter(~pc.field("user_id").isin(users))) < len(entries):
            with atomic_write(path) as draft:
                pq.write_table(remaining, draft, compression="zstd")
            files.upload([path])
