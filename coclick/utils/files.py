"""Atomic file replacement, and file locks."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[Path]:
    """Yields a temporary path, which replaces the file once synced to disk. Not safe for concurrent writers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    draft.unlink(missing_ok=True)
    try:
        draft.touch(0o600 if private else 0o666)
        mode = draft.stat().st_mode
        yield draft
        draft.chmod(mode)  # safetensors would let only the owner read it
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, content: bytes, private: bool = False) -> None:
    with atomic_write(path, private) as draft:
        draft.write_bytes(content)


@contextmanager
def file_lock(path: Path, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """The file is opened for writing, which NFS requires in order to share the lock between hosts."""
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, operation)
        yield
