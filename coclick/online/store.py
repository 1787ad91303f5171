"""Feast's SQLite online store, read directly: importing Feast takes seconds, and a server need not have it."""

import sqlite3
import struct
import threading
from contextlib import closing
from functools import cached_property
from typing import Any

from google.protobuf import descriptor_pool, message_factory

from coclick.errors import CoclickError
from coclick.online.layout import LIVE, PROJECT, VIEWS, Release, value_schema_file
from coclick.settings import Settings

STRING = 2  # feast.ValueType.STRING


def entity_key(keys: dict[str, str]) -> bytes:
    """Version 3 of Feast's key: the number of names, the names in order, then their values."""
    names = sorted(keys)
    texts = [text.encode() for text in (*names, *map(keys.get, names)) if text is not None]
    return struct.pack("<I", len(names)) + b"".join(struct.pack("<II", STRING, len(text)) + text for text in texts)


def decode(value: Any) -> Any:
    match kind := value.WhichOneof("val"):
        case None | "null_val":
            return None
        case "list_val":
            return [decode(each) for each in value.list_val.val]
        case "map_val":
            return {key: decode(each) for key, each in sorted(value.map_val.val.items())}
    return getattr(value, kind).val[:] if kind.endswith("_list_val") else getattr(value, kind)


class OnlineStore:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.path = settings.home / "online.db"
        self._threads = threading.local()

    def read(self, view: str, keys: dict[str, str]) -> dict[str, Any]:
        """One entity's features; empty if it has none."""
        query = f"SELECT feature_name, value FROM {PROJECT}_{view} WHERE entity_key = ?"
        try:
            rows = self._connection().execute(query, [entity_key(keys)]).fetchall()
        except sqlite3.Error as error:
            raise CoclickError(f"The online store {self.path} cannot be read: {error}.") from None
        return {name: decode(self._value.FromString(value)) for name, value in rows}

    def live_release(self) -> Release | None:
        # The schema file is written once the store's tables exist.
        if not value_schema_file(self.settings).exists() or not self.path.exists():
            return None
        pointer = self.read("release", LIVE)
        return Release.model_validate_json(pointer["manifest"]) if pointer else None

    def prepare(self) -> None:
        """Without a write-ahead log, readers stall while a generation is written."""
        with closing(sqlite3.connect(self.path, timeout=60)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

    def flush(self) -> None:
        """Fold the log into the file, so that the file alone is whole, and the log gives its space back."""
        with closing(sqlite3.connect(self.path, timeout=5)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def remove(self, generation: str) -> None:
        """Feast cannot delete rows. `generation` sorts first in a key, so its rows are one range of keys."""
        with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
            for name, view in VIEWS.items():
                if "generation" in view.keys:
                    prefix = entity_key({**dict.fromkeys(view.keys, ""), "generation": generation})[:-8]
                    query = f"DELETE FROM {PROJECT}_{name} WHERE entity_key BETWEEN ? AND ?"
                    connection.execute(query, [prefix, prefix + b"\xff"])

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._threads, "connection"):
            self._threads.connection = sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True, timeout=10)
        return self._threads.connection

    @cached_property
    def _value(self) -> Any:
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(value_schema_file(self.settings).read_bytes())
        return message_factory.GetMessageClass(pool.FindMessageTypeByName("feast.types.Value"))
