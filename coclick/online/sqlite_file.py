"""One SQLite file of the embedded store: opening it, creating it atomically, and finding damage."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from coclick.errors import Unavailable
from coclick.online import sqlite_connections
from coclick.online.base import StorePart
from coclick.settings import Settings
from coclick.utils.files import file_lock
from coclick.utils.progress import log


class SqliteFile(StorePart):
    file_name: str
    schema: str
    if_lost: str  # the consequence of discarding the file, for the warning

    def __init__(self, settings: Settings, timeout: float | None) -> None:
        self.path, self._timeout = settings.home / self.file_name, timeout or 30

    @contextmanager
    def open(self) -> Iterator[sqlite3.Connection]:
        try:
            with sqlite_connections.connection(self.path, self._timeout) as connection:
                yield connection
        except (sqlite3.Error, FileNotFoundError) as error:
            raise Unavailable(
                f"The online store {self.path} cannot be used: {error}. If it is damaged, `coclick run` repairs it."
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.create()
        with self.open() as connection, connection:
            yield connection

    def create(self) -> None:
        """Create the file if it is missing. This is atomic, however many processes try at once."""
        path = self.path
        if path.exists():
            return
        try:
            with (
                tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder,
                file_lock(path.parent / "locks" / path.name),
            ):
                if path.exists():
                    return
                # A write-ahead log left by a deleted file would be applied to the new one.
                for suffix in ("-wal", "-shm"):
                    path.with_name(path.name + suffix).unlink(missing_ok=True)
                with closing(sqlite3.connect(Path(folder, path.name))) as draft:
                    draft.executescript(self.schema)
                Path(folder, path.name).rename(path)
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"The online store {path} cannot be created: {error}.") from None

    def tables(self) -> set[str]:
        if not self.path.exists():
            return set()
        with self.open() as connection:
            return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def checkpoint(self) -> None:
        """Move the write-ahead log into the file, which frees the log's space and makes the file safe to copy."""
        with self.open() as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def compact(self) -> None:
        if self.path.exists():
            with self.open() as connection:
                connection.execute("VACUUM")
            self.checkpoint()

    def discard_if_damaged(self) -> None:
        if self.path.exists() and self._is_damaged():
            log.warning("%s was damaged and has been removed; %s.", self.path, self.if_lost)
            sqlite_connections.close(self.path)
            self.path.unlink()

    def _is_damaged(self) -> bool:
        # A connection that was already open would answer from its cache.
        sqlite_connections.close(self.path)
        try:
            return not self.tables() and not self.path.stat().st_size
        except Unavailable as error:
            code = getattr(error.__context__, "sqlite_errorcode", 0) & 0xFF
            return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
