"""The embedded online store: Feast's tables in online.db, and what servers send in events.db, so that a click never
waits for a publisher."""

import json
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from coclick.errors import Unavailable
from coclick.online import connections
from coclick.online.layout import PROJECT, VIEWS
from coclick.online.store import (
    MOST_JOURNAL_BATCHES,
    PAGE_LIFE,
    POINTER_KEY,
    USER_KEYS,
    USER_VIEWS,
    OnlineStore,
    Rows,
)
from coclick.online.wire import key_prefix, last_of_key
from coclick.progress import log
from coclick.settings import Settings
from coclick.storage.files import file_lock

EVENT_TABLES = """
    CREATE TABLE clicks (user TEXT, time INTEGER, click BLOB, PRIMARY KEY (user, time, click)) WITHOUT ROWID;
    CREATE TABLE pages (request_id TEXT PRIMARY KEY, page BLOB, expires REAL);
    CREATE TABLE journal (id INTEGER PRIMARY KEY AUTOINCREMENT, batch BLOB);
    PRAGMA journal_mode = WAL"""

COUNTS = "CREATE TABLE IF NOT EXISTS generations (id TEXT PRIMARY KEY, rows INTEGER)"
FORGOTTEN = "CREATE TABLE IF NOT EXISTS forgotten (digest TEXT PRIMARY KEY, length INTEGER)"
FEAST_TABLES = {f"{PROJECT}_{view}" for view in VIEWS}

POINTER = f"SELECT feature_name, value FROM {PROJECT}_release WHERE entity_key = ?1 AND feature_name = 'manifest'"
USER = " UNION ALL ".join(
    [POINTER, *(f"SELECT feature_name, value FROM {PROJECT}_{view} WHERE entity_key = ?2" for view in USER_VIEWS)]
)


