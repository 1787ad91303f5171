"""Detects files that have changed since they were written."""

import json
import os
from pathlib import Path
from typing import NamedTuple, Self

import mmh3

BLOCK_BYTES = 1 << 20


class Checksum(NamedTuple):
    size: int
    digest: str  # MurmurHash3, which finds damage several times faster than a cryptographic hash
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> Self:
        hasher = mmh3.mmh3_x64_128()
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                hasher.update(block)
            status = os.fstat(file.fileno())
        return cls(status.st_size, hasher.digest().hex(), status.st_mtime_ns)

    def matches(self, path: Path) -> bool:
        """A file whose size and modification time are unchanged is not read."""
        try:
            status = path.stat()
        except FileNotFoundError:
            return False
        return status.st_size == self.size and (status.st_mtime_ns == self.changed_ns or self.matches_content(path))

    def matches_content(self, path: Path) -> bool:
        return path.is_file() and self.of(path).digest == self.digest

    def confirm(self, path: Path) -> None:
        """Give an intact copy the original's modification time, so that it need not be read again."""
        if path.exists() and path.stat().st_mtime_ns != self.changed_ns and self.matches(path):
            os.utime(path, ns=(self.changed_ns, self.changed_ns))


def is_readable(path: Path) -> bool:
    """For a file with no checksum: whether it exists and is complete according to its format."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if path.suffix == ".safetensors":
            with path.open("rb") as file:
                size = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(min(size, path.stat().st_size)))
            end = max((tensor["data_offsets"][1] for tensor in header.values() if "data_offsets" in tensor), default=0)
            return path.stat().st_size == 8 + size + end
        readers = {
            ".parquet": pq.read_metadata,
            ".arrow": pa.ipc.open_file,
            ".json": lambda file: json.loads(file.read_bytes()),
        }
        readers.get(path.suffix, Path.stat)(path)
    except OSError, ValueError:
        return False
    return True
