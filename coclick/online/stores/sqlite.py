"""The embedded store. Feast's tables are in online.db, and what servers send is in events.db, so that a click never
waits for a publisher."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow.compute as pc

from coclick.online import base
from coclick.online.feast_encoding import entity_id_of, key_part, key_prefix
from coclick.online.sqlite_file import SqliteFile
from coclick.settings import Settings
from coclick.spec.feature_views import PROJECT, VIEWS, View
from coclick.spec.queries import identifier

CREATE_COUNTS = "CREATE TABLE IF NOT EXISTS generations (id TEXT PRIMARY KEY, rows INTEGER)"
ADD_TO_COUNT = "INSERT INTO generations VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET rows = rows + ?2"
FEAST_TABLES = {f"{PROJECT}_{view}" for view in VIEWS}
READ_POINTER = f"SELECT feature_name, value FROM {PROJECT}_release WHERE entity_key = ?1 AND feature_name = 'manifest'"
READ_USER = " UNION ALL ".join(
    [
        READ_POINTER,
        *(f"SELECT feature_name, value FROM {PROJECT}_{view} WHERE entity_key = ?2" for view in base.USER_VIEWS),
    ]
)


def connect(settings: Settings, timeout: float | None) -> base.OnlineStore:
    features = SqliteFeatures(settings, timeout)
    clicks, request_log = SqliteLiveClicks(settings, timeout), SqliteRequestLog(settings, timeout)
    return base.OnlineStore(settings, str(features.path), features, clicks, request_log)


class SqliteFeatures(SqliteFile, base.KeyValueStore):
    file_name, if_lost = "online.db", "its features are published again"
    # Without a write-ahead log, readers stall while a generation is written.
    # A user's contexts overflow a page of the default size, which makes writing them twice as slow.
    schema = "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL"

    def feast_config(self) -> dict[str, Any]:
        return {"type": "sqlite", "path": f"../{self.file_name}"}

    def prepare(self) -> None:
        self.create()
        has_tables = self.tables() >= FEAST_TABLES
        with self.open() as db:
            # Feast may have made the file. If it has dropped a table, no generation is complete.
            db.executescript(
                f"PRAGMA journal_mode = WAL; {CREATE_COUNTS}; DELETE FROM generations WHERE NOT {has_tables}"
            )

    def read(self, user_key: bytes | None, views: Mapping[str, View]) -> tuple[dict[str, bytes], bytes | None]:
        if not user_key and not self.tables() >= FEAST_TABLES:
            return {}, None
        with self.open() as db:
            query, keys = (READ_USER, [base.POINTER_KEY, user_key]) if user_key else (READ_POINTER, [base.POINTER_KEY])
            values = dict(db.execute(query, keys))
        return values, values.pop("manifest", None)

    def write(self, batches: Iterable[base.Rows]) -> None:
        with self.open() as db:
            db.executescript(f"PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16000; {CREATE_COUNTS}")
            for rows in batches:
                with db:
                    _insert(db, rows)
                    db.execute(ADD_TO_COUNT, [rows.generation, len(rows.keys)])
        self.checkpoint()

    def write_pointer(self, pointer: base.Rows, generation: str, min_rows: int, confirm: Callable[[], None]) -> bool:
        with self.open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            query = "SELECT 1 FROM generations WHERE id = ? AND rows >= ?"
            if not db.execute(query, [generation, min_rows]).fetchall():
                return False
            confirm()
            _insert(db, pointer)
        self.checkpoint()
        return True

    def row_counts(self) -> dict[str, int]:
        if not self.tables() >= {*FEAST_TABLES, "generations"}:
            return {}
        with self.open() as db:
            return dict(db.execute("SELECT id, rows FROM generations"))

    def delete_generation(self, generation: str) -> None:
        if not (tables := self.tables()) >= FEAST_TABLES:
            return
        with self.transaction() as db:
            db.execute(CREATE_COUNTS)
            db.execute("DELETE FROM generations WHERE id = ?", [generation])
            for name, view in VIEWS.items():
                if "generation" in view.keys:
                    prefix = key_prefix(view.keys, generation)
                    db.execute(
                        f"DELETE FROM {PROJECT}_{name} WHERE entity_key BETWEEN ? AND ?", [prefix, prefix + b"\xff"]
                    )
            # A counter's keys may have had other names, so its generations have no known prefix.
            for table in (table for table in tables if table.startswith(f"{PROJECT}_counter_")):
                db.execute(f"DELETE FROM {identifier(table)} WHERE instr(entity_key, ?)", [key_part(generation)])
        self.checkpoint()

    def delete_users(self, users: Sequence[str]) -> None:
        if self.tables() >= FEAST_TABLES:
            prefix, deleted = key_prefix(base.USER_KEYS), set(users)
            with self.transaction() as db:
                db.create_function("is_deleted", 1, lambda key: entity_id_of(key, prefix) in deleted)
                for view in base.USER_VIEWS:
                    db.execute(f"DELETE FROM {PROJECT}_{view} WHERE is_deleted(entity_key)")

    def delete(self, view: str, keys: Sequence[bytes]) -> None:
        if f"{PROJECT}_{view}" in self.tables():
            with self.transaction() as db:
                db.executemany(f"DELETE FROM {PROJECT}_{view} WHERE entity_key = ?", zip(keys))


def _insert(db: sqlite3.Connection, rows: base.Rows) -> None:
    now, order = int(time.time()), pc.sort_indices(rows.keys)
    keys = rows.keys.take(order).to_pylist()
    for view, values in rows.values.items():
        # One statement holds all of an entity's features, so that its key is bound once.
        features = (f"(?1, '{name}', ?{number}, {now})" for number, name in enumerate(values, 2))
        db.executemany(
            f"INSERT OR REPLACE INTO {PROJECT}_{view} (entity_key, feature_name, value, event_ts) "
            f"VALUES {', '.join(features)}",
            zip(keys, *(column.take(order).to_pylist() for column in values.values()), strict=True),
        )


class EventsFile(SqliteFile):
    file_name, if_lost = "events.db", "live clicks are lost"
    schema = """
        CREATE TABLE clicks (user TEXT, time INTEGER, click BLOB, PRIMARY KEY (user, time, click)) WITHOUT ROWID;
        CREATE TABLE pages (request_id TEXT PRIMARY KEY, page BLOB, expires REAL);
        CREATE TABLE journal (id INTEGER PRIMARY KEY AUTOINCREMENT, batch BLOB);
        PRAGMA journal_mode = WAL"""

    def execute(self, statement: str, *values: Any) -> list[Any]:
        """For reads and deletes, which need not create the file."""
        if not self.path.exists():
            return []
        with self.open() as db, db:
            return db.execute(statement, values).fetchall()


class SqliteLiveClicks(EventsFile, base.LiveClickStore):
    def add(self, clicks: Sequence[tuple[str, int, bytes]], keep: int) -> None:
        with self.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO clicks VALUES (?, ?, ?)", clicks)
            db.executemany(
                "DELETE FROM clicks WHERE user = ?1 AND (time, click) < "
                "(SELECT time, click FROM clicks WHERE user = ?1 ORDER BY time DESC, click DESC LIMIT 1 OFFSET ?2)",
                {(user, keep - 1) for user, _, _ in clicks},
            )

    def latest(self, user: str, before: int, limit: int) -> list[bytes]:
        query = "SELECT click FROM clicks WHERE user = ? AND time < ? ORDER BY time DESC, click DESC LIMIT ?"
        return [click for (click,) in self.execute(query, user, before, limit)]

    def expire(self, before: int) -> None:
        self.execute("DELETE FROM clicks WHERE time < ?", before)
        for table in {"pages", "items"} & self.tables():
            self.execute(f"DELETE FROM {table} WHERE expires < ?", time.time())

    def delete_users(self, users: Sequence[str]) -> None:
        if self.path.exists():
            with self.transaction() as db:
                db.executemany("DELETE FROM clicks WHERE user = ?", zip(users))

    def add_pages(self, pages: dict[str, bytes]) -> None:
        expires = time.time() + base.PAGE_TTL.total_seconds()
        with self.transaction() as db:
            db.executemany(f"INSERT OR REPLACE INTO pages VALUES (?, ?, {expires})", pages.items())

    def pages(self, request_ids: Sequence[str]) -> list[bytes | None]:
        query = "SELECT max(page) FROM pages WHERE request_id = ? AND expires > ?"
        with self.transaction() as db:
            return [db.execute(query, [request, time.time()]).fetchall()[0][0] for request in request_ids]

    def add_items(self, attributes: dict[str, bytes]) -> None:
        expires = time.time() + base.ITEM_TTL.total_seconds()
        with self.transaction() as db:
            db.execute("CREATE TABLE IF NOT EXISTS items (item_id TEXT PRIMARY KEY, attributes BLOB, expires REAL)")
            db.executemany(f"INSERT OR REPLACE INTO items VALUES (?, ?, {expires})", attributes.items())

    def items(self, item_ids: Sequence[str]) -> dict[str, bytes]:
        if "items" not in self.tables():
            return {}
        query = (
            "SELECT item_id, attributes FROM items WHERE item_id IN (SELECT value FROM json_each(?)) AND expires > ?"
        )
        return dict(self.execute(query, json.dumps(item_ids), time.time()))

    def add_forgotten(self, digests: dict[str, int]) -> None:
        with self.transaction() as db:
            db.execute("CREATE TABLE IF NOT EXISTS forgotten (digest TEXT PRIMARY KEY, length INTEGER)")
            db.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, ?)", digests.items())

    def forgotten(self, among: Sequence[str] | None = None) -> dict[str, int]:
        if "forgotten" not in self.tables():
            return {}
        if among is None:
            return dict(self.execute("SELECT * FROM forgotten"))
        query = "SELECT * FROM forgotten WHERE digest IN (SELECT value FROM json_each(?))"
        return dict(self.execute(query, json.dumps(among)))


class SqliteRequestLog(EventsFile, base.RequestLogStore):
    def append(self, batch: bytes) -> None:
        with self.transaction() as db:
            added = db.execute("INSERT INTO journal (batch) VALUES (?)", [batch]).lastrowid
            db.execute("DELETE FROM journal WHERE id <= ? - ?", [added, base.MAX_LOG_BATCHES])

    def drain(self, limit: int) -> Iterator[list[bytes]]:
        oldest = "SELECT id, batch FROM journal WHERE id <= ? ORDER BY id LIMIT ?"
        for (last,) in self.execute("SELECT max(id) FROM journal"):
            while batches := dict(self.execute(oldest, last, limit)):
                yield list(batches.values())
                self.execute("DELETE FROM journal WHERE id <= ?", max(batches))