class SqliteStore(OnlineStore):
    def __init__(self, settings: Settings, timeout: float | None = None) -> None:
        super().__init__(settings)
        self.path, self.events_path = settings.home / "online.db", settings.home / "events.db"
        self.name = str(self.path)
        self._timeout = timeout or 30

    def feast_config(self) -> dict[str, Any]:
        return {"type": "sqlite", "path": f"../{self.path.name}"}

    def prepare(self) -> None:
        # Without a write-ahead log, readers stall while a generation is written.
        # A user's contexts overflow a page of the default size, which makes writing them twice as slow.
        _create(self.path, "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")
        is_whole = self._has_tables()
        with self._open(self.path) as store:
            # Feast may have made the file. If it has dropped a table, no generation is whole.
            store.executescript(f"PRAGMA journal_mode = WAL; {COUNTS}; DELETE FROM generations WHERE NOT {is_whole}")

    def discard_if_damaged(self) -> None:
        for path, lost in {
            self.path: "its features are published again",
            self.events_path: "live clicks are lost",
        }.items():
            if path.exists() and self._is_damaged(path):
                log.warning("%s was damaged and has been removed; %s.", path, lost)
                connections.close(path)
                path.unlink()

    def generations(self) -> dict[str, int]:
        if not self._tables(self.path) >= {*FEAST_TABLES, "generations"}:
            return {}
        with self._open(self.path) as store:
            return dict(store.execute("SELECT id, rows FROM generations"))

    def start_count(self, generation: str) -> None:
        with self._open(self.path) as store, store:
            store.execute(COUNTS)
            store.execute("INSERT OR IGNORE INTO generations VALUES (?, 0)", [generation])

    def write_if_whole(self, rows: Rows, generation: str, count: int) -> bool:
        with self._open(self.path) as store, store:
            store.execute("BEGIN IMMEDIATE")
            if not store.execute(
                "SELECT 1 FROM generations WHERE id = ? AND rows >= ?", [generation, count]
            ).fetchall():
                return False
            _insert(store, rows)
        self._fold_log(self.path)
        return True

    def forgotten(self, among: Sequence[str] | None = None) -> dict[str, int]:
        if "forgotten" not in self._tables(self.events_path):
            return {}
        with self._open(self.events_path) as events:
            if among is None:
                return dict(events.execute("SELECT * FROM forgotten"))
            query = "SELECT * FROM forgotten WHERE digest IN (SELECT value FROM json_each(?))"
            return dict(events.execute(query, [json.dumps(among)]))

    def add_forgotten(self, digests: dict[str, int]) -> None:
        with self._events() as events, events:
            events.execute(FORGOTTEN)
            events.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, ?)", digests.items())

    def pointer(self) -> bytes | None:
        if not self._has_tables():
            return None
        with self._open(self.path) as store:
            return dict(store.execute(POINTER, [POINTER_KEY])).get("manifest")

    def read_user(self, generation: str, user: str) -> tuple[dict[str, bytes], bytes | None]:
        with self._open(self.path) as store:
            values = dict(store.execute(USER, [POINTER_KEY, key_prefix(USER_KEYS, generation, user)]))
        return values, values.pop("manifest", None)

    def write(self, batches: Iterable[Rows]) -> None:
        with self._open(self.path) as store:
            store.executescript("PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16000")
            for rows in batches:
                with store:
                    _insert(store, rows)
                    store.execute(
                        "UPDATE generations SET rows = rows + ? WHERE id = ?", [len(rows.keys), rows.generation]
                    )
        self._fold_log(self.path)

    def remove(self, generation: str) -> None:
        if not self._has_tables():
            return
        with self._open(self.path) as store, store:
            store.execute(COUNTS)
            store.execute("DELETE FROM generations WHERE id = ?", [generation])
            for name, view in VIEWS.items():
                if "generation" in view.keys:
                    prefix = key_prefix(view.keys, generation)
                    query = f"DELETE FROM {PROJECT}_{name} WHERE entity_key BETWEEN ? AND ?"
                    store.execute(query, [prefix, prefix + b"\xff"])
        self._fold_log(self.path)

    def forget(self, users: Sequence[str]) -> None:
        if self._has_tables():
            prefix, wanted = key_prefix(USER_KEYS), set(users)
            with self._open(self.path) as store, store:
                store.create_function("is_theirs", 1, lambda key: last_of_key(key, prefix) in wanted)
                for view in USER_VIEWS:
                    store.execute(f"DELETE FROM {PROJECT}_{view} WHERE is_theirs(entity_key)")
        self.drop_clicks_of(users)
        # Deleted rows linger in free pages and in the log until the file is written afresh.
        for path in filter(Path.exists, (self.path, self.events_path)):
            with self._open(path) as store:
                store.execute("VACUUM")
            self._fold_log(path)

    def drop_clicks_of(self, users: Sequence[str]) -> None:
        if self.events_path.exists():
            with self._events() as events, events:
                events.executemany("DELETE FROM clicks WHERE user = ?", zip(users))

    def add_clicks(self, clicks: Sequence[tuple[str, int, bytes]], most: int) -> None:
        with self._events() as events, events:
            events.executemany("INSERT OR IGNORE INTO clicks VALUES (?, ?, ?)", clicks)
            events.executemany(
                "DELETE FROM clicks WHERE user = ?1 AND (time, click) < "
                "(SELECT time, click FROM clicks WHERE user = ?1 ORDER BY time DESC, click DESC LIMIT 1 OFFSET ?2)",
                {(user, most - 1) for user, _, _ in clicks},
            )

    def clicks(self, user: str, before: int, most: int) -> list[bytes]:
        if not self.events_path.exists():
            return []
        query = "SELECT click FROM clicks WHERE user = ? AND time < ? ORDER BY time DESC, click DESC LIMIT ?"
        with self._open(self.events_path) as events:
            return [click for (click,) in events.execute(query, [user, before, most])]

    def drop_clicks(self, before: int) -> None:
        if self.events_path.exists():
            with self._events() as events, events:
                events.execute("DELETE FROM clicks WHERE time < ?", [before])
                events.execute("DELETE FROM pages WHERE expires < ?", [time.time()])

    def add_pages(self, pages: dict[str, bytes]) -> None:
        expires = time.time() + PAGE_LIFE.total_seconds()
        with self._events() as events, events:
            events.executemany(f"INSERT OR REPLACE INTO pages VALUES (?, ?, {expires})", pages.items())

    def pages(self, request_ids: Sequence[str]) -> list[bytes | None]:
        query = "SELECT max(page) FROM pages WHERE request_id = ? AND expires > ?"
        with self._events() as events:
            return [events.execute(query, [request, time.time()]).fetchall()[0][0] for request in request_ids]

    def add_to_journal(self, batch: bytes) -> None:
        with self._events() as events, events:
            added = events.execute("INSERT INTO journal (batch) VALUES (?)", [batch]).lastrowid
            events.execute("DELETE FROM journal WHERE id <= ? - ?", [added, MOST_JOURNAL_BATCHES])

    def drain_journal(self, at_once: int) -> Iterator[list[bytes]]:
        if not self.events_path.exists():
            return

        def execute(statement: str, *values: Any) -> list[Any]:
            with self._events() as events, events:
                return events.execute(statement, values).fetchall()

        ((last,),) = execute("SELECT max(id) FROM journal")
        while batches := dict(
            execute("SELECT id, batch FROM journal WHERE id <= ? ORDER BY id LIMIT ?", last, at_once)
        ):
            yield list(batches.values())
            execute("DELETE FROM journal WHERE id <= ?", max(batches))

    def _has_tables(self) -> bool:
        return self._tables(self.path) >= FEAST_TABLES

    def _tables(self, path: Path) -> set[str]:
        if not path.exists():
            return set()
        with self._open(path) as store:
            return {name for (name,) in store.execute("SELECT name FROM sqlite_master")}

    def _is_damaged(self, path: Path) -> bool:
        # A connection that was open before would answer from its cache.
        connections.close(path)
        try:
            return not self._tables(path) and not path.stat().st_size
        except Unavailable as error:
            code = getattr(error.__context__, "sqlite_errorcode", 0) & 0xFF
            return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

    def _fold_log(self, path: Path) -> None:
        """So that the file alone is whole, and the log gives its space back."""
        with self._open(path) as store:
            store.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    @contextmanager
    def _events(self) -> Iterator[sqlite3.Connection]:
        _create(self.events_path, EVENT_TABLES)
        with self._open(self.events_path) as events:
            yield events

    @contextmanager
    def _open(self, path: Path) -> Iterator[sqlite3.Connection]:
        try:
            with connections.connection(path, self._timeout) as opened:
                yield opened
        except (sqlite3.Error, FileNotFoundError) as error:
            raise Unavailable(
                f"The online store {path} cannot be used: {error}. If it is damaged, `coclick run` mends it."
            ) from None


