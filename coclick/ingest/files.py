"""Finding the log files, and telling which have been read before."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Self

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.storage.records import Delivery

# Markers, checksums, notes and uploads in progress.
NOT_A_LOG = re.compile(
    r"^([._~]|readme|thumbs\.db|desktop\.ini)"
    r"|(\.(tmp|temp|part|partial|filepart|crdownload|inprogress|crc|md5|sha256|_copying_)|_\$folder\$|~)$",
    re.IGNORECASE,
)
DATE = re.compile(r"(?<![0-9a-f])(20\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)(?![0-9a-f])")


@dataclass
class LogFile:
    log: str
    name: str  # its path below logs.path
    path: Path
    size: int
    changed_ns: int
    # Its writer may be in the middle of a line. Only whole lines are read, and the next run reads it again.
    growing: bool = False
    _hash: str = ""

    @classmethod
    def at(cls, path: Path, root: Path, log: str) -> Self:
        status = path.stat()
        return cls(log, path.relative_to(root).as_posix(), path, status.st_size, status.st_mtime_ns)

    def has_changed(self) -> bool:
        """Whether it was written to since it was found."""
        return self.path.exists() and self.at(self.path, self.path.parent, self.log).stamp != self.stamp

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.changed_ns}"

    @property
    def changed_at(self) -> datetime:
        return datetime.fromtimestamp(self.changed_ns / 1e9, UTC)

    @property
    def content(self) -> str:
        # Not a cached_property, which in Python 3.11 lets one thread in at a time.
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
        mark = " so far" if self.growing else ""
        return Delivery(log=self.log, file=self.name, content=self.content + mark, stamp=self.stamp + mark, start=None)

    def unreadable(self, cause: object, remedy: str = "Mend it or move it out of the logs") -> CoclickError:
        return CoclickError(f"Cannot read {self.path}: {cause}. {remedy}, and run again; nothing was stored.")


def find_files(settings: Settings, log: str) -> list[LogFile]:
    return files_under(settings.logs_path, settings.logs.patterns(log), log)


def files_under(root: Path, patterns: Sequence[str], log: str) -> list[LogFile]:
    """The files that the patterns match, and all those in the folders that they match."""
    found = {}
    for pattern in patterns:
        for match in root.glob(pattern):
            if any(map(NOT_A_LOG.search, match.relative_to(root).parts)):
                continue
            for path in _walk(match) if match.is_dir() else [match]:
                try:
                    found[path] = LogFile.at(path, root, log)
                except OSError as error:
                    _refuse(error)
    return sorted(found.values(), key=lambda file: file.name)


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top, onerror=_refuse, followlinks=True):
        folders[:] = [name for name in folders if not NOT_A_LOG.search(name)]
        yield from (Path(folder, name) for name in names if not NOT_A_LOG.search(name))


def _refuse(error: OSError) -> None:
    raise CoclickError(f"Cannot read {error.filename}: {error.strerror}. Mend it, and run again.")
