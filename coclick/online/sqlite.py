"""The embedded online store: Feast's tables in online.db, and what servers send in events.db, so that a click never
waits for a publisher."""

import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from coclick.errors import Unavailable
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
from coclick.online.wire import key_part, key_prefix
from coclick.settings import Settings

EVENT_TABLES = """
    CREATE TABLE clicks (user TEXT, time INTEGER, click BLOB, PRIMARY KEY (user, time, click)) WITHOUT ROWID;
    CREATE TABLE pages (request_id TEXT PRIMARY KEY, page BLOB, expires REAL);
    CREATE TABLE journal (id INTEGER PRIMARY KEY AUTOINCREMENT, batch BLOB);
    PRAGMA journal_mode = WAL"""

POINTER = f"SELECT feature_name, value FROM {PROJECT}_release WHERE entity_key = ?1 AND feature_name = 'manifest'"
USER = " UNION ALL ".join(
    [POINTER, *(f"SELECT feature_name, value FROM {PROJECT}_{view} WHERE entity_key = ?2" for view in USER_VIEWS)]
)


class SqliteStore(OnlineStore):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.path, self.events_path = settings.home / "online.db", settings.home / "events.db"
        self.name = str(self.path)
        self._threads = threading.local()

    def feast_config(self) -> dict[str, Any]:
        return {"type": "sqlite", "path": str(self.path)}

    def prepare(self) -> None:
        # Without a write-ahead log, readers stall while a generation is written.
        # A user's contexts overflow a page of the default size, which makes writing them twice as slow.
        _create(self.path, "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")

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
        now = int(time.time())
        with self._open(self.path) as store:
            store.executescript("PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16000")
        for rows in batches:
            order = pc.sort_indices(rows.keys)
            keys = rows.keys.take(order).to_pylist()
            with self._open(self.path) as store, store:
                for view, values in rows.values.items():
                    # One statement holds all of an entity's features, so that its key is bound once.
                    features = (f"(?1, '{name}', ?{at}, {now})" for at, name in enumerate(VIEWS[view].features, 2))
                    store.executemany(
                        f"INSERT OR REPLACE INTO {PROJECT}_{view} (entity_key, feature_name, value, event_ts) "
                        f"VALUES {', '.join(features)}",
                        zip(keys, *(column.take(order).to_pylist() for column in values), strict=True),
                    )
        self._fold_log(self.path)

    def remove(self, generation: str) -> None:
        if not self._has_tables():
            return
        with self._open(self.path) as store, store:
            for name, view in VIEWS.items():
                if "generation" in view.keys:
                    prefix = key_prefix(view.keys, generation)
                    query = f"DELETE FROM {PROJECT}_{name} WHERE entity_key BETWEEN ? AND ?"
                    store.execute(query, [prefix, prefix + b"\xff"])
        self._fold_log(self.path)

    def forget(self, users: Sequence[str]) -> None:
        if self._has_tables():
            endings = tuple(map(key_part, users))
            with self._open(self.path) as store, store:
                store.create_function("is_theirs", 1, lambda key: key.endswith(endings))
                for view in USER_VIEWS:
                    store.execute(f"DELETE FROM {PROJECT}_{view} WHERE is_theirs(entity_key)")
        if self.events_path.exists():
            with self._events() as events, events:
                events.executemany("DELETE FROM clicks WHERE user = ?", zip(users))
        # Deleted rows linger in free pages and in the log until the file is written afresh.
        for path in filter(Path.exists, (self.path, self.events_path)):
            with self._open(path) as store:
                store.execute("VACUUM")
            self._fold_log(path)

    def add_clicks(self, clicks: Sequence[tuple[str, int, bytes]], most: int) -> None:
        with self._events() as events, events:
            events.executemany("INSERT OR IGNORE INTO clicks VALUES (?, ?, ?)", clicks)
            events.executemany(
                "DELETE FROM clicks WHERE user = ?1 AND time < "
                "(SELECT time FROM clicks WHERE user = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?2)",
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
        with self._events() as events:
            ((last,),) = events.execute("SELECT max(id) FROM journal").fetchall()
            query = "SELECT id, batch FROM journal WHERE id <= ? ORDER BY id LIMIT ?"
            while batches := dict(events.execute(query, [last, at_once])):
                yield list(batches.values())
                with events:
                    events.execute("DELETE FROM journal WHERE id <= ?", [max(batches)])

    def _has_tables(self) -> bool:
        if not self.path.exists():
            return False
        with self._open(self.path) as store:
            tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master")}
        return f"{PROJECT}_release" in tables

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
        """This thread's connection. A forked process must not use its parent's, and a file may have been replaced."""
        connections = vars(self._threads)
        try:
            owner = os.getpid(), path.stat().st_ino
            if path.name not in connections or connections[path.name][0] != owner:
                connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30)
                connection.execute("PRAGMA synchronous = NORMAL")
                connections[path.name] = owner, connection
            yield connections[path.name][1]
        except (sqlite3.Error, FileNotFoundError) as error:
            raise Unavailable(f"The online store {path} cannot be used: {error}.") from None


def _create(path: Path, script: str) -> None:
    """Make the file unless it is there. It appears whole, however many processes try at once."""
    if path.exists():
        return
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            with closing(sqlite3.connect(Path(folder, path.name))) as draft:
                draft.executescript(script)
            with suppress(FileExistsError):
                path.hardlink_to(Path(folder, path.name))
    except (sqlite3.Error, OSError) as error:
        raise Unavailable(f"The online store {path} cannot be made: {error}.") from None