def _insert(store: sqlite3.Connection, rows: Rows) -> None:
    now, order = int(time.time()), pc.sort_indices(rows.keys)
    keys = rows.keys.take(order).to_pylist()
    for view, values in rows.values.items():
        # One statement holds all of an entity's features, so that its key is bound once.
        features = (f"(?1, '{name}', ?{at}, {now})" for at, name in enumerate(VIEWS[view].features, 2))
        store.executemany(
            f"INSERT OR REPLACE INTO {PROJECT}_{view} (entity_key, feature_name, value, event_ts) "
            f"VALUES {', '.join(features)}",
            zip(keys, *(column.take(order).to_pylist() for column in values), strict=True),
        )


def _create(path: Path, script: str) -> None:
    """Make the file unless it is there. It appears whole, however many processes try at once."""
    if path.exists():
        return
    try:
        with (
            tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder,
            file_lock(path.parent / "locks" / path.name),
        ):
            if path.exists():
                return
            # A log that has outlived its file would be taken for the new one's.
            for suffix in ("-wal", "-shm"):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
            with closing(sqlite3.connect(Path(folder, path.name))) as draft:
                draft.executescript(script)
            Path(folder, path.name).rename(path)
    except (sqlite3.Error, OSError) as error:
        raise Unavailable(f"The online store {path} cannot be made: {error}.") from None
