"""What a log is read from: files on a disk or in object storage, and the parts of tables."""

import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from operator import attrgetter
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import unquote

from coclick.engines.parallel import ParallelMap, map_in_parallel
from coclick.errors import CoclickError
from coclick.storage.records import Delivery
from coclick.utils.digest import digest
from coclick.utils.object_storage import CONCURRENT_TRANSFERS

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
NOTHING_STORED = "; nothing was stored."
DATE = re.compile(r"(?<![0-9a-f])(20\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)(?![0-9a-f])")


@dataclass
class LogFile:
    log: str
    name: str  # its path below logs.path
    root: Path
    size: int
    changed_ns: int
    # Its writer may be in the middle of a line. Only complete lines are read, and the next run reads it again.
    growing: bool = False
    _hash: str = ""

    can_grow: ClassVar[bool] = True

    @classmethod
    def at(cls, path: Path, root: Path, log: str) -> Self:
        status = path.stat()
        return cls(log, path.relative_to(root).as_posix(), root, status.st_size, status.st_mtime_ns)

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def address(self) -> str:
        """Its path or URL, for messages."""
        return str(self.path)

    def has_changed(self) -> bool:
        """Whether it was written to since it was found."""
        return self.can_grow and self.path.exists() and self.at(self.path, self.root, self.log).stamp != self.stamp

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.changed_ns}"

    @property
    def changed_at(self) -> datetime:
        return datetime.fromtimestamp(self.changed_ns / 1e9, UTC)

    @property
    def content(self) -> str:
        if not self._hash:
            try:
                with self.path.open("rb") as stream:
                    self._hash = hashlib.file_digest(stream, "sha256").hexdigest()[:32]
            except OSError as error:
                raise self.unreadable(error.strerror) from None
            if self.folder_columns:  # the same bytes in another partition are other rows
                self._hash = digest(self._hash, self.folder_columns)
        return self._hash

    @property
    def named_day(self) -> date | None:
        """The date in its path. Events never take their day from it; attribute snapshots and empty files do."""
        return date_in(self.name)

    @property
    def folder_columns(self) -> dict[str, str | None]:
        """The values in its Hive partition folders, such as `clicked=1`."""
        pairs = re.findall(r"([^/=]+)=([^/]*)/", self.name)
        return {unquote(name): None if value in ("", HIVE_NULL) else unquote(value) for name, value in pairs}

    def delivery(self) -> Delivery:
        suffix = " so far" if self.growing else ""
        content, stamp = self.content + suffix, self.stamp + suffix
        return Delivery(log=self.log, file=self.name, content=content, stamp=stamp, start=None)

    def unreadable(self, cause: object, remedy: str = "Fix it or move it out of the logs") -> CoclickError:
        return CoclickError(f"Cannot read {self.address}: {cause}. {remedy}, and run again{NOTHING_STORED}")


@dataclass(kw_only=True)
class FetchedFile(LogFile):
    """A file in object storage, where uploads are atomic. It is fetched into `root` only if it is opened."""

    location: str
    version: str
    fetch: Callable[[Path], None]

    can_grow = False

    @property
    def copy(self) -> Path:
        return self.root / digest(self.location, self.version)

    @property
    def path(self) -> Path:
        if not self.copy.exists():
            self.fetch(self.copy)
        return self.copy

    @property
    def address(self) -> str:
        return self.location

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.version}"


@dataclass(kw_only=True)
class TablePart(FetchedFile):
    """Some of a table's current rows: one data file of a snapshot, or one day of a database's table."""

    source_table: str

    def __post_init__(self) -> None:
        self._hash = digest(self.name, self.stamp)

    @property
    def stamp(self) -> str:
        return self.version

    @property
    def named_day(self) -> None:
        """A table is one snapshot, however it is partitioned."""

    @property
    def folder_columns(self) -> dict[str, str | None]:
        """Its rows already have them."""
        return {}

    def delivery(self) -> Delivery:
        return replace(super().delivery(), source_table=self.source_table)


def hash_all(files: Sequence[LogFile], parallel_map: ParallelMap | None) -> None:
    files = [file for file in files if not file._hash]
    with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as threads:
        hashes = map_in_parallel(parallel_map or threads.map, attrgetter("content"), files)
        for file, content in zip(files, hashes, strict=True):
            file._hash = content


def date_in(name: str) -> date | None:
    for year, month, day in DATE.findall(name):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None
