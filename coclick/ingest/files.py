"""Finding the log files, on a disk or in object storage."""

import glob
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path, PurePath
from typing import ClassVar, Self

from coclick.engines.parallel import ParallelMap, map_in_parallel
from coclick.errors import CoclickError
from coclick.ingest.log_settings import patterns_of
from coclick.settings import Settings
from coclick.storage.records import Delivery
from coclick.utils.digest import digest
from coclick.utils.object_storage import CONCURRENT_TRANSFERS, download, list_objects

# Markers, checksums, notes and uploads in progress.
NOT_A_LOG = re.compile(
    r"^([._~]|readme|thumbs\.db|desktop\.ini)"
    r"|(\.(tmp|temp|part|partial|filepart|crdownload|inprogress|crc|md5|sha256|_copying_)|_\$folder\$|~)$",
    re.IGNORECASE,
)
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
        return self._hash

    @property
    def named_day(self) -> date | None:
        """The date in its path. Events never take their day from it; attribute snapshots and empty files do."""
        for year, month, day in DATE.findall(self.name):
            with suppress(ValueError):
                return date(int(year), int(month), int(day))
        return None

    def delivery(self) -> Delivery:
        suffix = " so far" if self.growing else ""
        content, stamp = self.content + suffix, self.stamp + suffix
        return Delivery(log=self.log, file=self.name, content=content, stamp=stamp, start=None)

    def unreadable(self, cause: object, remedy: str = "Fix it or move it out of the logs") -> CoclickError:
        return CoclickError(f"Cannot read {self.address}: {cause}. {remedy}, and run again{NOTHING_STORED}")


@dataclass(kw_only=True)
class LogObject(LogFile):
    """A file in object storage, where uploads are atomic. It is downloaded into `root` only if it is opened."""

    url: str
    etag: str

    can_grow = False

    @property
    def path(self) -> Path:
        copy = self.root / f"{digest(self.url, self.etag)}{PurePath(self.name).suffix[:10]}"
        if not copy.exists():
            download(self.url, copy)
        return copy

    @property
    def address(self) -> str:
        return self.url

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.etag}"


def find_files(settings: Settings, log: str, cache_dir: Path) -> list[LogFile]:
    """A log's files. Remote ones are downloaded to `cache_dir` when opened."""
    root, patterns = settings.logs_path, patterns_of(settings, log)
    return files_under(root, patterns, log) if isinstance(root, Path) else objects_under(root, patterns, log, cache_dir)


def hash_all(files: Sequence[LogFile], parallel_map: ParallelMap | None) -> None:
    with ThreadPoolExecutor(CONCURRENT_TRANSFERS) as threads:
        hashes = map_in_parallel(parallel_map or threads.map, attrgetter("content"), files)
        for file, content in zip(files, hashes, strict=True):
            file._hash = content


def objects_under(url: str, patterns: Sequence[str], log: str, cache_dir: Path) -> list[LogFile]:
    """Like files_under(), with one listing for each pattern."""
    files: dict[str, LogFile] = {}
    for pattern in patterns:
        parts = PurePath(pattern).parts
        prefix = itertools.takewhile(lambda part: not glob.has_magic(part), parts)
        for name, info in list_objects(url, "/".join(prefix)).items():
            if _matches(name.split("/"), parts) and not any(map(NOT_A_LOG.search, name.split("/"))):
                changed_ns = int(info["LastModified"].timestamp() * 1e9)
                files[name] = LogObject(
                    log, name, cache_dir, info["size"], changed_ns, url=f"{url}/{name}", etag=info["ETag"].strip('"')
                )
    return sorted(files.values(), key=lambda file: file.name)


def _matches(name: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the parts of a pattern match those of a name, or of a folder that it is in."""
    if not pattern or not name:
        return not pattern
    if pattern[0] == "**":
        return _matches(name, pattern[1:]) or _matches(name[1:], pattern)
    return fnmatchcase(name[0], pattern[0]) and _matches(name[1:], pattern[1:])


def files_under(root: Path, patterns: Sequence[str], log: str) -> list[LogFile]:
    """The files that the patterns match, and all those in the folders that they match."""
    files = {}
    for pattern in patterns:
        for match in root.glob(pattern):
            if any(map(NOT_A_LOG.search, match.relative_to(root).parts)):
                continue
            for path in _walk(match) if match.is_dir() else [match]:
                try:
                    files[path] = LogFile.at(path, root, log)
                except OSError as error:
                    _raise_unreadable(error)
    return sorted(files.values(), key=lambda file: file.name)


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=_raise_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not NOT_A_LOG.search(name)]
        yield from (Path(folder, name) for name in names if not NOT_A_LOG.search(name))


def _raise_unreadable(error: OSError) -> None:
    raise CoclickError(f"Cannot read {error.filename}: {error.strerror}. Fix it, and run again.")
