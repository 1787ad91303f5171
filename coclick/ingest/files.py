"""Finding the log files, and telling which have been read before."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

from coclick.errors import CoclickError
from coclick.storage.records import Delivery

# Markers, checksums, notes and uploads in progress.
NOT_A_LOG = re.compile(r"^([._~]|readme|thumbs\.db|desktop\.ini)|(\.tmp|\.part|\.partial|\.crc|\._copying_|~)$", re.I)
DATE = re.compile(r"(?<![0-9a-f])(20\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)(?![0-9a-f])")


@dataclass(frozen=True)
class LogFile:
    log: str
    name: str  # its path below logs.path
    path: Path
    size: int
    changed_ns: int

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.changed_ns}"

    @property
    def changed_at(self) -> datetime:
        return datetime.fromtimestamp(self.changed_ns / 1e9, UTC)

    @cached_property
    def content(self) -> str:
        try:
            with self.path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
        except OSError as error:
            raise self.unreadable(error.strerror) from None

    @property
    def named_day(self) -> date | None:
        """The date in its path. Events never take their day from it; attribute snapshots and empty files do."""
        for year, month, day in DATE.findall(self.name):
            with suppress(ValueError):
                return date(int(year), int(month), int(day))
        return None

    def delivery(self) -> Delivery:
        return Delivery(log=self.log, file=self.name, content=self.content, stamp=self.stamp, start=None)

    def unreadable(self, cause: object, remedy: str = "Mend it or move it out of the logs") -> CoclickError:
        return CoclickError(f"Cannot read {self.path}: {cause}. {remedy}, and run again; nothing was stored.")


def find_files(root: Path, log: str) -> list[LogFile]:
    def refuse(error: OSError) -> None:
        raise CoclickError(f"Cannot read {error.filename}: {error.strerror}. Mend it, and run again.")

    if not (root / log).is_dir():
        return []
    found = []
    for folder, folders, names in os.walk(root / log, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not NOT_A_LOG.search(name)]
        for path in (Path(folder, name) for name in names if not NOT_A_LOG.search(name)):
            try:
                status = path.stat()
            except OSError as error:
                refuse(error)
            found.append(LogFile(log, path.relative_to(root).as_posix(), path, status.st_size, status.st_mtime_ns))
    return sorted(found, key=lambda file: file.name)
